"""What every result has around its content: identity, UIDs, series, equipment and times."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.sr import (
    ComprehensiveSR,
    ContainerContentItem,
    ContentSequence,
    DeviceObserverIdentifyingAttributes,
    ObservationContext,
    ObserverContext,
)
from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID, MRImageStorage

from dicom_cad import __version__
from dicom_cad.imaging.patient import decoded_text
from dicom_cad.imaging.scan import Scan
from dicom_cad.reports import wording
from dicom_cad.reports.codes import PRIVATE_SCHEME
from dicom_cad.reports.identity import (
    MANUFACTURER,
    MODEL_NAME,
    derive_uid,
    identity_digest,
    images_digest,
)
from dicom_cad.reports.options import Kind, Options
from dicom_cad.reports.source import REQUIRED, copy_identity, filed_headers
from dicom_cad.reports.variants import mark_explicit
from dicom_cad.triage.assessment import Assessment

_SERIES_NUMBERS = {Kind.REPORT: 9001, Kind.MEASUREMENTS: 9002, Kind.KEY_IMAGE: 9003}


class Envelope:
    """highdicom refuses invalid source values and quotes names in warnings, so it is given no identity:
    `seal` adds the checked copy afterwards."""

    def __init__(self, kind: Kind, scan: Scan, assessment: Assessment, options: Options) -> None:
        self.options = options
        self.headers = filed_headers(scan)
        header = self.headers[0] if self.headers else Dataset()
        images = images_digest(scan.headers) if scan.headers else _pixels_digest(scan)
        self.identity = copy_identity(header)
        if "StudyInstanceUID" not in self.identity:
            self.identity.StudyInstanceUID = derive_uid("study", images)
        self.source_series_uid = decoded_text(header, "SeriesInstanceUID")
        # With the verdict in it, no UID can ever stand for two verdicts.
        judgement = (assessment.model.sha256, assessment.verdict, options.revision)
        self._seed = (kind, images, identity_digest(header), self.source_series_uid, *judgement)
        self.arguments: dict[str, Any] = {
            "series_instance_uid": self.uid("series"),
            "sop_instance_uid": self.uid("instance"),
            "series_number": _SERIES_NUMBERS[kind] + 10 * (options.revision - 1),
            "instance_number": 1,
            "series_description": wording.series_description(kind, scan, assessment, options),
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MODEL_NAME,
            "software_versions": __version__,
        }
        """For the constructor of a highdicom SOP class."""

    def uid(self, *role: object) -> UID:
        return derive_uid(*self._seed, *role)

    def seal(self, instance: Dataset) -> Dataset:
        result = Dataset(instance)
        result.file_meta, result.preamble = instance.file_meta, instance.preamble
        result.update(self.identity)
        del result.ContributingEquipmentSequence
        created = self.options.created.astimezone()
        for prefix in ("InstanceCreation", "Series", "Content"):
            setattr(result, f"{prefix}Date", f"{created:%Y%m%d}")
            setattr(result, f"{prefix}Time", f"{created:%H%M%S}")
        return result

    def document(self, root: Dataset, evidence: Sequence[tuple[str, str]]) -> Dataset:
        """An SR with this content, and these (class, instance) UIDs of the source series as evidence."""
        # The constructor copies its content and searches it three times, so the tree is attached afterwards.
        bare_root = ContainerContentItem(root.ConceptNameCodeSequence[0], is_content_continuous=False)
        bare_root.ContentSequence = ContentSequence()
        scheme = CodingSchemeIdentificationItem(PRIVATE_SCHEME, name="dicom_cad report concepts")
        instance = ComprehensiveSR(
            [self._nobody()], bare_root, is_complete=True, coding_schemes=[scheme], **self.arguments
        )
        result = self.seal(instance)
        result.update({element.tag: element for element in root})
        del result.CurrentRequestedProcedureEvidenceSequence
        if evidence:
            study = decoded_text(result, "StudyInstanceUID")
            result.CurrentRequestedProcedureEvidenceSequence = references(
                study, self.source_series_uid, evidence
            )
        return mark_explicit(result)

    def _nobody(self) -> Dataset:
        image = Dataset()
        for keyword in REQUIRED:
            setattr(image, keyword, None)
        image.SOPClassUID = MRImageStorage
        image.StudyInstanceUID = image.SeriesInstanceUID = image.SOPInstanceUID = self.uid()
        return image


def container(
    name: Code, items: Iterable[Dataset], template: str | None = None, relationship: str | None = "CONTAINS"
) -> Dataset:
    """Never CONTINUOUS, which viewers show as run-on text."""
    item = ContainerContentItem(name, False, template, relationship)
    item.add_new("ContentSequence", "SQ", list(items))
    return mark_explicit(item)


def observer() -> ObservationContext:
    device = DeviceObserverIdentifyingAttributes(derive_uid("device"), name=MODEL_NAME)
    return ObservationContext(observer_device_context=ObserverContext(codes.DCM.Device, device))


def references(study_uid: str, series_uid: str, instances: Iterable[tuple[str, str]]) -> list[Dataset]:
    """PS3.3 C.17.2.1, the Hierarchical SOP Instance Reference Macro, for one series."""
    series = _uids(SeriesInstanceUID=series_uid)
    series.ReferencedSOPSequence = [instance_reference(*instance) for instance in instances]
    study = _uids(StudyInstanceUID=study_uid)
    study.ReferencedSeriesSequence = [series]
    return [study]


def instance_reference(sop_class_uid: str, sop_instance_uid: str, frame_number: int | None = None) -> Dataset:
    reference = _uids(ReferencedSOPClassUID=sop_class_uid, ReferencedSOPInstanceUID=sop_instance_uid)
    if frame_number:
        reference.ReferencedFrameNumber = frame_number
    return reference


def _uids(**values: str) -> Dataset:
    item = Dataset()
    for keyword, uid in values.items():
        item.add(DataElement(keyword, "UI", uid, validation_mode=IGNORE))
    return mark_explicit(item)


def _pixels_digest(scan: Scan) -> str:
    """Stands in for the images' UIDs when the source is not DICOM."""
    return hashlib.sha256(scan.volume.pixels.tobytes() if scan.volume else b"").hexdigest()
