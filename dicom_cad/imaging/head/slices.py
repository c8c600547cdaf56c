"""Resamples a volume's slices onto a square grid in one orientation."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from dicom_cad.imaging.volume import Volume

SIZE = 256

Affine = NDArray[np.float64]
"""(2, 3): maps (column, row) indices of one grid to those of another."""


@dataclass(frozen=True, eq=False)
class Slices:
    """The front of the head is up, and the patient's right is on the left."""

    pixels: NDArray[np.float32]
    """(slices, 256, 256), in the source's own units."""
    to_source: Affine
    mm_per_pixel: float
    is_picture: bool

    def eight_bit(self) -> NDArray[np.uint8]:
        """An 8-bit picture keeps its grey levels. Anything else is scaled by its 99.9th percentile."""
        kept = self.is_picture and 1 < self.pixels.max() <= 255
        white = 255.0 if kept else float(np.percentile(self.pixels[:, ::2, ::2], 99.9))
        levels = np.rint(self.pixels * (255 / white if white > 0 else 0))
        return np.asarray(np.clip(levels, 0, 255), dtype=np.uint8)


def plain_slices(volume: Volume) -> Slices:
    """The whole field of view of each slice, padded to a square."""
    to_source, mm_per_pixel = field_of_view(volume, SIZE)
    return Slices(resample(volume.pixels, to_source, SIZE), to_source, mm_per_pixel, volume.is_picture)


def field_of_view(volume: Volume, size: int) -> tuple[Affine, float]:
    """The grid of `size` by `size` that just holds a slice, and its pixel size in mm.

    It turns and flips the slice by right angles only: the rest of a tilt is found from the anatomy.
    """
    counts = np.array(volume.pixels.shape[:0:-1])
    spacing = np.array(volume.pixel_spacing[::-1])
    mm_per_pixel = float((counts * spacing).max() / size)
    in_plane = volume.orientation[:, :2]
    straight = abs(in_plane[0, 0]) + abs(in_plane[1, 1]) >= abs(in_plane[0, 1]) + abs(in_plane[1, 0])
    axes = np.eye(2) if straight else np.eye(2)[::-1]
    linear = np.where(in_plane < 0, -axes, axes) * mm_per_pixel / spacing[:, None]
    offset = (counts - 1) / 2 - linear @ np.full(2, (size - 1) / 2)
    return np.column_stack([linear, offset]), mm_per_pixel


def compose(outer: Affine, inner: Affine) -> Affine:
    """The map that applies `inner`, then `outer`."""
    return np.asarray(outer[:, :2] @ inner + outer * (0, 0, 1))


def resample(stack: NDArray[np.float32], to_source: Affine, size: int) -> NDArray[np.float32]:
    """Each slice on a square grid, and zero outside the source."""
    resampler = Resampler(stack.shape[1:], to_source)
    return np.stack([resampler(image, to_source, (size, size)) for image in stack])


class Resampler:
    """Resamples slices of one shape at one scale. Fine pixels are averaged first, against aliasing."""

    def __init__(self, source_shape: tuple[int, ...], to_source: Affine, outside: float = 0.0) -> None:
        counts = np.array(source_shape[::-1])
        factors = np.clip(np.rint(np.linalg.norm(to_source[:, :2], axis=1)), 1, counts)
        shrunk = (counts // factors).astype(int)
        self._shrunk_size = tuple(shrunk.tolist())
        self._to_shrunk = np.column_stack([np.diag(shrunk / counts), (shrunk / counts - 1) / 2])
        self._outside = outside

    def __call__(
        self,
        image: NDArray[np.float32],
        to_source: Affine,
        size: tuple[int, int],
        corner: tuple[int, int] = (0, 0),
    ) -> NDArray[np.float32]:
        """The part of the grid with this size and top left corner, both as (columns, rows)."""
        affine = compose(self._to_shrunk, to_source)
        resampling = sitk.ResampleImageFilter()
        resampling.SetNumberOfThreads(1)
        resampling.SetNumberOfWorkUnits(1)
        resampling.SetDefaultPixelValue(self._outside)
        resampling.SetTransform(sitk.AffineTransform(affine[:, :2].ravel().tolist(), affine[:, 2].tolist()))
        resampling.SetSize(size)
        resampling.SetOutputOrigin(corner)
        shrunk = cv2.resize(image, self._shrunk_size, interpolation=cv2.INTER_AREA)
        return np.asarray(sitk.GetArrayFromImage(resampling.Execute(sitk.GetImageFromArray(shrunk))))


def warp(image: NDArray[Any], to_image: Affine, size: int, outside: float = 0) -> NDArray[Any]:
    """A quick resampling for masks and maps, which need no care about aliasing."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image, (size, size), flags=flags, borderValue=outside)
