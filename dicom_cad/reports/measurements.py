"""The TID 1500 Imaging Measurement Report, whose outlines a viewer draws on the source images."""

from collections.abc import Iterator

import numpy as np
from highdicom.sr import (
    AlgorithmIdentification,
    CodeContentItem,
    ContainerContentItem,
    ImageRegion,
    Measurement,
    MeasurementReport,
    PlanarROIMeasurementsAndQualitativeEvaluations,
    QualitativeEvaluation,
    SourceImageForRegion,
    TextContentItem,
    TrackingIdentifier,
)
from pydicom import Dataset
from pydicom.config import disable_value_validation
from pydicom.sr.codedict import codes

from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.volume import Volume
from dicom_cad.reports import wording
from dicom_cad.reports.characters import fit_texts, to_ascii
from dicom_cad.reports.codes import (
    HEADINGS,
    LATERALITY,
    MILLIMETRE,
    NON_SQUARE,
    NORMALITY,
    PERCENT,
    PROCEDURE,
    QUALITATIVE_EVALUATIONS,
)
from dicom_cad.reports.envelope import Envelope, instance_reference, observer
from dicom_cad.reports.options import Kind, Options
from dicom_cad.triage.assessment import Assessment, Outline, Region

_REPEATED_HEADINGS = ("Conclusion", "Notice", "Revision", "Series assessed")

Group = PlanarROIMeasurementsAndQualitativeEvaluations


def build_measurements(scan: Scan, assessment: Assessment, options: Options) -> Dataset | None:
    """None without an outline to draw: viewers show such a report as a black screen."""
    volume = scan.volume
    images = volume.images if volume else ()
    # Some anonymisers give all images one UID, and an outline would then land on the wrong slice.
    distinct = {(image.sop_instance_uid, image.frame_number) for image in images if image.sop_instance_uid}
    if not (assessment.regions and volume and images) or len(distinct) < len(images):
        return None
    envelope = Envelope(Kind.MEASUREMENTS, scan, assessment, options)
    name, version, parameters = map(to_ascii, wording.algorithm(assessment).values())
    algorithm = AlgorithmIdentification(name, version, [parameters])
    regions = dict(enumerate(assessment.regions, 1))
    groups = [_key_group(envelope, volume, number, region, algorithm) for number, region in regions.items()]
    root = MeasurementReport(observer(), PROCEDURE, groups)[0]
    # A viewer opens on the first group and steps through the rest, so every region's best view comes first.
    further = [
        group
        for (number, region), key_group in zip(regions.items(), groups, strict=True)
        for group in _further_groups(envelope, volume, number, region, key_group[0])
    ]
    container = root.ContentSequence[-1]
    container.add_new("ContentSequence", "SQ", [*container.ContentSequence, *further])
    root.ContentSequence.append(_evaluations(scan, assessment, envelope))
    outlined = (images[index] for region in assessment.regions for index in region.slices)
    return envelope.document(
        root, list(dict.fromkeys((i.sop_class_uid, i.sop_instance_uid) for i in outlined))
    )


def _key_group(
    envelope: Envelope,
    volume: Volume,
    number: int,
    region: Region,
    algorithm: AlgorithmIdentification,
) -> Group:
    """A region's outline on its best slice, with all that is known about it."""
    outline = _best_first(region)[0]
    image = volume.images[outline.slice_index]
    frames = [image.frame_number] if image.frame_number else None
    with disable_value_validation():
        source = SourceImageForRegion(image.sop_class_uid, image.sop_instance_uid, frames)
    # OHIF labels an outline with its numbers, and would show a Finding Site as a raw code.
    return Group(
        TrackingIdentifier(envelope.uid("outline", number, 0), f"Region {number}, {region.side}"),
        ImageRegion("POLYLINE", np.reshape(_closed(outline), (-1, 2)), source),
        finding_type=codes.SCT.Lesion,
        algorithm_id=algorithm,
        measurements=[
            Measurement(codes.DCM.Probability, wording.percent(region.probability), PERCENT),
            Measurement(codes.SCT.LongAxis, round(region.size_mm), MILLIMETRE),
            *_cautions(volume),
        ],
        qualitative_evaluations=[QualitativeEvaluation(codes.SCT.Laterality, LATERALITY[region.side])],
    )


def _further_groups(
    envelope: Envelope, volume: Volume, number: int, region: Region, key_group: Dataset
) -> Iterator[Dataset]:
    """The other outlines, as variants of the key group: highdicom takes far longer to make each anew.

    Each needs a tracking UID of its own, because OHIF draws only one outline for a UID.
    """
    identifier, uid, *_, scoord = key_group.ContentSequence
    cautions = [caution[0] for caution in _cautions(volume)]
    for count, outline in enumerate(_best_first(region)[1:], 1):
        image = volume.images[outline.slice_index]
        reference = instance_reference(image.sop_class_uid, image.sop_instance_uid, image.frame_number)
        source = _variant(scoord.ContentSequence[0], ReferencedSOPSequence=[reference])
        items = [
            identifier,
            _variant(uid, UID=envelope.uid("outline", number, count)),
            *cautions,
            _variant(scoord, GraphicData=_closed(outline), ContentSequence=[source]),
        ]
        yield _variant(key_group, ContentSequence=items)


def _cautions(volume: Volume) -> list[Measurement]:
    """OHIF 3.13 swaps the two pixel spacings when it places an outline, and a number is all that it will
    print beside one. Patient coordinates are no way out: it opens those on the study's first series."""
    excess = round(100 * (max(volume.pixel_spacing) / min(volume.pixel_spacing) - 1))
    return [Measurement(NON_SQUARE, excess, PERCENT)] if excess > 1 else []


def _evaluations(scan: Scan, assessment: Assessment, envelope: Envelope) -> ContainerContentItem:
    """The verdict and the notice, for a destination that is sent this object alone."""
    lines = dict(wording.report_lines(scan, assessment, envelope.options))
    headings = [heading for heading in _REPEATED_HEADINGS if heading in lines]
    texts = fit_texts([lines[heading] for heading in headings], envelope.identity)
    container = ContainerContentItem(QUALITATIVE_EVALUATIONS, False, relationship_type="CONTAINS")
    items = [
        CodeContentItem(HEADINGS["Normality"], NORMALITY[assessment.verdict], "CONTAINS"),
        *(TextContentItem(HEADINGS[h], text, "CONTAINS") for h, text in zip(headings, texts, strict=True)),
    ]
    container.add_new("ContentSequence", "SQ", items)
    return container


def _variant(item: Dataset, **values: object) -> Dataset:
    variant = Dataset(dict(item.items()))
    for keyword, value in values.items():
        variant.add_new(keyword, item[keyword].VR, value)
    return variant


def _best_first(region: Region) -> list[Outline]:
    outlines = sorted(region.outlines, key=lambda outline: outline.slice_index)
    on_key_slice = (outline for outline in outlines if outline.slice_index == region.key_slice)
    best = max(on_key_slice, key=lambda outline: np.ptp(outline.points, axis=0).prod())
    return [best, *(outline for outline in outlines if outline is not best)]


def _closed(outline: Outline) -> list[float]:
    """A POLYLINE is closed when it ends where it began (PS3.3 C.18.6.1.2)."""
    points = (
        outline.points if outline.points[0] == outline.points[-1] else (*outline.points, outline.points[0])
    )
    return [float(value) for point in points for value in point]
