"""The windows of a head, and the map of the probability of a mass that is made from them."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.anatomy.atlas import load_atlas
from dicom_cad.anatomy.placement import HALF, Brain, halved
from dicom_cad.features import context
from dicom_cad.features.windows import FEATURE_COUNT, Floats, Grey, describe, grey_levels

WINDOW_FEATURES = FEATURE_COUNT + 43
NEIGHBOUR_MM = 5.0
_SMOOTHING_CELLS = 1.0


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows that lie on a brain."""

    cells: NDArray[np.bool_]
    """(slabs, grid rows, grid columns): which they are."""
    features: NDArray[np.floating]
    """A row for each."""
    voxels: NDArray[np.int32]
    """Where in the atlas each lies."""
    neighbours: tuple[NDArray[np.intp], NDArray[np.intp]]

    @classmethod
    def of(cls, brain: Brain) -> Self:
        """Describes each by its own look, its place, the atlas there, and the slices above and below."""
        described = list(map(describe, brain.grey, brain.mask, strict=True))
        cells = np.stack([cells for cells, _ in described])
        maps, coarse = load_atlas(), brain.voxels[:, ::2, ::2]
        compared = context.against_atlas(
            halved(brain.half_grey),
            halved(expected_grey().take(brain.voxels)),
            maps.white_matter.take(coarse),
            brain.inside[:, ::2, ::2],
        ).reshape(-1, cells.size)
        at = np.flatnonzero(cells)
        slabs, within = np.divmod(at, cells[0].size)
        neighbours = brain.neighbours(NEIGHBOUR_MM)
        beside = [other[slabs] * cells[0].size + within for other in neighbours]
        # Past the brain's end, a window stands in for its own neighbour.
        pair = [compared[: context.NEIGHBOURED].take(np.where(cells.take(i), i, at), axis=1) for i in beside]
        voxels = coarse[:, 1::2, 1::2][cells]
        features = np.concatenate(
            [
                np.concatenate([rows.T for _, rows in described], axis=1),
                compared.take(at, axis=1),
                np.minimum(*pair),
                np.maximum(*pair),
                place_features(voxels, len(cells) > 1),
            ]
        )
        return cls(cells, features.T, voxels, neighbours)


def place_features(voxels: NDArray[np.int32], is_series: bool) -> Floats:
    """(6, voxels): where they lie in the atlas, and whether there are slices above and below."""
    maps, (left, back, up) = load_atlas(), atlas.voxel_places(voxels).T
    distances = np.sqrt([np.abs(left), maps.depth.take(voxels), maps.from_ventricles.take(voxels)])
    return np.vstack([distances, back / 10, up / 10, np.full(len(voxels), is_series)], dtype=np.float32)


@cache
def expected_grey() -> Grey:
    """The atlas's T2 in the grey levels of a head. An average is blurred, so its fluid is dim."""
    curve = grey_levels(np.arange(256, dtype=np.float32)[None] / atlas.TISSUE_LEVEL, 2.1)
    return np.asarray(curve.take(load_atlas().t2))


def heat_of(cells: NDArray[np.bool_], probabilities: NDArray[np.floating]) -> Floats:
    """(slabs, grid rows, grid columns): the windows' probabilities, smoothed within the brain."""
    heat = np.zeros(cells.shape, np.float32)
    heat[cells] = probabilities
    for values, on_brain in zip(heat, cells, strict=True):
        brain_share = cv2.GaussianBlur(on_brain.astype(np.float32), (0, 0), _SMOOTHING_CELLS)
        values[:] = cv2.GaussianBlur(values, (0, 0), _SMOOTHING_CELLS) / np.maximum(brain_share, 0.6)
    return np.minimum(heat, 1)


def enlarged(heat: Floats, size: int = HALF) -> Floats:
    """A map of windows on a grid of pixels."""
    pixels = np.empty((len(heat), size, size), np.float32)
    for values, target in zip(heat.astype(np.float32, copy=False), pixels, strict=True):
        cv2.resize(values, (size, size), target)
    return pixels


def persistent(heat: Floats, neighbours: tuple[NDArray[np.intp], NDArray[np.intp]]) -> Floats:
    """Lowers heat that neither neighbouring slab shares: a lesion has depth, a chance likeness has none."""
    below, above = (heat[other] for other in neighbours)
    beside: Floats = np.maximum(below, above)
    shared: Floats = np.minimum(heat, beside)
    return np.sqrt(heat * shared)
