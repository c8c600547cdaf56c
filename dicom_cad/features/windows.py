"""Describes each window of a normalised slice by its texture, its brightness, its mirror image and its place.

A slice is 256 by 256 with the midline in the middle and tissue at 1. Windows are centred on a 32 by 32 grid.
The features of a window do not change when the slice is mirrored, so neither side is favoured.
"""

from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.features.entropy import tsallis_terms
from dicom_cad.features.wavelets import haar_packets

GRID = 32
FEATURE_COUNT = 126
Q = 0.8

Grey = NDArray[np.uint8]
Floats = NDArray[np.float32]

TISSUE, FLUID = 80, 230
"""The grey levels that these two are given."""
_LEVEL_EDGES = np.array([55, 74, 88, 105, 130, 165, 205])
_DETAIL_EDGES = np.array([-16, -6, -2, 2, 6, 16])
_MAX_SUM = 4096
# A histogram of eight bins is the eight bytes of one integer, so that adding integers adds histograms.
_LEVEL_BINS, _DETAIL_BINS = (
    256 ** np.digitize(np.arange(-_MAX_SUM, _MAX_SUM), 16 * edges + np.sign(edges) / 2).astype(np.uint64)
    for edges in (_LEVEL_EDGES, _DETAIL_EDGES)
)
_TSALLIS_TERMS = tsallis_terms(36, Q).astype(np.float32)
_COARSE_BANDS = [0, 1, 2, 3, 4, 8]

_SMALL_DISC, _DISC = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)) for size in (3, 5))
_SQUARE = np.ones((5, 5), np.uint8)
_IS_DARK, _IS_BETWEEN, _IS_BRIGHT = (
    np.interp(np.arange(256), levels, shares).astype(np.uint8)
    for levels, shares in (
        ([68, 86], [255, 0]),
        ([88, 112, 175, 215], [0, 255, 255, 0]),
        ([165, 215], [0, 255]),
    )
)
_MEAN, _DARK, _BRIGHT, _MIRRORED = 1, 7, 8, slice(8)
"""Places among the pooled maps."""


def _gaussian_pool(sigma: float) -> Floats:
    """Smooths 64 values and halves them to the grid, as a matrix."""
    offsets = np.arange(GRID)[:, None] * 2 + 0.5 - np.arange(2 * GRID)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) < 4 * sigma)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)


POOLS = [_gaussian_pool(sigma) for sigma in (0.8, 1.8, 4.5)]


def fluid_level(pixels: Floats, brain: NDArray[np.bool_]) -> float:
    """How much brighter than tissue the fluid is, in a slice or a stack."""
    values = pixels[..., ::4, ::4][brain[..., ::4, ::4]]
    return max(float(np.quantile(values, 0.99)), 1.4) if values.size else 2.0


def grey_levels(pixels: Floats, fluid: float) -> Grey:
    """Puts air, tissue and fluid at fixed levels, along a smooth curve that evens out T2 weighting."""
    linear = cv2.addWeighted(pixels, 255 / fluid, pixels, 0, 0, dtype=cv2.CV_8U)
    return np.asarray(cv2.LUT(linear, _grey_curve(fluid)))


@lru_cache(maxsize=1)
def _grey_curve(fluid: float) -> Grey:
    ratio = np.arange(256) / 255 * fluid
    slope = (FLUID - TISSUE) / (fluid - 1) ** 0.7 / 1.6**0.3
    bend = (FLUID - TISSUE - slope * (fluid - 1)) * ((ratio - 1) / (fluid - 1)) ** 2
    curve = np.where(ratio < 1, TISSUE * ratio ** (slope / TISSUE), TISSUE + slope * (ratio - 1) + bend)
    return np.asarray(np.clip(curve, 0, 255), dtype=np.uint8)


def shares_on_grid(mask: NDArray[np.bool_]) -> Floats:
    """The share of each grid cell that a slice's mask covers."""
    cells = cv2.resize(mask.view(np.uint8) * np.uint8(255), (GRID, GRID), interpolation=cv2.INTER_AREA)
    return np.asarray(cells / np.float32(255))


def describe(grey: Grey, brain: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Floats]:
    """Which grid cells lie on the brain of a slice in `grey_levels`, and a row of features for each.

    Nothing outside the brain is seen, so a skull or its absence gives nothing away.
    """
    inside = _halved(_halved(brain.view(np.uint8) * np.uint8(255)))
    cells = _halved(inside) >= 102
    rows, columns = np.nonzero(cells)
    if not len(rows):
        return cells, np.empty((0, FEATURE_COUNT), np.float32)
    here, mirror = rows * GRID + columns, rows * GRID + GRID - 1 - columns
    grey = np.asarray(cv2.copyTo(grey, brain.view(np.uint8), np.full(brain.shape, TISSUE, np.uint8)))

    # The brain fills under half of a slice, so the costly steps see only its box, centred on the midline.
    top, bottom, side = _box(inside)
    grey = grey[8 * top : 8 * bottom, 8 * side : 8 * (GRID - side)]
    down, across = slice(2 * top, 2 * bottom), slice(2 * side, 2 * (GRID - side))

    histograms, in_box = _packet_histograms(grey), (rows - top) * (GRID - 2 * side) - side
    entropies = _entropies(histograms, in_box + columns)
    mirrored = _entropies(histograms[_COARSE_BANDS], in_box + GRID - 1 - columns)
    features: list[NDArray[Any]] = [entropies, entropies[_COARSE_BANDS] - mirrored]

    maps = np.stack([inside[down, across], *map(_halved, _contrast_maps(_halved(grey)))], dtype=np.float32)
    maps[0] /= 255
    maps[1:] *= maps[0]
    fine, medium, wide = (_pooled(maps, pool[:, down], pool[:, across]) for pool in POOLS)
    features.append(fine.take(here, axis=1))
    for pooled in (medium, wide):
        own = pooled.take(here, axis=1)
        features += [own, own[_MIRRORED] - pooled[_MIRRORED].take(mirror, axis=1)]
    surroundings = (
        (fine[_MEAN], 1),
        (medium[_MEAN], 3),
        (wide[_MEAN], 6),
        (medium[_DARK], 2),
        (medium[_BRIGHT], 2),
    )
    features += [values.take(_ring(reach).take(here, axis=1)) for values, reach in surroundings]
    features.append(_place(inside, rows, columns))
    return cells, np.concatenate(features, dtype=np.float32).T


def _box(inside: Grey) -> tuple[int, int, int]:
    """In grid cells: the first row, the row past the last, and the margin at each side.

    It reaches a cell past the brain, which is as far as any window or filter looks.
    """
    left, top, width, height = cv2.boundingRect(inside)
    side = min(left, 2 * GRID - left - width)
    return max(top // 2 - 1, 0), min((top + height + 3) // 2, GRID), max(side // 2 - 1, 0)


def _halved(image: NDArray[Any]) -> Grey:
    return np.asarray(cv2.resize(image, (image.shape[1] // 2, len(image) // 2)))


def _packet_histograms(grey: NDArray[Any]) -> NDArray[np.uint64]:
    """(16 sub-bands, grid cells): the histogram of the 6 by 6 coefficients in each window of 24 pixels."""
    bands = haar_packets(grey) + _MAX_SUM
    counts = _DETAIL_BINS.take(bands)
    counts[0] = _LEVEL_BINS.take(bands[0])
    for _ in range(2):
        cells = counts[:, ::2] + counts[:, 1::2]
        counts = cells.copy()
        counts[:, 1:] += cells[:, :-1]
        counts[:, :-1] += cells[:, 1:]
        counts = counts.swapaxes(1, 2)
    return np.asarray(counts.reshape(len(bands), -1))


def _entropies(histograms: NDArray[np.uint64], cells: NDArray[np.intp]) -> Floats:
    counts = histograms.take(cells, axis=1).view(np.uint8).reshape(len(histograms), -1, 8)
    return np.asarray(_TSALLIS_TERMS.take(counts) @ np.ones(8, np.float32))


def _contrast_maps(grey: NDArray[Any]) -> list[NDArray[Any]]:
    """What tells a lesion from fluid and cortex. Opening leaves only what is both bright and thick."""
    without_sulci = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _SMALL_DISC)
    median = cv2.medianBlur(grey, 5)
    mirror = cv2.flip(median, 1)
    return [
        grey,
        cv2.morphologyEx(grey, cv2.MORPH_OPEN, _DISC),
        cv2.erode(median, _SQUARE),
        cv2.subtract(grey, without_sulci),
        cv2.morphologyEx(median, cv2.MORPH_GRADIENT, _SMALL_DISC),
        cv2.LUT(without_sulci, _IS_BETWEEN),
        cv2.LUT(grey, _IS_DARK),
        cv2.LUT(grey, _IS_BRIGHT),
        without_sulci,
        cv2.subtract(cv2.morphologyEx(grey, cv2.MORPH_CLOSE, _DISC), grey),
        # Brighter, then darker, than anything near the same place on the other side.
        cv2.subtract(median, cv2.dilate(mirror, _SQUARE)),
        cv2.subtract(cv2.erode(mirror, _SQUARE), median),
    ]


def _pooled(maps: Floats, down: Floats, across: Floats) -> Floats:
    """(maps, grid cells): the brain's share of each window, then the root of each map's mean there."""
    narrowed = (maps.reshape(-1, maps.shape[2]) @ across.T).reshape(len(maps), -1, GRID)
    pooled = (down @ narrowed).reshape(len(maps), -1)
    # Where a window holds no brain, its brightness tends to that of tissue.
    pooled[_MEAN] += 0.05 * TISSUE
    pooled[1:] = np.sqrt(pooled[1:] / (pooled[0] + 0.05))
    return np.asarray(pooled)


@cache
def _ring(reach: int) -> NDArray[np.intp]:
    """(8, grid cells): each cell's neighbours at this distance, counted outwards from the midline."""
    rows, columns = np.divmod(np.arange(GRID * GRID), GRID)
    outwards = np.where(columns < GRID // 2, -reach, reach)
    steps = [(down, out) for down in (-reach, 0, reach) for out in (-1, 0, 1) if down or out]
    neighbours = [[rows + down, columns + out * outwards] for down, out in steps]
    return np.stack([np.ravel_multi_index(cell, (GRID, GRID), mode="clip") for cell in neighbours])


def _place(inside: Grey, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float64]:
    """Where the window lies in the slice, then the slice's shape, which tells its level in the head."""
    depths = cv2.distanceTransform((inside > 127).view(np.uint8), cv2.DIST_L2, 3)
    depth = cv2.resize(depths, (GRID, GRID))[rows, columns]
    from_back = rows[int(0.97 * len(rows))] - rows
    place = np.empty((9, len(rows)))
    place[:4] = np.sqrt(np.abs(columns - (GRID - 1) / 2)), rows, from_back, np.sqrt(depth)
    shape = np.sqrt(len(rows)), np.mean(from_back > 13), depth.mean(), columns.std(), rows.std()
    place[4:] = np.array(shape)[:, None]
    return place
