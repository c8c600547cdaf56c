"""Takes a scan to a verdict. Every way in which that can fail ends as Undetermined or Skipped."""

import logging
import os
import traceback
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from dicom_cad.anatomy.measures import measure_fluid, midline_shift
from dicom_cad.imaging.cores import second_core
from dicom_cad.imaging.head.normalisation import Head
from dicom_cad.imaging.head.slices import SIZE, compose, warp
from dicom_cad.imaging.scan import Scan
from dicom_cad.triage.assessment import Assessment, FindingKind, HeatMap, Priority, Region, Side, Verdict
from dicom_cad.triage.models import Model
from dicom_cad.triage.priority import urgent_signs
from dicom_cad.triage.screening import Refusal, screen

logger = logging.getLogger(__name__)

_PICTURE_NOTE = "This picture was judged as a single slice, which says nothing of the rest of the brain."
_PLACES = {
    Side.LEFT: "on the patient's left",
    Side.RIGHT: "on the patient's right",
    Side.MIDLINE: "at the midline",
    None: "on a side that the file does not tell",
}


@dataclass(frozen=True, eq=False)
class Analysis:
    """An assessment, and what was worked out on the way to it."""

    assessment: Assessment
    head: Head | None = None
    error: Exception | None = None
    """The internal error that made it Undetermined, which another try may not meet."""


def assess(scan: Scan, model: Model) -> Assessment:
    """The verdict on a scan."""
    return analyse(scan, model).assessment


def analyse(scan: Scan, model: Model, *, two_cores: bool | None = None) -> Analysis:
    """The verdict on a scan, with the head that it was given on. It never raises.

    It takes two cores by default, except in a process that is one of several with a thread each.
    """
    if two_cores is None:
        two_cores = os.environ.get("OMP_NUM_THREADS") != "1"
    try:
        # The matrices are small, and on a busy machine BLAS's threads make them several times slower.
        with _thread_pools().limit(limits=1), second_core(two_cores and (os.process_cpu_count() or 1) > 1):
            return _analyse(scan, model)
    except Exception as error:
        # The exception's own text could quote a header.
        kind = type(error).__name__
        logger.error(
            "The analysis failed with %s:\n%s", kind, "".join(traceback.format_tb(error.__traceback__))
        )
        reason = f"The analysis failed with an internal error ({kind})."
        return Analysis(Assessment(Verdict.UNDETERMINED, None, reason, model.identity), error=error)


def heat_on_head(heat: HeatMap, head: Head) -> NDArray[np.float32]:
    """An assessment's heat map on the grid of the normalised head."""
    return np.stack(
        [
            warp(
                heat.values[index],
                compose(np.asarray(cv2.invertAffineTransform(heat.to_source[index])), to_source),
                SIZE,
            )
            for index, to_source in zip(head.slice_indices, head.to_source, strict=True)
        ]
    )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _analyse(scan: Scan, model: Model) -> Analysis:
    subject = screen(scan)
    if isinstance(subject, Refusal):
        refused = Assessment(
            subject.verdict, None, subject.reason, model.identity, needs_repeat=subject.needs_repeat
        )
        return Analysis(refused, subject.head)
    anatomy, evidence = subject.anatomy, model.examine(subject)
    if not 0 <= evidence.probability <= 1:
        raise FloatingPointError
    leaning = model.thresholds.verdict(evidence.probability)
    verdict = model.thresholds.verdict(evidence.probability, bool(subject.doubts))
    is_abnormal, is_picture = verdict is Verdict.ABNORMAL, anatomy.head.is_picture
    shift = ventricles = None
    if not is_picture:
        shift = midline_shift(anatomy)
        ventricles = round(evidence.ventricles_ml or measure_fluid(anatomy.brain).ventricles_ml, 1)
    regions = evidence.regions if is_abnormal else ()
    signs = tuple(urgent_signs(regions, shift)) if is_abnormal else ()
    assessment = Assessment(
        verdict,
        evidence.probability,
        " ".join([_summary(leaning, verdict, regions), *subject.doubts, *[_PICTURE_NOTE] * is_picture]),
        model.identity,
        regions,
        whole_brain=subject.whole_brain,
        not_looked_for=model.not_looked_for,
        heat=evidence.heat,
        coverage=subject.coverage and round(subject.coverage, 3),
        midline_shift_mm=shift,
        ventricles_ml=ventricles,
        priority=(Priority.URGENT if signs else Priority.SOON) if is_abnormal else None,
        urgent_signs=signs,
        needs_repeat=subject.needs_repeat and leaning is not verdict,
    )
    return Analysis(assessment, anatomy.head)


def _summary(leaning: Verdict, verdict: Verdict, regions: tuple[Region, ...]) -> str:
    if leaning is Verdict.UNDETERMINED:
        return "The evidence is too strong to call normal and too weak to call abnormal."
    if leaning is Verdict.NORMAL:
        found = "No abnormality of the kinds looked for was found"
        return f"{found}." if verdict is leaning else f"{found}, but the series cannot be called normal."
    if not regions:
        return "The images have an abnormal appearance."
    others = f" There are {len(regions)} findings in all." if len(regions) > 1 else ""
    return _sentence(regions[0]) + others


def _sentence(region: Region) -> str:
    match region.kind:
        case FindingKind.MASS:
            return (
                f"An abnormal region was found, about {region.size_mm:.0f} mm across, {_PLACES[region.side]}."
            )
        case FindingKind.COLLECTION:
            return (
                f"A collection was found, about {region.thickness_mm:.0f} mm thick, {_PLACES[region.side]}."
            )
        case FindingKind.WHITE_MATTER:
            return "The white matter has more lesions than is usual."
        case FindingKind.VENTRICLES:
            return "The ventricles are larger than is usual."
        case FindingKind.ATROPHY:
            return "The sulci are wider than is usual, as in atrophy."
