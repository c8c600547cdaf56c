"""Separates what lies inside the skull from scalp, face and neck. Stripped brains pass through whole."""

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.cores import each

_BONE = 0.62
"""Below this share of the tissue level lie bone, air and most muscle."""
_NECK_MM = 5.5
"""The half width of the widest bridge between the brain and the scalp or the orbits that is cut."""
_SOCKET_MM = 17
_SCALP_MM = 14
_ORBIT_MM = 22
"""Under a skull, the brain's core lies deeper than the first, and reaches deeper than the second."""


def brain_mask(
    stack: NDArray[np.float32], depth: NDArray[np.uint8], mm_per_pixel: float
) -> NDArray[np.bool_]:
    """`stack` is upright and centred, with tissue at 1. Fluid and masses inside the skull are kept.

    Each slice is worn down until only thick parts remain. Those that continue the brain of the slice before,
    starting from the largest cross-section, are grown back.
    """
    size = stack.shape[-1]
    mm_per_pixel *= 2
    neck = _NECK_MM / mm_per_pixel
    # At half size, for speed. Capping first keeps a thin line of bone dark between fluid and fat.
    halves = np.stack(each(lambda image: cv2.resize(np.minimum(image, 0.9), (size // 2, size // 2)), stack))
    depths = np.ascontiguousarray(depth[:, ::2, ::2])
    solids = each(_solid, halves, depths)
    for index, image in enumerate(stack):
        for column, row in _eyeballs(image[::2, ::2], mm_per_pixel):
            for solid in solids[max(index - 1, 0) : index + 2]:
                cv2.circle(solid, (column, row), round(_SOCKET_MM / mm_per_pixel), 0, cv2.FILLED)
    cores = [cv2.distanceTransform(solid, cv2.DIST_L2, 3) > neck for solid in solids]
    if _has_skull(halves, depths):
        cores = [_deep_parts(*pair) for pair in zip(cores, depths, strict=True)]
    start = int(np.argmax([np.count_nonzero(core) for core in cores]))
    brain = np.zeros_like(cores)
    brain[start] = _grow(_central_parts(cores[start], mm_per_pixel), solids[start], neck)
    for step, stop in ((1, len(stack)), (-1, -1)):
        before = brain[start]
        for index in range(start + step, stop, step):
            if (core := cores[index] & before).any():
                before = brain[index] = _grow(core, solids[index], neck)
            elif solids[index].any():
                break
    return np.stack([cv2.resize(half.view(np.uint8), (size, size)) for half in brain]).view(np.bool_)


def _solid(image: NDArray[np.float32], depth: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """What is brighter than bone, with deep specks such as vessels and noise filled in."""
    dark = (image < _BONE).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dark, connectivity=8)
    extent = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    is_solid = extent < len(image) / 20
    is_solid[0] = True
    return np.asarray(is_solid.take(np.asarray(labels, np.int32)) & ((depth > _ORBIT_MM) | (dark == 0))).view(
        np.uint8
    )


def _eyeballs(image: NDArray[np.float32], mm: float) -> list[tuple[int, int]]:
    """A matched pair of bright balls at the front, or none. One alone may be a cyst."""
    middle = len(image) // 2
    bright = (image[: middle - round(38 / mm)] > 1.5).view(np.uint8)
    thick = cv2.morphologyEx(bright, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
    if not thick.any():
        return []
    _, _, stats, centres = cv2.connectedComponentsWithStats(thick)
    sizes, x, y = stats[:, 2:4] * mm, (centres[:, 0] - middle) * mm, (centres[:, 1] - middle) * mm
    is_eye = (sizes.min(axis=1) > 13) & (sizes.max(axis=1) < 33) & (np.abs(np.abs(x) - 32) < 10) & (y < -55)
    if is_eye.sum() != 2 or abs(x[is_eye].sum()) > 10 or np.ptp(y[is_eye]) > 8:
        return []
    return [(round(column), round(row)) for column, row in centres[is_eye]]


def _has_skull(stack: NDArray[np.floating], depths: NDArray[np.uint8]) -> bool:
    """Whether much of what lies just under the surface of the largest slice is as dark as bone."""
    index = np.argmax([np.count_nonzero(depth) for depth in depths])
    under = stack[index][(depths[index] > 5) & (depths[index] < _SCALP_MM)]
    return bool(np.count_nonzero((under > 0.01) & (under < _BONE)) > 0.2 * under.size)


def _deep_parts(core: NDArray[np.bool_], depth: NDArray[np.uint8]) -> NDArray[np.bool_]:
    count, labels = cv2.connectedComponents((core & (depth > _SCALP_MM)).view(np.uint8))
    keep = np.bincount(np.asarray(labels, np.int32)[depth > _ORBIT_MM], minlength=count) > 0
    keep[0] = False
    return np.asarray(keep.take(labels.astype(np.intp)))


def _central_parts(core: NDArray[np.bool_], mm: float) -> NDArray[np.bool_]:
    """The largest part, and those of some size that are neither in the face nor at the scalp."""
    count, labels, stats, centres = cv2.connectedComponentsWithStats(core.view(np.uint8))
    if count == 1:
        return core
    areas = stats[:, cv2.CC_STAT_AREA] * mm * mm
    areas[0] = 0
    x, y = ((centres - len(core) / 2) * mm).T
    keep = (areas > 60) & (np.abs(x) < 52) & (y > -38) & (y < 70) | (areas > 0.4 * areas.max())
    return np.asarray(keep.take(labels))


def _grow(core: NDArray[np.bool_], solid: NDArray[np.uint8], neck: float) -> NDArray[np.bool_]:
    near = cv2.distanceTransform((~core).view(np.uint8), cv2.DIST_L2, 3) <= neck + 0.8
    grown = cv2.morphologyEx(near & solid, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(cv2.drawContours(grown, contours, -1, 1, cv2.FILLED)).view(np.bool_)
