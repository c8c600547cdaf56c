"""Describes the lesion that the regional model found, and the brain around it.

Slices are 256 by 256 and upright, with the midline in the middle. Left and right are described alike.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.features import windows
from dicom_cad.features.entropy import tsallis
from dicom_cad.features.wavelets import haar_packets
from dicom_cad.features.zernike import zernike_magnitudes

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

PARTS = {
    "size": 10,
    "place": 8,
    "shape": 15,
    "intensity": 15,
    "texture": 40,
    "windows of the lesion": windows.FEATURE_COUNT,
    "windows of the brain": 2 * windows.FEATURE_COUNT,
    "anatomy": 72,
    "asymmetry": 72,
    "fluid": 32,
}
"""How many numbers each has, in order."""

_MIDLINE = 127.5
_HEAD = np.s_[16:240, 32:224]
_FLUID_LEVEL = 170


def key_slab(maps: Floats) -> int:
    """The slab with the most certain lesion."""
    return int(np.einsum("ijk,ijk,ijk->i", *[maps[:, ::4, ::4]] * 3).argmax())


def describe_lesion(pixels: Floats, brain: Mask, heat: Floats) -> Floats:
    """Where nothing is found, the most suspect spot is described, and its place and shape are damped."""
    if not 200 < brain.sum() < 0.9 * brain.size:  # no head was found
        brain = np.pad(np.ones((128, 128), np.bool_), 64)
    fluid = windows.fluid_level(pixels, brain)
    grey = windows.grey_levels(pixels, fluid)
    lesion, peak = _outline(heat, brain), heat.max()
    depth = _distance_inside(lesion) - _distance_inside(~lesion)
    core = depth >= 0.4 * depth.max()
    zones = core, lesion & (depth <= max(0.4 * depth.max(), 1)), (depth < 0) & (depth > -12)
    parts = [
        _size(heat, lesion),
        _place(lesion, brain) * peak,
        _shape(lesion, grey) * peak,
        *(np.percentile(grey[zone] if zone.any() else grey, [5, 25, 50, 75, 95]) for zone in zones),
        _entropies(grey, lesion),
        _detail(grey, core, np.abs(depth) < 5),
        *_pooled_windows(pixels, brain, fluid, heat),
        *_folded(_shrunk(grey[_HEAD], 12)),
        _fluid(grey, brain),
    ]
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)


def _outline(heat: Floats, brain: Mask) -> Mask:
    """The strongest connected region above half the peak."""
    if heat.max() < 1e-6:
        return brain
    _, labels = cv2.connectedComponents((heat >= heat.max() / 2).view(np.uint8))
    return np.asarray(
        labels == 1 + np.bincount(np.asarray(labels, np.int32).ravel(), (heat**2).ravel())[1:].argmax()
    )


def _size(heat: Floats, lesion: Mask) -> NDArray[Any]:
    peak, total = min(float(heat.max()), 1), float(heat.sum())
    areas = [int(np.count_nonzero(heat > level)) for level in (0.1, 0.25, 0.5, 0.75, 0.9)]
    logs = np.log([(peak + 0.01) / (1.01 - peak), total + 10])
    return np.array([peak, *logs, *np.sqrt([*areas, total, lesion.sum() * peak**2])])


def _place(lesion: Mask, brain: Mask) -> NDArray[Any]:
    """Distances from the midline, centre, back and skull, less their usual values. Then two shares."""
    rows, columns = np.nonzero(lesion)
    hull = np.zeros(brain.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(brain.view(np.uint8))), 1)
    depth = _distance_inside(hull > 0)[lesion]
    from_back = np.flatnonzero(brain.any(axis=1))[-1] - rows.mean()
    on_left = np.mean(columns > _MIDLINE)
    position = abs(columns.mean() - _MIDLINE), rows.mean() - _MIDLINE, from_back - 100
    depths = depth.mean() - 20, depth.min(), depth.max() - 40
    return np.array([*position, *depths, np.mean(depth < 8), min(on_left, 1 - on_left)])


def _shape(lesion: Mask, grey: NDArray[np.uint8]) -> Floats:
    """The heat map is a smooth blob, so its darkest third is cut away to leave the lesion's own edge."""
    smooth = _blurred(grey, 1)
    bright = lesion & (smooth >= np.percentile(smooth[lesion], 35))
    centre = np.argwhere(lesion).mean(axis=0)[::-1]
    step = max(2.6 * np.sqrt(lesion.sum() / np.pi), 24) / 64
    to_slice = np.column_stack([step * np.eye(2), centre - 31.5 * step])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return zernike_magnitudes(cv2.warpAffine(bright.astype(np.float32), to_slice, (64, 64), flags=flags), 6)[
        1:
    ]


def _entropies(grey: NDArray[np.uint8], lesion: Mask) -> NDArray[Any]:
    """The Tsallis entropy of each of the 16 wavelet packets, within the lesion."""
    shares = _shrunk(lesion, 64)
    sums = haar_packets(grey)[:, shares > 0.3 * shares.max()]
    levels = np.vstack([sums[:1] // 128, (np.abs(sums[1:]) + 16) // 32])
    return tsallis([np.bincount(band, minlength=72) for band in levels], windows.Q)


def _detail(grey: NDArray[np.uint8], core: Mask, edge: Mask) -> NDArray[Any]:
    """At four scales, the bright spots, dark spots and gradients of the lesion's core and of its edge."""
    image, means = _blurred(grey, 1), []
    for _ in range(4):
        smoother = _blurred(image, 3**0.5)  # a sigma of 2 in all, which is 1 again once halved
        spots = image - smoother
        slope = np.hypot(cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)) / 8
        for zone in (core, edge):
            shares = _shrunk(zone, len(image))
            within = shares > 0
            maps = np.stack([spots[within].clip(0), (-spots[within]).clip(0), slope[within]])
            means.append(maps @ shares[within] / max(shares.sum(), 1e-6))
        image = _shrunk(smoother, len(image) // 2)
    return np.asarray(np.log1p(means))


def _pooled_windows(pixels: Floats, brain: Mask, fluid: float, heat: Floats) -> list[NDArray[Any]]:
    """The regional model's own features: their mean under the heat map, then mean and spread overall."""
    cells, features = windows.describe(windows.grey_levels(pixels, fluid), brain)
    if not len(features):
        return [np.zeros(3 * windows.FEATURE_COUNT)]
    weights = _shrunk(heat, windows.GRID)[cells] ** 3 + 1e-12
    return [np.average(features, 0, weights), features.mean(axis=0), features.std(axis=0)]


def _fluid(grey: NDArray[np.uint8], brain: Mask) -> NDArray[Any]:
    """Where the ventricles and cysts lie. Opening removes the sulci."""
    pools = brain & (cv2.morphologyEx(grey, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > _FLUID_LEVEL)
    left, top, width, height = cv2.boundingRect(brain.view(np.uint8))
    margin = min(left, len(brain) - left - width)
    return np.sqrt(_folded(_shrunk(pools[top : top + height, margin : len(brain) - margin], 8))[0])


def _folded(image: Floats) -> tuple[Floats, Floats]:
    """The sum of the two sides, and how they differ."""
    half = image.shape[1] // 2
    left, right = image[:, :half], image[:, : half - 1 : -1]
    return left + right, np.abs(left - right)


def _shrunk(image: NDArray[Any], side: int) -> Floats:
    return np.asarray(cv2.resize(image.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA))


def _blurred(image: NDArray[Any], sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma))


def _distance_inside(mask: Mask) -> Floats:
    return np.asarray(np.minimum(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3), len(mask)))
