"""The one way into the spool, for DIMSE and DICOMweb alike. An object is durable when `store` returns."""

import logging
import math
import re
import secrets
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field

from pydicom import Dataset
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.dicom_file import DicomFile, open_dicom
from dicom_cad.imaging.series.selection import skip_reason
from dicom_cad.node import metrics, wake_up
from dicom_cad.node.ingest.upload import TOO_LARGE, Refused, Status, Upload, as_refusal
from dicom_cad.node.logs import log, log_failure
from dicom_cad.node.storage import audit
from dicom_cad.node.storage.database import DatabaseError, Store
from dicom_cad.node.storage.durable import write_durably
from dicom_cad.node.storage.records import NOTE_SECONDS, Heading, Sender
from dicom_cad.node.storage.spool import file_name, key_of, versions_of
from dicom_cad.node.storage.transitions import arrivals
from dicom_cad.reports.dicom.identity import IDENTITY, identity_digest, is_own_object

MAX_VERSIONS = 64
"""Different objects under the UID of one image."""
_HINT_SECONDS = 0.05
_MAX_OPEN_SERIES = 1000
_HELD_BYTES = 1 << 20
_HASHED_BYTES = 64 << 20
_SHOWN = {
    "study_uid": "StudyInstanceUID",
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "accession": "AccessionNumber",
    "study_date": "StudyDate",
    "description": "SeriesDescription",
}
_SCANNER = ("Manufacturer", "ManufacturerModelName", "StationName")


@dataclass
class _Batch(arrivals.Batch):
    files: dict[str, list[str]] = field(default_factory=dict)
    noted_at: float = -math.inf
    hinted_at: float = -math.inf


class Intake:
    """Takes the objects of one association or request. Call `end` however that ends.

    `in_pieces`: it serves several requests, so its images do not count as having come at once.
    """

    def __init__(self, store: Store, sender: Sender, *, in_pieces: bool = False) -> None:
        self._store, self._sender, self.in_pieces = store, sender, in_pieces
        self._batches: dict[tuple[str, str], _Batch] = {}
        # The first object of each of the last skipped series, in case candidates follow it.
        self._held: deque[tuple[Heading, str, bytes]] = deque(maxlen=4)
        self._last_identity: tuple[list[bytes | str], str] = [], ""
        self._owes_a_resend = False
        self._refused = Counter[str]()

    def store(self, upload: Upload, *, asked_for: bool = False) -> Attributes:
        """Keeps or skips the object and gives its values, or raises Refused.

        `asked_for`: the sender says that it answers a C-MOVE of ours.
        """
        try:
            values, outcome = self._take(upload, asked_for)
        except Exception as error:
            refusal = as_refusal(error)
            if refusal.status is Status.OUT_OF_RESOURCES:
                self._owes_a_resend = True
                wake_up.send(self._store.settings.data_dir, wake_up.REFUSED)
            metrics.OBJECTS.labels(self._sender.name, refusal.status.name.lower()).inc()
            log("object refused", logging.WARNING, sender=self._sender.name, reason=str(refusal))
            self._refused[str(refusal)] += 1
            raise refusal from None
        metrics.OBJECTS.labels(self._sender.name, outcome).inc()
        return values

    def end(self, *, released: bool) -> None:
        """Records what came. If that fails, the notes already made bring each series up once it is quiet."""
        batches = [batch for batch in self._batches.values() if batch.is_noted or batch.skipped]
        self._batches = {}
        try:
            if batches:
                arrivals.association_ended(
                    self._store, batches, released=released and not self._owes_a_resend
                )
        except (OSError, *DatabaseError) as error:
            log_failure("release not recorded", error, sender=self._sender.name)
        refused, self._refused = self._refused, Counter()
        for reason, count in refused.most_common(5):
            who = {"sender": self._sender.name, "address": self._sender.address}
            audit.note(
                self._store, "objects refused", self._sender.name, None, **who, objects=count, error=reason
            )

    def _take(self, upload: Upload, asked_for: bool) -> tuple[Attributes, str]:
        with open_dicom(upload.file) as file:
            values = file.values
        if is_own_object(values):
            return values, "own"
        # Some anonymisers give every image of a series the same UID.
        image = key_of(f"{_uid(values, 'SOPInstanceUID')} {values.integer('InstanceNumber')}")
        batch = self._batch_of(file)
        if not batch.kept and self._skips(values, batch):
            with suppress(DicomCadError):
                if upload.size <= _HASHED_BYTES and (pixels := file.pixel_element().value or b"").strip(
                    b"\0"
                ):
                    batch.skipped_pixels.add(xxh3_64_hexdigest(pixels))
            if batch.skipped == 1 and upload.size <= _HELD_BYTES:
                upload.file.seek(0)
                self._held.append((batch.heading, image, upload.file.read()))
            return values, "skipped"
        if upload.size > limits.MAX_FILE_BYTES:
            raise Refused(Status.OVER_LIMIT, TOO_LARGE)
        if reason := limits.over_limit(values):
            raise Refused(Status.OVER_LIMIT, reason)
        if not batch.kept:
            # First, so that a disk that cannot take it leaves no empty series on record.
            upload.on_disk()
            self._open(batch, asked_for)
        self._keep(upload, batch, image)
        self._note(batch, asked_for)
        batch.kept += 1
        return values, "kept"

    def _batch_of(self, file: DicomFile) -> _Batch:
        values = file.values
        # Decoding the patient of each image would cost a tenth of storing it.
        encoded = [values.raw(name) or values.text(name) for name in (*IDENTITY, "SpecificCharacterSet")]
        if encoded != self._last_identity[0]:
            self._last_identity = encoded, identity_digest(file.header)
        which = _uid(values, "SeriesInstanceUID"), self._last_identity[1]
        if which not in self._batches:
            if len(self._batches) >= _MAX_OPEN_SERIES:
                self.end(released=False)
            shown = {column: _printable(file.header, keyword) for column, keyword in _SHOWN.items()}
            scanner = " ".join(" ".join(_printable(file.header, keyword) for keyword in _SCANNER).split())
            heading = Heading(*which, shown, scanner)
            self._batches[which] = _Batch(heading, self._sender, secrets.token_hex(4), self.in_pieces)
        return self._batches[which]

    def _skips(self, values: Attributes, batch: _Batch) -> bool:
        """All of a candidate series is kept: a planning image in it counts towards its being whole."""
        if not (reason := skip_reason(values)):
            return False
        if not batch.skipped and arrivals.object_skipped(self._store, batch, reason):
            return False
        batch.skipped += 1
        return True

    def _open(self, batch: _Batch, asked_for: bool) -> None:
        """Before the first file is written, so that retention leaves the folder alone."""
        self._note(batch, asked_for)
        folder = self._store.spool.image_folder(batch.key)
        batch.files = versions_of(self._store.spool.files(batch.key))
        for heading, image, content in self._held:
            if heading == batch.heading and image not in batch.files:
                batch.files[image] = [file_name(image, 0, xxh3_128_hexdigest(content))]
                write_durably(folder / batch.files[image][0], content)

    def _keep(self, upload: Upload, batch: _Batch, image: str) -> None:
        versions, content = batch.files.get(image, []), upload.digest.hexdigest()
        is_same = bool(versions) and content in versions[-1]
        if not versions and len(batch.files) >= limits.MAX_IMAGES:
            raise Refused(Status.OVER_LIMIT, f"the series has more than {limits.MAX_IMAGES} images")
        if len(versions) >= MAX_VERSIONS and not is_same:
            raise Refused(Status.OVER_LIMIT, f"the image has come in {MAX_VERSIONS} different forms already")
        name = versions[-1] if is_same else file_name(image, len(versions), content)
        folder = self._store.spool.image_folder(batch.key)
        upload.on_disk(folder).commit(folder / name)
        batch.files[image] = versions if is_same else [*versions, name]

    def _note(self, batch: _Batch, asked_for: bool) -> None:
        now = time.monotonic()
        if now - batch.noted_at >= NOTE_SECONDS:
            arrivals.images_arrived(self._store, batch, asked_for=asked_for)
            batch.noted_at = now
        elif now - batch.hinted_at > _HINT_SECONDS:
            wake_up.send(self._store.settings.data_dir, batch.key)
            batch.hinted_at = now


def _uid(values: Attributes, keyword: str) -> str:
    """Real scanners break the rules for UIDs, so any short printable text will do."""
    if not re.fullmatch(r"[ -~]{1,128}", text := values.text(keyword)):
        raise Refused(Status.DOES_NOT_MATCH, f"{keyword} is missing or invalid")
    return text


def _printable(header: Dataset, keyword: str) -> str:
    """A value that cannot be read is left empty."""
    with suppress(Exception):
        return "".join(filter(str.isprintable, str(header.get(keyword) or "")[:256]))
    return ""
