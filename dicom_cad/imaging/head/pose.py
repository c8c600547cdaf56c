"""Finds where the head lies in a stack: its midline and its centre."""

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.cores import each

_ANGLES = np.arange(-36.0, 37.0, 4.0)
_KEY_SLICES = 3


def upright(
    stack: NDArray[np.float32], outline: NDArray[np.bool_], heights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(slices, 2, 3) maps from pixel offsets about the head's centre, with the midline at x = 0.

    `stack` is scaled so that tissue is about 1. The midline is the axis of greatest left-right symmetry. It
    may drift from slice to slice, as it does when the head leans towards a shoulder.
    """
    areas = outline.sum(axis=(1, 2))
    if not areas.any():
        return np.stack([_turn(np.full(2, (stack.shape[-1] - 1) / 2), 0)] * len(stack))
    large = np.flatnonzero(areas >= 0.6 * areas.max())
    # The upper of the large slices hold the cerebrum; the lower ones add the face.
    key = large[np.unique((np.linspace(0.45, 0.8, _KEY_SLICES) * len(large)).astype(int))]
    centre = np.argwhere(outline[key])[:, :0:-1].mean(axis=0)
    patterns = np.stack([_pattern(stack[index], outline[index]) for index in large])

    key_patterns = patterns[np.searchsorted(large, key)]
    scores = each(lambda angle: _symmetry(key_patterns, centre, angle).max(axis=1).sum(), _ANGLES)
    angle = float(np.interp(_peak(np.array(scores)), np.arange(len(_ANGLES)), _ANGLES))

    size = stack.shape[-1]
    shifts = np.array([(_peak(row) - (size - 1)) / 2 for row in _symmetry(patterns, centre, angle)])
    maps = np.repeat(_turn(centre, angle)[None], len(stack), axis=0)
    maps[:, :, 2] += _robust_line(heights[large], shifts, heights)[:, None] * maps[:, :, 0]
    return maps


def _pattern(image: NDArray[np.float32], outline: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Edges of the skull and the fissures, with shading and the bulk of any lesion taken out."""
    clipped = np.minimum(image, 1.6) * outline
    return np.asarray(cv2.blur(clipped, (3, 3)) - cv2.blur(clipped, (11, 11)), dtype=np.float32)


def _turn(centre: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return np.array([[cos, -sin, centre[0]], [sin, cos, centre[1]]])


def _symmetry(
    patterns: NDArray[np.float32], centre: NDArray[np.float64], angle: float
) -> NDArray[np.float32]:
    """For each pattern turned by the angle, its match with its mirror image about every half column."""
    size = patterns.shape[-1]
    turn = _turn(centre, angle)
    turn[:, 2] -= turn[:, :2] @ np.full(2, (size - 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    turned = np.stack([cv2.warpAffine(pattern, turn, (size, size), flags=flags) for pattern in patterns])
    spectra = np.fft.rfft(turned[:, ::2], axis=2)
    match = np.fft.irfft((spectra * spectra).sum(axis=1), size, axis=1)
    # The convolution is circular, so only axes near the centre are meaningful.
    near = np.abs(np.arange(2 * size) - (size - 1)) <= size // 8
    return np.where(near, np.tile(match, 2), match.min()).astype(np.float32)


def _peak(values: NDArray[np.floating]) -> float:
    """The position of the maximum, refined by a parabola."""
    index = int(values.argmax())
    if not 0 < index < len(values) - 1:
        return index
    before, at, after = values[index - 1 : index + 2]
    return index + float((before - after) / (2 * min(before - 2 * at + after, -1e-12)))


def _robust_line(
    x: NDArray[np.float64], y: NDArray[np.float64], at: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The Theil-Sen line through the points."""
    run = x[:, None] - x
    slope = np.median((y[:, None] - y)[run > 0] / run[run > 0]) if len(x) > 4 and run.any() else 0.0
    return np.asarray(np.median(y - slope * x) + slope * at)
