"""Sums up what the detectors marked as one number for each sign of disease, judged against age."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy.atlas import STEPS_PER_MM, depth_mm, load_atlas, voxel_places
from dicom_cad.anatomy.measures import Fluid, measure_fluid, midline_shift
from dicom_cad.anatomy.placement import Anatomy, Brain, halved
from dicom_cad.features.context import tall
from dicom_cad.features.windows import Floats
from dicom_cad.imaging.cores import meanwhile
from dicom_cad.learning.logistic import logistic, logit
from dicom_cad.triage.regional.detectors import Detectors
from dicom_cad.triage.regional.windows import Windows, persistent
from dicom_cad.triage.screening import Subject


class Sign(IntEnum):
    """The columns of a row of signs."""

    MASS = 0
    SHIFT = 1
    WHITE_MATTER = 2
    VENTRICLES = 3
    ATROPHY = 4


ABSENT = -30.0
"""The value of a sign that these images cannot show."""
_MOST = np.array([1, 0.6, 1, 1, 1])
"""A shift with no mass in sight is a reason for doubt, and no diagnosis."""
_CLEAR_PEAK = 0.65
"""Below this, there is no mass to outline."""
_SURE_PEAK = 0.87
"""Below this, a mass may go unreported, so it must not take the evidence of the other signs."""
_AGES = 25, 45, 60, 75, 90
_USUAL_VENTRICLES = 0.017, 0.020, 0.026, 0.036, 0.046
_USUAL_SULCI = 0.078, 0.082, 0.094, 0.120, 0.155
_USUAL_LOAD = 0.15, 0.2, 0.3, 0.7, 1.2
_GHOST_LOAD = 2.0
"""Motion throws bright streaks into the white matter."""
_ASSUMED_AGES = 50, 70
_PERIVENTRICULAR_MM = 15
_FORAMEN_MAGNUM_MM, _SKULL_BASE_MM = -62, -30
_BONE_GREY, _BONE_DEPTH_MM = 66, 14


@dataclass(frozen=True, eq=False)
class Marks:
    """What the detectors and measures found in one head."""

    heat: Floats
    """(slabs, 32, 32): the probability of a mass."""
    lasting: Floats
    """That part of the heat which neighbouring slabs share."""
    masses: Floats
    """(slabs, 128, 128): the probability of lying within a mass's edge."""
    plaques: Floats
    fluid: Fluid
    shift_mm: float | None

    @classmethod
    def of(cls, anatomy: Anatomy, detectors: Detectors) -> Self:
        """Oedema is no plaque, and a cyst no ventricle, so a mass is kept out of both."""
        brain = anatomy.brain
        _ = brain.half_grey  # Both threads would work it out.
        plaque_map = meanwhile(lambda: detectors.plaque_map(brain))
        windows = Windows.of(brain)
        heat = detectors.heat(windows)
        lasting = np.minimum(persistent(heat, windows.neighbours), _ceiling(brain))
        plaques, pixels = plaque_map()
        is_clear = lasting.max() >= _CLEAR_PEAK
        masses = detectors.mass_map(brain, pixels, heat, plaques) if is_clear else np.zeros_like(plaques)
        within = None
        if lasting.max() >= _SURE_PEAK:
            within = masses > 0.5
            near = tall(cv2.dilate, within.view(np.uint8), np.ones((9, 9), np.uint8))
            below, above = brain.neighbours(4)
            plaques[(near | near[below] | near[above]).view(np.bool_)] = 0
        shift = midline_shift(anatomy) if len(heat) > 1 else None
        return cls(heat, lasting, masses, plaques, measure_fluid(brain, within), shift)

    def signs(self, subject: Subject) -> NDArray[np.float64]:
        """One number for each `Sign`. Each grows with disease."""
        fluid, is_series = self.fluid, len(self.heat) > 1
        # Without an age, wide sulci are taken for an old head's, which is allowed more.
        by_sulci = np.interp(fluid.sulcal_share, _USUAL_SULCI, _AGES).clip(*_ASSUMED_AGES)
        age = by_sulci if subject.age_years is None else subject.age_years
        ventricles, sulci, load = (
            float(np.interp(age, _AGES, usual)) for usual in (_USUAL_VENTRICLES, _USUAL_SULCI, _USUAL_LOAD)
        )
        # One slice holds a share that depends on its level, so the atlas stands in for what is usual.
        ventricles, margin = (
            (max(ventricles, 0.7 * fluid.atlas_share), 0.01) if is_series else (fluid.atlas_share, 0.02)
        )
        return np.array(
            [
                logit(self.lasting.max(), 0.01),
                ABSENT if self.shift_mm is None else min(self.shift_mm, 10),
                np.log(
                    (self._load(subject.anatomy.brain) + 0.05) / (load + _GHOST_LOAD * subject.has_motion)
                ),
                np.log((fluid.ventricle_share + margin) / (ventricles + margin)),
                100 * (fluid.sulcal_share - sulci) if is_series else ABSENT,
            ]
        )

    def _load(self, brain: Brain) -> float:
        """The mL of plaque, by how certain each pixel is. Specks far from the ventricles count less."""
        at = np.flatnonzero(self.plaques > 0.7)
        is_near = (
            load_atlas().from_ventricles.take(brain.voxels.take(at)) < _PERIVENTRICULAR_MM * STEPS_PER_MM
        )
        weights = np.zeros_like(self.plaques)
        weights.put(at, np.maximum(logit(self.plaques.take(at)) - 1, 0) * np.where(is_near, 1, 0.2))
        return brain.millilitres(weights)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A logistic curve for each sign. A head is abnormal if any one sign makes it so."""

    curves: NDArray[np.float64]
    """(2, 2, signs): for a picture and for a series, the slopes and then the values that give even odds."""

    def by_sign(self, signs: NDArray[np.float64], is_series: bool) -> NDArray[np.float64]:
        """The probability that each sign alone gives."""
        return by_sign(signs, *self.curves[int(is_series)])

    def of_peak(self, peak: float, is_series: bool) -> float:
        """The probability that a peak of the heat alone gives."""
        return float(self.by_sign(np.full(len(Sign), logit(peak, 0.01)), is_series)[Sign.MASS])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raises KeyError or ValueError if they hold no curves."""
        return cls(arrays["calibration"].astype(np.float64).reshape(2, 2, len(Sign)))


def _ceiling(brain: Brain) -> Floats:
    """The most heat that each window may have, where too few healthy heads teach what is usual.

    Those places are the spinal canal, and bone of the skull's base that the envelope has taken in.
    """
    voxels = brain.voxels[:, 2::4, 2::4]
    up, depth = voxel_places(voxels)[..., 2], depth_mm(load_atlas().depth.take(voxels))
    is_bone = (
        (up < _SKULL_BASE_MM) & (depth < _BONE_DEPTH_MM) & (halved(halved(brain.half_grey)) < _BONE_GREY)
    )
    return np.select([up <= _FORAMEN_MAGNUM_MM, is_bone], [0, 0.5], 1).astype(np.float32)


def by_sign(
    signs: NDArray[np.float64], slopes: NDArray[np.float64], centres: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The probability that each sign alone gives, for one row of signs or many."""
    return np.asarray(_MOST * logistic(slopes * (signs - centres)))


def any_of(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """That at least one holds, along the last axis."""
    return np.asarray(1 - np.prod(1 - probabilities, axis=-1))
