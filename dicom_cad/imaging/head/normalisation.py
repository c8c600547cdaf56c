"""Takes the scanner out of a volume: one grid, one pose, one intensity scale."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.cores import each, meanwhile
from dicom_cad.imaging.head.brain_mask import brain_mask
from dicom_cad.imaging.head.pose import upright
from dicom_cad.imaging.head.shading import flatten
from dicom_cad.imaging.head.slices import SIZE, Affine, Resampler, compose, warp
from dicom_cad.imaging.head.survey import Survey, sparse
from dicom_cad.imaging.volume import Volume

MM_PER_PIXEL = 0.875
_SLAB_MM = 4.2
"""Thin slices are averaged into slabs of about this thickness."""
_WIDEST_FRAME_MM = 260
_HEAD_WIDTH_MM = 150
_UNDER_SKULL_MM = 16


@dataclass(frozen=True, eq=False)
class Head:
    """Upright, centred slices of 256 by 256, with the midline between the two middle columns."""

    pixels: NDArray[np.float32]
    """(slabs, 256, 256). Air is 0 and brain tissue is about 1 everywhere."""
    brain: NDArray[np.bool_]
    """What lies inside the skull. Empty if no head was found."""
    depth: NDArray[np.uint8]
    """How far each pixel lies inside the head's outline in its slice, in mm."""
    slabs: tuple[range, ...]
    """The source slices that each slab averages."""
    heights: NDArray[np.float64]
    """Of each slab above the first slice, in mm."""
    to_source: NDArray[np.float64]
    """(slabs, 2, 3): affine maps from (column, row) here to (column, row) in the source."""
    source_shape: tuple[int, ...]
    """Rows and columns."""
    is_picture: bool
    air_share: float
    """The share of the field of view that is outside the head, in its largest slice."""
    damaged_slices: tuple[int, ...]
    """The source slices that are blank, or unlike both their neighbours. Beyond the brain that is natural."""
    mm_per_pixel: float = MM_PER_PIXEL

    @cached_property
    def areas_cm2(self) -> NDArray[np.float64]:
        """Of the brain in each slab."""
        return np.asarray(np.array([np.count_nonzero(mask) for mask in self.brain]) * MM_PER_PIXEL**2 / 100)

    @cached_property
    def has_skull(self) -> bool:
        """False for a brain that has been stripped."""
        outline, brain = self.depth[:, ::4, ::4] > 2, self.brain[:, ::4, ::4]
        return bool(np.count_nonzero(outline) > 1.15 * np.count_nonzero(brain))

    @property
    def slice_indices(self) -> NDArray[np.intp]:
        """The middle source slice of each slab."""
        return np.array([slab[len(slab) // 2] for slab in self.slabs])

    @property
    def slab_indices(self) -> NDArray[np.intp]:
        """The slab of each source slice."""
        return np.repeat(np.arange(len(self.slabs)), [len(slab) for slab in self.slabs])

    @property
    def is_damaged(self) -> NDArray[np.bool_]:
        """For each slab, whether a slice of it is."""
        return np.isin(np.arange(len(self.slabs)), self.slab_indices[list(self.damaged_slices)])

    def take(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A mask of the source volume, on this grid."""
        shares = _average(mask.astype(np.float32), self.slabs)
        return np.stack([warp(*pair, SIZE) >= 0.5 for pair in zip(shares, self.to_source, strict=True)])


def normalise(volume: Volume) -> Head:
    slice_heights = volume.heights
    slabs = _slabs(slice_heights)
    heights = np.array([slice_heights[slab].mean() for slab in slabs])
    stack, damaged = _average(volume.pixels, slabs), meanwhile(lambda: _damaged_slices(volume.pixels))
    survey = Survey.of(stack, volume)
    poses = upright(survey.pixels, survey.outline, heights)
    survey_mm = _picture_scale(survey.outline[0], poses[0]) if volume.is_picture else survey.mm_per_pixel
    zoom = MM_PER_PIXEL / survey_mm
    centred = np.column_stack([np.eye(2) * zoom, np.full(2, -zoom * (SIZE - 1) / 2)])
    to_survey = [compose(pose, centred) for pose in poses]
    to_source = np.stack([compose(survey.to_source, affine) for affine in to_survey])

    resampler = Resampler(stack.shape[1:], to_source[0], survey.air)
    depth, pixels = (np.empty((len(slabs), SIZE, SIZE), kind) for kind in (np.uint8, np.float32))

    def fill(index: int) -> None:
        depth[index] = warp(_depth(survey.outline[index], survey_mm), to_survey[index], SIZE)
        # The survey is sharp enough for the air, which is half the slice. The head comes from the source.
        pixels[index] = warp(survey.pixels[index], to_survey[index], SIZE)
        left, top, width, length = cv2.boundingRect(depth[index])
        if width:
            box = resampler(stack[index], to_source[index], (width, length), (left, top))
            pixels[index, top : top + length, left : left + width] = (box - survey.air) / survey.levels[index]

    each(fill, range(len(slabs)))
    flatten(pixels, depth > _UNDER_SKULL_MM, heights)
    brain = brain_mask(pixels, depth, MM_PER_PIXEL)
    flatten(pixels, brain, heights)
    return Head(
        pixels=pixels,
        brain=brain,
        depth=depth,
        slabs=slabs,
        heights=heights,
        to_source=to_source,
        source_shape=stack.shape[1:],
        is_picture=volume.is_picture,
        air_share=survey.air_share,
        damaged_slices=damaged(),
    )


def _damaged_slices(stack: NDArray[np.float32]) -> tuple[int, ...]:
    samples = sparse(stack).reshape(len(stack), -1).astype(np.float64)
    low, high = np.quantile(samples, [0.02, 0.98], axis=1)
    samples -= samples.mean(axis=1, keepdims=True)
    samples /= np.linalg.norm(samples, axis=1, keepdims=True) + 1e-30
    likeness = np.pad(np.sum(samples[1:] * samples[:-1], axis=1), 1)
    is_blank = high - low <= 0.05 * np.median(high - low)
    return tuple(np.flatnonzero(is_blank | (np.maximum(likeness[1:], likeness[:-1]) < 0.5)).tolist())


def _slabs(heights: NDArray[np.float64]) -> tuple[range, ...]:
    step = float(np.median(np.diff(heights))) if len(heights) > 1 else _SLAB_MM
    count = max(round(_SLAB_MM / max(step, 0.1)), 1)
    return tuple(range(*ends) for ends in pairwise([*range(0, len(heights), count), len(heights)]))


def _average(stack: NDArray[np.float32], slabs: tuple[range, ...]) -> NDArray[np.float32]:
    if len(slabs) == len(stack):
        return stack
    return np.stack([stack[slab.start : slab.stop].mean(axis=0) for slab in slabs])


def _picture_scale(outline: NDArray[np.bool_], pose: Affine) -> float:
    """The survey's pixel size in mm, which a picture does not state.

    The head's width gives it. Towards the vertex, where the head narrows, the width of the frame limits it.
    """
    width = np.ptp(np.argwhere(outline)[:, ::-1] @ pose[:, 0]) + 1 if outline.any() else len(outline)
    return float(
        np.clip(_WIDEST_FRAME_MM / len(outline), 0.7 * _HEAD_WIDTH_MM / width, _HEAD_WIDTH_MM / width)
    )


def _depth(outline: NDArray[np.bool_], mm_per_pixel: float) -> NDArray[Any]:
    distances = cv2.distanceTransform(outline.view(np.uint8), cv2.DIST_L2, 3)
    return cv2.convertScaleAbs(np.minimum(distances, len(outline)), alpha=mm_per_pixel)
