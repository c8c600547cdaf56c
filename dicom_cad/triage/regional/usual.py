"""What is usual at each place of the atlas in healthy heads, and how far a window lies from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.features.windows import Floats

COLUMNS = np.array([0, 1, 2, 3, 23, 24, 25, 28, 29, 30, *range(36, 48), 57, 58, 60, 62, 63, 64, 127, 145])
"""The features that are compared: coarse entropies, brightness, contrast, likeness to the atlas."""
SHAPE = (21, 25, 11)
"""Cells from the feet up, from the front back, and from the midline out."""
_CELL_MM = 8
_CORNER_MM = np.array([0, -80, -76], np.float32)
_PRIOR_WINDOWS = 3.0
"""Where few healthy windows were seen, the table tends to that of the whole brain."""


@dataclass(frozen=True, eq=False)
class Usual:
    """The mean and the spread of some features, as (cells, columns)."""

    means: NDArray[np.float16]
    spreads: NDArray[np.float16]

    @classmethod
    def of(cls, features: NDArray[np.floating], voxels: NDArray[np.int32]) -> Self:
        """From the windows of healthy heads."""
        from scipy import ndimage

        cells, values = _cells(voxels), features[:, COLUMNS].astype(np.float32)

        def sums(weights: Floats | None) -> NDArray[np.float64]:
            counted = np.bincount(cells, weights, int(np.prod(SHAPE))).astype(np.float64)
            return np.asarray(ndimage.gaussian_filter(counted.reshape(SHAPE), 0.5).ravel())

        counts = sums(None) + _PRIOR_WINDOWS
        means, squares = (
            np.column_stack([(sums(column) + _PRIOR_WINDOWS * column.mean()) / counts for column in power.T])
            for power in (values, values**2)
        )
        spreads = np.sqrt(np.maximum(squares - means**2, 0) + 0.05 * values.var(axis=0) + 1e-4)
        return cls(means.astype(np.float16), spreads.astype(np.float16))

    @cached_property
    def _single(self) -> Floats:
        return np.array([self.means, self.spreads], np.float32)

    def extend(self, features: NDArray[np.floating], voxels: NDArray[np.int32]) -> Floats:
        """The features, then each compared one in spreads from its mean at that place."""
        cells = _cells(voxels)
        means, spreads = (table.take(cells, axis=0) for table in self._single)
        return np.hstack(
            [features, np.clip((features[:, COLUMNS] - means) / spreads, -6, 6)], dtype=np.float32
        )


def _cells(voxels: NDArray[np.int32]) -> NDArray[np.intp]:
    places = atlas.voxel_places(voxels)
    places[:, 0] = np.abs(places[:, 0])
    steps = np.rint((places - _CORNER_MM) / _CELL_MM).astype(np.intp)
    return np.asarray(np.ravel_multi_index(tuple(steps.T[::-1]), SHAPE, mode="clip"))
