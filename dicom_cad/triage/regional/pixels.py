"""The pixels that may be plaques or lie at the edge of a mass, and their features."""

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.anatomy.atlas import load_atlas
from dicom_cad.anatomy.placement import Brain
from dicom_cad.features.context import tall
from dicom_cad.features.spots import PixelDescriber
from dicom_cad.features.windows import Floats, Grey
from dicom_cad.learning.logistic import logit
from dicom_cad.triage.regional.windows import NEIGHBOUR_MM, enlarged, expected_grey, place_features

PIXEL_FEATURES = 62
EDGE_FEATURES = PIXEL_FEATURES + 9
LEAST_HEAT = 0.04
"""Below this, a pixel is no part of a mass."""
_LEAST_PLAQUE_GREY = 88
_BINS = 32

Indices = NDArray[np.intp]
"""Flat, into a stack of (slabs, 128, 128)."""


class Pixels:
    """The pixels of one brain."""

    def __init__(self, brain: Brain) -> None:
        self._brain, self._white_matter = brain, load_atlas().white_matter.take(brain.voxels)
        self._around = tall(cv2.blur, self._white_matter, (5, 5))
        grey = np.asarray(brain.half_grey * brain.inside, np.uint8)
        self._describe = PixelDescriber(
            grey, brain.grey, self._around < 50, brain.neighbours(NEIGHBOUR_MM - 1)
        )

    def plaque_candidates(self) -> Indices:
        """Those that are brighter than white matter, in or beside the atlas's white matter."""
        brain = self._brain
        at = np.flatnonzero(brain.inside & (brain.half_grey >= _LEAST_PLAQUE_GREY) & (self._around > 70))
        return at[atlas.depth_mm(load_atlas().depth.take(brain.voxels.take(at))) > 7]

    def features(self, at: Indices) -> Floats:
        """A row for each: its surroundings, its place, and what the atlas has there."""
        voxels = self._brain.voxels.take(at)
        expected = [self._white_matter.take(at), self._around.take(at), expected_grey().take(voxels)]
        place = place_features(voxels, len(self._around) > 1)
        return np.concatenate([self._describe(at), np.sqrt(expected, dtype=np.float32), place]).T


def heat_features(
    heat: Floats, grey: Grey, inside: NDArray[np.bool_], neighbours: tuple[Indices, Indices], at: Indices
) -> Floats:
    """A row for each pixel: the heat around it, and whether it is as bright as the core or the rim."""
    below, above = (heat[other] for other in neighbours)
    wider = tall(cv2.GaussianBlur, heat, (0, 0), 1.5)
    fine, *others = (
        enlarged(image) for image in (heat, np.minimum(below, above), np.maximum(below, above), wider)
    )
    peak = max(float(heat.max()), LEAST_HEAT)
    near = np.flatnonzero(inside & (others[-1] > LEAST_HEAT / 2))
    shares, levels = fine.take(near) / peak, grey.take(near) // (256 // _BINS)
    core, rim = (
        np.convolve(np.bincount(levels, weights, _BINS), [1, 2, 1], "same") + 1
        for weights in (shares**4, (1 - shares) ** 6)
    )
    odds = np.log(core / core.sum() + 2e-3) - np.log(rim / rim.sum() + 2e-3)
    ratios = odds.astype(np.float32).take(grey // (256 // _BINS))
    rows = [logit(image.take(at), 0.01) for image in (fine, *others)]
    rows += [fine.take(at) / peak * 4, ratios.take(at), tall(cv2.blur, ratios, (3, 3)).take(at)]
    rows += [
        tall(cv2.blur, ratios, (7, 7)).take(at),
        np.full(len(at), np.sqrt(np.average(np.arange(_BINS), weights=core))),
    ]
    return np.array(rows, np.float32).T
