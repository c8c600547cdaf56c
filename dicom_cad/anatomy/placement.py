"""Lays the atlas over a head: where each pixel lies, what is inside the skull, and how bright tissue is."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.anatomy.atlas import load_atlas
from dicom_cad.anatomy.registration import Registration, register
from dicom_cad.features.windows import grey_levels
from dicom_cad.imaging.cores import each
from dicom_cad.imaging.head.normalisation import MM_PER_PIXEL, Head
from dicom_cad.imaging.head.slices import SIZE

HALF = SIZE // 2
"""The size of the grid on which the atlas is laid, and on which lesions are outlined."""
MM_PER_HALF_PIXEL = 2 * MM_PER_PIXEL

_BONE = 0.6
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_TISSUE_SPREAD = 0.25
"""In log intensity: further than this from the atlas is fluid or a lesion, and has no say in the gain."""


@dataclass(frozen=True, eq=False)
class Brain:
    """The slabs of a head, with the atlas laid over them."""

    pixels: NDArray[np.float32]
    """(slabs, 256, 256). Tissue is about 1 in every slab."""
    inside: NDArray[np.bool_]
    """(slabs, 128, 128): what lies inside the skull."""
    voxels: NDArray[np.int32]
    """(slabs, 128, 128): the flat index in the atlas of each pixel."""
    heights: NDArray[np.float64]
    fluid: float
    """How much brighter than tissue the fluid is."""

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """`inside`, on the grid of `pixels`."""
        return doubled(self.inside)

    @cached_property
    def grey(self) -> NDArray[np.uint8]:
        """The pixels with tissue and fluid at fixed levels."""
        return grey_levels(self.pixels.reshape(-1, SIZE), self.fluid).reshape(self.pixels.shape)

    @cached_property
    def half_grey(self) -> NDArray[np.uint8]:
        """`grey`, on the grid of `inside`."""
        return halved(self.grey)

    @cached_property
    def thicknesses(self) -> NDArray[np.float64]:
        """The depth in mm that each slab stands for. A picture's is that of a usual slice."""
        return np.gradient(self.heights) if len(self.heights) > 1 else np.array([5.0])

    def neighbours(self, mm: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each slab, those about so far below and above it. At an end, both lie on its one side."""
        count = len(self.heights)
        reach = int(np.clip(round(mm / max(float(np.median(self.thicknesses)), 1)), 1, max(count // 2, 1)))
        below, above = np.arange(count) - reach, np.arange(count) + reach
        below, above = np.where(below < 0, above, below), np.where(above >= count, below, above)
        return below.clip(0, count - 1), above.clip(0, count - 1)

    def millilitres(self, shares: NDArray[Any]) -> float:
        """The volume of a mask, or of shares of pixels, on any grid over the slabs."""
        pixel_mm = MM_PER_PIXEL * SIZE / shares.shape[-1]
        return float(shares.sum(axis=(1, 2)) @ self.thicknesses * pixel_mm**2 / 1000)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A head with the atlas placed on it."""

    head: Head
    registration: Registration
    brain: Brain

    @property
    def is_placed(self) -> bool:
        """Whether the atlas fits. A picture shows too little to tell, so its nearest plane has to do."""
        return bool(self.brain.inside.any()) and (self.head.is_picture or self.registration.is_sound)


def place(head: Head) -> Anatomy:
    """Registers the atlas to a head that has some brain. `is_placed` says if that worked."""
    registration = register(head)
    voxels = registration.voxels(HALF)
    depths = load_atlas().depth.take(voxels)
    pixels = _levelled(head, voxels, depths)
    inside = np.stack(each(partial(_inside, has_skull=head.has_skull), pixels, head.brain, depths))
    # Where the ventricles are small, only the very brightest pixels are pure fluid.
    values = pixels[:, ::4, ::4][inside[:, ::2, ::2]]
    fluid = max(float(np.quantile(values, 0.996)), 1.4) if values.size else 2.0
    return Anatomy(head, registration, Brain(pixels, inside, voxels, head.heights, fluid))


def halved(stack: NDArray[Any]) -> NDArray[Any]:
    """Each slab at half its size."""
    count, size, _ = stack.shape
    return cv2.resize(stack.reshape(-1, size), (size // 2, count * size // 2)).reshape(count, size // 2, -1)


def doubled(masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Each slab's mask at twice its size, with its corners rounded."""
    count, size, _ = masks.shape
    enlarged = cv2.resize(masks.reshape(-1, size).view(np.uint8), (2 * size, 2 * count * size))
    return enlarged.view(np.bool_).reshape(count, 2 * size, -1)


def _levelled(head: Head, voxels: NDArray[np.int32], depths: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The pixels without the gain, smooth or by slab, that is left between their tissue and the atlas's."""
    sparse = head.pixels[:, ::6, ::6]
    deep = depths[:, ::3, ::3] > atlas.SURFACE + 3 * atlas.STEPS_PER_MM
    slabs, rows, columns = np.nonzero(deep & (sparse > 0.25))
    if len(slabs) < 20:
        return head.pixels
    expected = np.minimum(
        load_atlas().t2.take(voxels[slabs, 3 * rows, 3 * columns]) / atlas.TISSUE_LEVEL, 1.1
    )
    ratios = np.log(sparse[slabs, rows, columns] / np.maximum(expected, 0.7)).astype(np.float32)
    axis = np.linspace(-1.4, 1.4, SIZE, dtype=np.float32).clip(-1.1, 1.1)
    x, y = axis[6 * columns], axis[6 * rows]
    design = np.stack([x, y, x * x - 0.2, y * y - 0.3])
    counts = np.count_nonzero(depths[:, ::3, ::3] > atlas.SURFACE + 12 * atlas.STEPS_PER_MM, axis=(1, 2))
    field, gains = np.zeros(4, np.float32), np.full(len(sparse), np.quantile(ratios, 0.4), np.float64)
    for spread in _TISSUE_SPREAD * np.array([3, 2, 1.4, 1, 1], np.float32):
        errors: NDArray[Any] = ratios - field @ design - gains.astype(np.float32)[slabs]
        relative: NDArray[Any] = errors / np.where(errors > 0, spread, 1.3 * spread)
        closeness: NDArray[Any] = 1 - relative**2
        weights: NDArray[Any] = np.maximum(closeness, 0) ** 2
        totals = np.bincount(slabs, weights, len(sparse))
        gains += np.bincount(slabs, weights * errors, len(sparse)) / (totals + 10)
        stiffness = 0.03 * len(slabs)
        weighted = design * weights
        field += np.linalg.solve(
            weighted @ design.T + stiffness * np.eye(4), weighted @ errors - stiffness * field
        )
    # At the vertex there is too little tissue to go by.
    known = np.flatnonzero(counts >= min(60, int(counts.max())))
    gains = np.interp(np.arange(len(gains)), known, gains[known])
    across, down = field[0] * axis + field[2] * (axis**2 - 0.2), field[1] * axis + field[3] * (axis**2 - 0.3)
    pixels = head.pixels * np.exp(-down[:, None] - across)
    pixels *= np.exp(-gains).astype(np.float32)[:, None, None]
    return np.asarray(pixels)


def _inside(
    pixels: NDArray[np.float32], rough: NDArray[np.bool_], depths: NDArray[np.uint8], has_skull: bool
) -> NDArray[np.bool_]:
    """The depths of the envelope, grown out to the bone, which is dark."""
    depth = atlas.depth_mm(depths)
    half = cv2.resize(np.minimum(pixels, 0.9), (HALF, HALF))
    # A cyst or a collection may have pushed the bone further out than the atlas allows.
    reach = np.where(pixels[::2, ::2] > 1.6, np.float32(11), np.float32(6))
    reach[: HALF // 4] = 3  # The sinuses and the orbits are as bright.
    furthest: NDArray[np.float32] = np.maximum(reach * rough[::2, ::2], 1)
    is_near: NDArray[np.bool_] = -depth < furthest
    allowed: NDArray[Any] = ((half > _BONE) & is_near).view(np.uint8)
    allowed = cv2.morphologyEx(allowed, cv2.MORPH_OPEN, _CROSS)
    inside: NDArray[Any] = (
        (depth > (2.5 if has_skull else -7)) & (half > 0.3) | (depth > 6) & (half > 0.02)
    ).view(np.uint8)
    for _ in range(8):
        inside |= cv2.bitwise_and(cv2.dilate(inside, _CROSS), allowed)
    inside = cv2.medianBlur(inside, 5)
    contours, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.drawContours(inside.copy(), contours, -1, 1, cv2.FILLED)
    return np.asarray(inside.view(np.bool_) | (filled.view(np.bool_) & (depth > 0)))
