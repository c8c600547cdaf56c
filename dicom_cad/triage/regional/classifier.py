"""A kernel GEPSVM with a tuned metric, which gives rows of features a probability."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dicom_cad.features.windows import Floats
from dicom_cad.imaging.cores import each
from dicom_cad.learning.logistic import logistic
from dicom_cad.learning.planes import BLOCK_ROWS, Planes


@dataclass(frozen=True, eq=False)
class Classifier:
    """Tells windows or pixels of a lesion from the rest."""

    mean: Floats
    projection: Floats
    """The kernel's metric: distances are taken between projected features."""
    planes: Planes
    link: NDArray[np.float64]
    """The weights of a row's `distances`, then an intercept, that give its log odds of being a lesion."""

    def probabilities(self, features: NDArray[np.floating]) -> NDArray[np.float64]:
        """For each row, that it is a lesion."""
        weights, odds = self.link[:-1].astype(np.float32), np.empty(len(features))

        def fill(start: int) -> None:
            block = slice(start, start + BLOCK_ROWS)
            odds[block] = distances(self.planes, (features[block] - self.mean) @ self.projection) @ weights

        each(fill, range(0, len(features), BLOCK_ROWS))
        return logistic(odds + self.link[-1])

    def to_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """What `from_arrays` reads."""
        own: dict[str, NDArray[Any]] = {"mean": self.mean, "projection": self.projection, "link": self.link}
        return {prefix + name: array for name, array in own.items()} | self.planes.to_arrays(
            f"{prefix}planes_"
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str, features: int) -> Self:
        """Raises KeyError or ValueError unless they make a classifier for so many features."""
        _map_blas_buffer()
        planes = Planes.from_arrays(arrays, f"{prefix}planes_")
        return cls(
            arrays[f"{prefix}mean"].astype(np.float32).reshape(features),
            arrays[f"{prefix}projection"].astype(np.float32).reshape(features, len(planes.kernel_map.mean)),
            planes,
            arrays[f"{prefix}link"].astype(np.float64).reshape(planes.offsets.size + 3),
        )


@cache
def _map_blas_buffer() -> None:
    """OpenBLAS prefetches past what small products use of its buffer.

    Until a larger one has touched those pages, that makes them three times slower in a virtual machine.
    """
    np.ones((400, 400), np.float32) @ np.ones((400, 400), np.float32)


def distances(planes: Planes, points: Floats) -> Floats:
    """The signed distance to every plane, then the log distance to each class as a whole."""
    normals = planes.normals.reshape(len(planes.normals), -1).astype(np.float32)
    signed = planes.kernel_map(points) @ normals + planes.offsets.ravel().astype(np.float32)
    by_class = signed.reshape(-1, *planes.offsets.shape)
    return np.hstack([signed, np.log(np.einsum("ick,ick->ic", by_class, by_class) + 1e-12) / 2])
