"""A first, coarse look at a stack: the level of air and of tissue, and the head's outline."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.cores import each
from dicom_cad.imaging.head.shading import slice_gains
from dicom_cad.imaging.head.slices import Affine, compose, field_of_view, warp
from dicom_cad.imaging.volume import Volume

_SIZE = 96
_DOUBLED = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25]])


@dataclass(frozen=True, eq=False)
class Survey:
    pixels: NDArray[np.float32]
    """The whole field of view of each slice. Air is 0 and tissue is roughly 1."""
    outline: NDArray[np.bool_]
    to_source: Affine
    mm_per_pixel: float
    air: float
    levels: NDArray[np.float32]
    """(slices, 1, 1): how far tissue lies above the air, in the source's units."""
    air_share: float
    """The share of the source image that is outside the head, in its largest slice."""

    @classmethod
    def of(cls, stack: NDArray[np.float32], volume: Volume) -> Self:
        """`stack` is the volume's slices, or averages of them."""
        to_source, mm_per_pixel = field_of_view(volume, _SIZE)
        air = float(np.quantile(sparse(stack), 0.05))
        # Four samples a pixel are enough at this size, and far quicker than a true average.
        doubled = compose(to_source, _DOUBLED)
        pixels = np.stack(
            each(lambda image: cv2.resize(warp(image, doubled, 2 * _SIZE, air), (_SIZE, _SIZE)), stack)
        )
        pixels = pixels.astype(np.float32) - np.float32(air)
        level = _rough_tissue_level(pixels)
        outline = _outlines(pixels > 0.35 * level)
        levels = level * slice_gains(pixels, outline)
        field = np.prod(np.multiply(stack.shape[1:], volume.pixel_spacing)) / mm_per_pixel**2
        air_share = 1 - float(outline.sum(axis=(1, 2)).max() / field)
        return cls(pixels / levels, outline, to_source, mm_per_pixel, air, levels, air_share)


def sparse(stack: NDArray[np.float32]) -> NDArray[np.float32]:
    """A few thousand pixels of each slice."""
    step = max(stack.shape[1:]) // 48 + 1
    return stack[:, ::step, ::step]


def _rough_tissue_level(pixels: NDArray[np.float32]) -> float:
    """The median of what stands out from the air in the middle of the fullest slices, or else infinity."""
    middle = pixels[:, _SIZE // 4 : -_SIZE // 4, _SIZE // 4 : -_SIZE // 4]
    fullness = middle.mean(axis=(1, 2))
    if fullness.max() <= 1e-5 * np.abs(pixels).max() or not np.ptp(pixels):
        return np.inf
    middle = middle[fullness >= 0.7 * fullness.max()]
    return float(np.median(middle[middle > 0.5 * middle.mean()]))


def _outlines(bright: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """In each slice, the convex hull of the largest bright thing."""
    inside = np.zeros(bright.shape, np.uint8)
    kernel = np.ones((3, 3), np.uint8)
    for mask, target in zip(bright, inside, strict=True):
        joined = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, kernel, iterations=2)
        solid = cv2.morphologyEx(joined, cv2.MORPH_OPEN, kernel)
        contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if contours:
            cv2.fillConvexPoly(target, cv2.convexHull(max(contours, key=cv2.contourArea)), 1)
    return inside.view(np.bool_)
