"""Finds the studies of a look-back, and learns what it can of a series before any of it is fetched."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache

from pydicom import Dataset

from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.series.selection import skip_reason
from dicom_cad.node.associations import ConnectionLost, PeerError
from dicom_cad.node.contexts import MR_CLASSES
from dicom_cad.node.pull.archive import Archive, FindFailed
from dicom_cad.node.site.selection import Selection
from dicom_cad.node.site.sheet import SheetRow

_ACCESSION_WIDTH = 16
_DECISIVE = ("EchoTime", "RepetitionTime", "ScanningSequence")
_TELLING = (
    *_DECISIVE,
    *("InversionTime", "InversionRecovery", "EchoTrainLength", "ScanOptions", "SequenceName", "ImageType"),
    *("MRAcquisitionType", "DiffusionBValue", "ImageOrientationPatient", "Manufacturer", "ProtocolName"),
    *("SeriesDescription", "StudyDescription", "BodyPartExamined", "AnatomicRegionSequence"),
)


@dataclass(frozen=True)
class Listed:
    """A series as the archive lists it."""

    study_uid: str
    series_uid: str
    modality: str
    description: str
    images: int
    """0 if the archive does not say."""

    @property
    def uids(self) -> dict[str, str]:
        """The keys by which to ask for it."""
        return {"StudyInstanceUID": self.study_uid, "SeriesInstanceUID": self.series_uid}


@dataclass(frozen=True)
class Sample:
    """One image that stands for its series."""

    uid: str
    header: Attributes | None
    """Enough of it to select by. Few archives give that."""


def queries(wanted: Selection) -> Sequence[SheetRow | date]:
    """What to ask for. Dates go day by day, because archives cut a long answer short without saying so."""
    if wanted.rows or not (wanted.since and wanted.until):
        return wanted.rows
    return [wanted.since + timedelta(number) for number in range((wanted.until - wanted.since).days + 1)]


def find_studies(archive: Archive, wanted: Selection, query: SheetRow | date) -> tuple[list[str], str | None]:
    """The UIDs of the studies that one query finds, and why there may be more."""
    if isinstance(query, date):
        return _matching(archive, wanted, StudyDate=f"{query:%Y%m%d}")
    if re.fullmatch(r"[\d.]+", query.study_uid):
        found, problem = _matching(archive, wanted, StudyInstanceUID=query.study_uid)
        if found or not query.accession:
            return found, problem
    if not query.accession or set(query.accession) & set("*?\\"):
        return [], "it has no valid accession number or study UID"
    found, problem = _matching(archive, wanted, AccessionNumber=query.accession)
    if problem or not query.accession.isdigit() or (found and not query.may_lack_zeros):
        return found, problem
    answers = {query.accession: found} if found else {}
    # One query for each width: a leading wildcard would have the archive read its whole index.
    for width in range(len(query.accession) + 1, _ACCESSION_WIDTH + 1):
        found, problem = _matching(archive, wanted, AccessionNumber=query.accession.zfill(width))
        if problem:
            return [], problem
        answers |= {query.accession.zfill(width): found} if found else {}
    if len(answers) > 1:
        return [], "several accession numbers differ from it only by leading zeros, so write it in full"
    return next(iter(answers.values()), []), None


def _matching(archive: Archive, wanted: Selection, **query: str) -> tuple[list[str], str | None]:
    keys, problem = ("StudyInstanceUID", "StudyDate", "AccessionNumber"), None
    try:
        answers = archive.find("STUDY", keys, ModalitiesInStudy="MR", **query)
    except FindFailed as error:
        answers, problem = error.answers, str(error)
    fitting = (study for study in map(Attributes.of, answers) if fits(study, wanted, query))
    return [uid for study in fitting if (uid := _uid(study, "StudyInstanceUID"))], problem


def fits(study: Attributes, wanted: Selection, query: dict[str, str]) -> bool:
    """An archive ignores a key that it does not support, and may then answer with all that it has."""
    is_named = all(study.text(k).casefold() == v.casefold() for k, v in query.items() if k != "StudyDate")
    return is_named and wanted.has_date(study.text("StudyDate"))


def find_series(archive: Archive, study_uid: str) -> Iterator[Listed]:
    """The series of one study."""
    keys = ("SeriesInstanceUID", "Modality", "SeriesDescription", "NumberOfSeriesRelatedInstances")
    for values in map(Attributes.of, archive.find("SERIES", keys, StudyInstanceUID=study_uid)):
        if uid := _uid(values, "SeriesInstanceUID"):
            images = values.integer("NumberOfSeriesRelatedInstances") or 0
            yield Listed(study_uid, uid, values.text("Modality"), values.text("SeriesDescription"), images)


def ruled_out_by_name(listed: Listed) -> str | None:
    """Descriptions lie, so only one counts that would rule out even a perfect T2: a localizer, a knee."""
    return _ruled_out(listed.modality, listed.description)


@lru_cache(maxsize=1024)
def _ruled_out(modality: str, description: str) -> str | None:
    header = Dataset()
    header.Modality, header.SeriesDescription = modality or "MR", description
    header.ScanningSequence, header.RepetitionTime, header.EchoTime = "SE", 4000, 100
    header.InversionRecovery, header.ImageOrientationPatient = "NO", [1, 0, 0, 0, 1, 0]
    return skip_reason(Attributes.of(header))


def find_images(archive: Archive, listed: Listed) -> list[str] | None:
    """The UIDs of its MR images, by instance number. None if the archive does not list images."""
    images = _find_images(archive, listed, ("SOPInstanceUID", "SOPClassUID", "InstanceNumber"))
    values = sorted(map(Attributes.of, images), key=lambda image: image.integer("InstanceNumber") or 0)
    if not (values and all(_uid(image, "SOPInstanceUID") for image in values)):
        return None
    return [_uid(image, "SOPInstanceUID") for image in values if _is_mr(image)]


def find_sample(archive: Archive, listed: Listed, count: int) -> Sample | None:
    """The middle image, since a series may begin or end with a picture of its planning."""
    keys = ("SOPInstanceUID", "SOPClassUID", *_TELLING)
    # By its number if possible: a list of all the images of a functional series takes seconds.
    answers = _find_images(archive, listed, keys, InstanceNumber=str(count // 2 + 1))
    values = Attributes.of(answers[0]) if len(answers) == 1 else None
    if not (values and _is_mr(values) and (uid := _uid(values, "SOPInstanceUID"))):
        if not (images := find_images(archive, listed)):
            return None
        uid = images[len(images) // 2]
        answers = _find_images(archive, listed, keys, SOPInstanceUID=uid)
    if len(answers) == 1 and all(Attributes.of(answers[0]).text(keyword) for keyword in _DECISIVE):
        answers[0].Modality = "MR"
        return Sample(uid, Attributes.of(answers[0]))
    return Sample(uid, None)


def _is_mr(image: Attributes) -> bool:
    return image.text("SOPClassUID") in ("", *MR_CLASSES)


def _find_images(archive: Archive, listed: Listed, keys: Sequence[str], **matching: str) -> list[Dataset]:
    try:
        return archive.find("IMAGE", keys, **listed.uids, **matching)
    except ConnectionLost:
        raise
    except PeerError:
        return []


def _uid(values: Attributes, keyword: str) -> str:
    """An empty or wild one would match everything in the next request."""
    uid = values.text(keyword)
    return "" if set(uid) & set("*?\\") else uid
