"""Describes the lesion that the regional model found."""

import numpy as np
from numpy.typing import NDArray

PARTS = {"place": 64}


def key_slab(maps: NDArray[np.float32]) -> int:
    return int((maps**2).sum(axis=(1, 2)).argmax())


def describe_lesion(
    pixels: NDArray[np.float32], brain: NDArray[np.bool_], heat: NDArray[np.float32]
) -> NDArray[np.float32]:
    return heat.reshape(8, 32, 8, 32).mean(axis=(1, 3)).ravel()
