"""Resamples a volume's slices onto a square grid in one orientation."""

from dataclasses import dataclass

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
    return outer @ np.vstack([inner, [0, 0, 1]])


def resample(
    stack: NDArray[np.float32], to_source: Affine, size: int, air: float = 0.0
) -> NDArray[np.float32]:
    """Each slice on a square grid, less `air`, and zero outside the source. There is one map, or one a slice.

    Fine pixels are averaged first, against aliasing.
    """
    maps = np.broadcast_to(to_source, (len(stack), 2, 3))
    counts = np.array(stack.shape[:0:-1])
    shape = np.maximum(counts // np.maximum(np.rint(np.linalg.norm(maps[0, :, :2], axis=1)), 1), 1).astype(
        int
    )
    to_shrunk = np.column_stack([np.diag(shape / counts), (shape / counts - 1) / 2])

    resampler = sitk.ResampleImageFilter()
    resampler.SetNumberOfThreads(1)
    resampler.SetSize((size, size))
    resampler.SetDefaultPixelValue(float(air))
    resampled = np.empty((len(stack), size, size), np.float32)
    for source, one_map, target in zip(stack, maps, resampled, strict=True):
        affine = compose(to_shrunk, one_map)
        resampler.SetTransform(sitk.AffineTransform(affine[:, :2].ravel().tolist(), affine[:, 2].tolist()))
        shrunk = cv2.resize(source, tuple(shape.tolist()), interpolation=cv2.INTER_AREA)
        image = resampler.Execute(sitk.GetImageFromArray(shrunk))
        np.subtract(sitk.GetArrayViewFromImage(image), np.float32(air), out=target)
    return resampled
