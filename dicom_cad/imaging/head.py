"""Takes the scanner out of a volume: one grid, one pose, one intensity scale."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging import pose
from dicom_cad.imaging.brain_mask import brain_mask
from dicom_cad.imaging.shading import slice_gains, tissue_level
from dicom_cad.imaging.slices import SIZE, Affine, compose, field_of_view, resample
from dicom_cad.imaging.volume import Volume

MM_PER_PIXEL = 0.875
_SLAB_MM = 4.2
"""Thin slices are averaged into slabs of about this thickness."""
_SURVEY_SIZE = 96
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
    blank_slices: tuple[int, ...] = ()
    """The source slices of one value throughout."""
    mm_per_pixel: float = MM_PER_PIXEL

    @cached_property
    def areas_cm2(self) -> NDArray[np.float64]:
        """Of the brain in each slab."""
        return np.array([np.count_nonzero(mask) for mask in self.brain]) * MM_PER_PIXEL**2 / 100

    @property
    def slice_indices(self) -> NDArray[np.intp]:
        """The middle source slice of each slab."""
        return np.array([slab[len(slab) // 2] for slab in self.slabs])

    @property
    def slab_indices(self) -> NDArray[np.intp]:
        """The slab of each source slice."""
        return np.repeat(np.arange(len(self.slabs)), [len(slab) for slab in self.slabs])

    def take(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A mask of the source volume, on this grid."""
        shares = _average(mask.astype(np.float32), self.slabs)
        return np.stack([warp(*pair, SIZE) >= 0.5 for pair in zip(shares, self.to_source, strict=True)])


def normalise(volume: Volume) -> Head:
    heights = volume.heights
    slabs = _slabs(heights)
    heights = np.array([heights[slab].mean() for slab in slabs])
    stack = _average(volume.pixels, slabs)
    step = max(stack.shape[1:]) // 48 + 1
    air = float(np.quantile(stack[:, ::step, ::step], 0.05))

    to_source, mm_per_pixel = field_of_view(volume, _SURVEY_SIZE)
    survey = np.stack([_survey(image, to_source, air) for image in stack])
    level = _rough_tissue_level(survey)
    outline = pose.outlines(survey, 0.35 * level)
    if not outline.any():
        blank = np.zeros((len(slabs), SIZE, SIZE), np.float32)
        maps = np.stack([field_of_view(volume, SIZE)[0]] * len(slabs))
        return Head(
            blank,
            blank > 0,
            blank.astype(np.uint8),
            slabs,
            heights,
            maps,
            stack.shape[1:],
            volume.is_picture,
            1.0,
        )

    levels = level * slice_gains(survey, outline)
    poses = pose.upright(survey / levels, outline, heights)
    if volume.is_picture:
        mm_per_pixel = _picture_scale(outline[0], poses[0])
    zoom = MM_PER_PIXEL / mm_per_pixel
    centred = np.column_stack([np.eye(2) * zoom, np.full(2, -zoom * (SIZE - 1) / 2)])
    to_survey = [compose(turn, centred) for turn in poses]
    maps = np.stack([compose(to_source, turn) for turn in to_survey])
    pixels = resample(stack, maps, SIZE, air)
    pixels /= levels

    depth = _depths(outline, to_survey, mm_per_pixel)
    pixels /= tissue_level(pixels, (depth > _UNDER_SKULL_MM) & (pixels > 0.4), heights)
    brain = brain_mask(pixels, MM_PER_PIXEL)
    pixels /= tissue_level(pixels, brain, heights)
    field = _SURVEY_SIZE**2 * min(extent := np.multiply(stack.shape[1:], volume.pixel_spacing)) / max(extent)
    air_share = 1 - float(outline.sum(axis=(1, 2)).max() / field)
    blank_slices = tuple(np.flatnonzero(np.ptp(volume.pixels[:, ::step, ::step], axis=(1, 2)) == 0).tolist())
    return Head(
        pixels,
        brain,
        depth,
        slabs,
        heights,
        maps,
        stack.shape[1:],
        volume.is_picture,
        air_share,
        blank_slices,
    )


def warp(image: NDArray[np.generic], to_image: Affine, size: int, outside: float = 0) -> NDArray[np.float32]:
    """For masks and maps, which need no care about aliasing."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, to_image, (size, size), flags=flags, borderValue=outside))


def _slabs(heights: NDArray[np.float64]) -> tuple[range, ...]:
    step = float(np.median(np.diff(heights))) if len(heights) > 1 else _SLAB_MM
    count = max(round(_SLAB_MM / max(step, 0.1)), 1)
    return tuple(range(*ends) for ends in pairwise([*range(0, len(heights), count), len(heights)]))


def _average(stack: NDArray[np.float32], slabs: tuple[range, ...]) -> NDArray[np.float32]:
    if len(slabs) == len(stack):
        return stack
    return np.stack([stack[slab.start : slab.stop].mean(axis=0) for slab in slabs])


def _survey(image: NDArray[np.float32], to_source: Affine, air: float) -> NDArray[np.float32]:
    """A small copy of the whole field of view, averaged from four samples a pixel."""
    doubled = compose(to_source, np.array([[0.5, 0, -0.25], [0, 0.5, -0.25]]))
    fine = warp(image, doubled, 2 * _SURVEY_SIZE, air)
    return np.asarray(cv2.resize(fine, (_SURVEY_SIZE, _SURVEY_SIZE)) - air, dtype=np.float32)


def _rough_tissue_level(survey: NDArray[np.float32]) -> float:
    """The median of what stands out from the air, in the middle of the fullest slices."""
    margin = _SURVEY_SIZE // 4
    middle = survey[:, margin:-margin, margin:-margin]
    fullness = middle.mean(axis=(1, 2))
    middle = middle[fullness >= 0.7 * fullness.max()]
    bright = middle[middle > 0.5 * middle.mean()] if middle.size else middle
    return float(np.median(bright)) if bright.size else np.inf


def _picture_scale(outline: NDArray[np.bool_], turn: Affine) -> float:
    """A picture does not say its size. The head's width does, short of the vertex, where the frame is a guide."""
    width = np.ptp(np.argwhere(outline)[:, ::-1] @ turn[:, 0]) + 1
    return float(np.clip(260 / _SURVEY_SIZE, 0.7 * _HEAD_WIDTH_MM / width, _HEAD_WIDTH_MM / width))


def _depths(outline: NDArray[np.bool_], to_survey: list[Affine], mm_per_pixel: float) -> NDArray[np.uint8]:
    depths = np.empty((len(outline), SIZE, SIZE), np.uint8)
    for inside, to_slice, target in zip(outline, to_survey, depths, strict=True):
        depth = cv2.convertScaleAbs(
            cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3), alpha=mm_per_pixel
        )
        target[:] = warp(depth, to_slice, SIZE)
    return depths
