"""Checks the pixels, whatever the header says: is this a head, and can it be judged as a T2 image?"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.head.normalisation import MM_PER_PIXEL, Head
from dicom_cad.imaging.head.slices import SIZE

_KEY_SLICES = 3
_SOLID = 0.87
"""The cerebrum fills at least this share of its convex hull."""


@dataclass(frozen=True)
class Inspection:
    """Why the images cannot be judged, as a sentence, or None."""

    not_a_head: str | None = None
    unreadable: str | None = None
    is_blurred: bool = False
    """The cause is motion, so a repeat may do."""


@dataclass(frozen=True)
class Measures:
    """Of what the brain mask holds in a large slice. Intensities are relative to its tissue."""

    area_cm2: float
    solidity: float
    """The share of its convex hull that it fills."""
    head_width_mm: float
    head_length_mm: float
    brightest: float
    darkest: float
    texture: float
    noise: float
    ghosts: float
    """The signal in the air beside and behind the head."""


def inspect(head: Head) -> Inspection:
    if not head.depth.any():
        return Inspection(unreadable="The images are blank.")
    # One slice of garbage can be so bright that the others pass for air.
    damaged = head.is_damaged
    if not damaged.all() and 2 * np.count_nonzero(head.depth[damaged]) > np.count_nonzero(head.depth):
        return Inspection(unreadable="A damaged slice keeps the images from being judged.")
    measures = measure(head)
    if measures is None:
        return Inspection(not_a_head="The images show nothing of the size of a brain.")
    # Noise fills the field of view as a trunk does, so it is told first.
    if measures.noise > 0.16 or (
        head.air_share < 0.02 and measures.area_cm2 > 300 and measures.texture > 0.1
    ):
        return Inspection(unreadable="The images are too noisy to judge.")
    if reason := _not_a_head(head, measures):
        return Inspection(not_a_head=reason)
    # Strong ghosts join the head's outline and swell it.
    widest = 195 if head.is_picture else np.clip(1.05 * measures.head_length_mm, 175, 195)
    if measures.ghosts > 0.22 or (measures.head_width_mm > widest and measures.solidity >= _SOLID):
        return Inspection(
            unreadable="The images have heavy ghosting or noise, as from motion.", is_blurred=True
        )
    if _lacks_bright_fluid(head, measures):
        return Inspection(
            unreadable="Fluid is not bright: the images look like FLAIR or T1 and not T2, or are saturated."
        )
    return Inspection()


def _not_a_head(head: Head, measures: Measures) -> str | None:
    if measures.texture < 0.013:
        return "The images show a uniform object, such as a phantom, and not a head."
    too_wide = head.air_share < 0.1 or measures.head_width_mm > 190
    too_small = measures.area_cm2 < (60 if np.ptp(head.heights) > 50 else 15)
    misshapen = not 0.7 < measures.head_length_mm / measures.head_width_mm < 2
    ragged = measures.solidity < _SOLID or measures.darkest < 0.4
    if (too_wide and ragged) or too_small or misshapen or measures.area_cm2 > 300:
        return "The images do not have the shape of a head."
    return None


def _lacks_bright_fluid(head: Head, measures: Measures) -> bool:
    """On T2 the brightest parts stand further from tissue than the darkest. A slice may hold less fluid."""
    return (
        measures.brightest < (1.55 if len(head.pixels) > 1 else 1.38)
        and measures.brightest * measures.darkest < 1.03
    )


def measure(head: Head) -> Measures | None:
    """Medians over a few of the largest slices. None if they hold next to no brain."""
    areas = head.areas_cm2
    # One damaged slice can fill the frame, and must not speak for the whole stack.
    largest = np.sort(areas)[-2] if np.count_nonzero(areas) > _KEY_SLICES else areas.max()
    large = np.flatnonzero(areas >= 0.8 * largest)
    key = large[np.unique((np.linspace(0.3, 0.9, _KEY_SLICES) * len(large)).astype(int))]
    rows = [row for i in key if (row := _measure_slice(head.pixels[i], head.brain[i], head.depth[i]))]
    return Measures(*np.median(rows, axis=0).tolist()) if rows else None


def _measure_slice(
    pixels: NDArray[np.float32], brain: NDArray[np.bool_], depth: NDArray[np.uint8]
) -> list[float]:
    mask = brain.view(np.uint8)
    inner = cv2.erode(mask, np.ones((7, 7), np.uint8)).view(np.bool_) & (depth > 14)
    if np.count_nonzero(inner) < 200:
        return []
    smooth: NDArray[Any] = cv2.GaussianBlur(pixels, (0, 0), 1)
    sample: NDArray[np.float32] = smooth[inner][::3]
    levels: NDArray[Any] = np.quantile(sample, [0.03, 0.5, 0.97])
    darkest, tissue, brightest = np.maximum(levels, 1e-3)
    texture, noise = _spread(smooth - cv2.blur(pixels, (13, 13)), inner), _spread(pixels - smooth, inner)
    _, _, head_width, head_length = cv2.boundingRect(depth)
    area = np.count_nonzero(mask)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [
        area * MM_PER_PIXEL**2 / 100,
        area / cv2.contourArea(cv2.convexHull(np.concatenate(contours))),
        head_width * MM_PER_PIXEL,
        head_length * MM_PER_PIXEL,
        brightest / tissue,
        darkest / tissue,
        texture,
        1.48 * noise,
        _ghosts(smooth, mask),
    ]


def _spread(differences: NDArray[Any], inner: NDArray[Any]) -> float:
    sample: NDArray[np.float32] = differences[inner][::3]
    return float(np.median(np.abs(sample)))


def _ghosts(smooth: NDArray[Any], brain: NDArray[np.uint8]) -> float:
    """Motion repeats the head along one axis. The front is left out, since the face is there."""
    left, top, width, length = cv2.boundingRect(brain)
    margin = round(24 / MM_PER_PIXEL)
    side = max(min(left, SIZE - left - width, SIZE // 4) - margin, 0)
    beside = np.hstack([smooth[top : top + length, :side], smooth[top : top + length, SIZE - side :]])
    behind = smooth[top + length + margin :, left : left + width]
    # Exact zeros lie outside the source image.
    strips = [strip[strip != 0] for strip in (beside, behind)]
    return max((float(np.quantile(strip, 0.6)) for strip in strips if strip.size > 1000), default=0.0)
