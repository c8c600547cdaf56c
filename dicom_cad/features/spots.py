"""Describes single pixels, at the scale of a plaque or of a lesion's edge.

Stacks are (slabs, 128, 128), in the grey levels of `windows.grey_levels`. Left and right are described alike.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.features.context import tall
from dicom_cad.features.entropy import terms
from dicom_cad.features.wavelets import haar_packets
from dicom_cad.features.windows import Floats, Grey, Q

_CROSS, _DISC = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)) for size in (3, 5))
_SQUARE = np.ones((3, 3), np.uint8)
_LINES = [line.astype(np.uint8) for line in (np.ones((1, 7)), np.ones((7, 1)), np.eye(5), np.eye(5)[::-1])]
_RINGS = [cv2.circle(np.zeros((2 * r + 1,) * 2, np.uint8), (r, r), r, 1) for r in (2, 4)]
_PACKETS = haar_packets(np.eye(16, dtype=np.uint8).reshape(64, 4)).reshape(16, 16).astype(np.float32)
"""From a patch of 4 by 4 to its 16 Haar packets."""
_LEVELS = 256
_TSALLIS_TERMS = terms(np.arange(_LEVELS + 1) / _LEVELS, Q).astype(np.float32)


class PixelDescriber:
    """Works out the maps of a stack once, and gives the features of any of its pixels.

    `sharp` is the stack at twice the size, and `cortex` is where the atlas expects no white matter.
    """

    def __init__(
        self,
        grey: Grey,
        sharp: Grey,
        cortex: NDArray[np.bool_],
        neighbours: tuple[NDArray[np.intp], NDArray[np.intp]],
    ) -> None:
        self._maps, self._sharp, self._neighbours = list(_maps(grey, cortex)), sharp, neighbours
        self._size = grey.shape[-1]

    def __call__(self, at: NDArray[np.intp]) -> Floats:
        """(features, pixels) for these flat indices."""
        size, sharp = self._size, self._sharp
        slabs, within = np.divmod(at, size * size)
        below, above = (other[slabs] * size * size + within for other in self._neighbours)
        rows = []
        for image, has_depth in self._maps:
            rows.append(image.take(at))
            if has_depth:
                pair = image.take(below), image.take(above)
                rows += [np.minimum(*pair), np.maximum(*pair)]
        down, across = np.divmod(within, size)
        corners = (slabs * 2 * size + 2 * down - 1) * 2 * size + 2 * across - 1
        packets = [_packets(sharp, corners, 1), _packets(sharp, corners - 6 * size - 3, 3)]
        return np.concatenate([np.sqrt(rows, dtype=np.float32), *packets])


def _maps(grey: Grey, cortex: NDArray[np.bool_]) -> Iterator[tuple[Grey, bool]]:
    """Each map, and whether the slices above and below are asked for it too."""

    def minus(first: Grey, second: Grey) -> Grey:
        return tall(cv2.subtract, first, second.reshape(-1, second.shape[-1]))

    smooth, median = tall(cv2.GaussianBlur, grey, (3, 3), 0), tall(cv2.medianBlur, grey, 5)
    widened = tall(cv2.dilate, grey, _SQUARE)
    yield from ((image, True) for image in (grey, median, widened))
    wide, wider = tall(cv2.blur, grey, (5, 5)), tall(cv2.blur, grey, (13, 13))
    yield from ((image, False) for image in (smooth, wide, wider, minus(grey, wide), minus(grey, median)))
    yield tall(cv2.erode, grey, _SQUARE), False
    for ring in _RINGS:
        yield tall(cv2.erode, smooth, ring), False
        highest = tall(cv2.dilate, grey, ring)
        yield highest, True
        yield minus(grey, highest), False
    for shape in (_CROSS, _DISC, np.ones((9, 9), np.uint8)):
        opened = tall(cv2.morphologyEx, grey, cv2.MORPH_OPEN, shape)
        yield minus(grey, opened), shape is _DISC
    yield minus(tall(cv2.morphologyEx, grey, cv2.MORPH_CLOSE, _DISC), grey), False
    # A sulcus goes on in some direction, and a plaque in none.
    along = [tall(cv2.morphologyEx, grey, cv2.MORPH_OPEN, line) for line in _LINES]
    yield minus(grey, np.maximum.reduce(along)), False
    yield minus(grey, np.minimum.reduce(along)), False
    # Brightness that a path from the cortex cannot reach, in this slice.
    reached = grey * cortex
    for _ in range(8):
        reached = np.minimum(tall(cv2.dilate, reached, _SQUARE), grey)
    yield minus(grey, reached), True
    for level in (76, 100, 190):
        darker = (grey < level).view(np.uint8) * np.uint8(255)
        yield tall(cv2.blur, darker, (7, 7)), level == 76
    yield tall(cv2.blur, tall(cv2.morphologyEx, grey, cv2.MORPH_GRADIENT, _CROSS), (3, 3)), False
    mirror = np.ascontiguousarray(smooth[..., ::-1])
    yield mirror, False
    yield minus(smooth, tall(cv2.dilate, mirror, _SQUARE)), True
    yield np.ascontiguousarray(median[..., ::-1]), False


def _packets(image: Grey, corners: NDArray[np.intp], step: int) -> Floats:
    """Of a patch's wavelet packets: the size of the coarse and the fine ones, and their Tsallis entropy."""
    offsets = (np.arange(4)[:, None] * image.shape[-1] + np.arange(4)).reshape(-1, 1) * step
    sizes = np.abs(_PACKETS[1:] @ image.take(corners + offsets, mode="clip").astype(np.float32)) + 1
    total, coarse = sizes.sum(axis=0), sizes[:3].sum(axis=0)
    entropy = _TSALLIS_TERMS.take((sizes * (_LEVELS / total)).astype(np.intp)).sum(axis=0)
    return np.stack([np.sqrt(coarse), np.sqrt(total - coarse), entropy])
