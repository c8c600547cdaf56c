"""The shape-retrieval paper's preprocessing."""

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 256


def enhanced(pixels: NDArray[np.generic], side: int = SIDE) -> NDArray[np.uint8]:
    """A grey slice resized to a square, with its contrast stretched until 1% saturates at each end."""
    shrinking = min(pixels.shape) > side
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    square = cv2.resize(np.asarray(pixels, np.float32), (side, side), interpolation=method)
    ordered = np.sort(square, axis=None)
    low, high = ordered[ordered.size // 100], ordered[-1 - ordered.size // 100]
    if high == low:
        low, high = ordered[0], ordered[-1]
    return np.asarray(np.rint(np.clip((square - low) / ((high - low) or 1), 0, 1) * 255), np.uint8)
