"""Zernike moments: an image's projection on polynomials that are orthogonal over a disc."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import eval_jacobi


def orders(degree: int) -> list[tuple[int, int]]:
    """Each moment's order n and repetition m."""
    return [(n, m) for n in range(degree + 1) for m in range(n % 2, n + 1, 2)]


def zernike_magnitudes(image: NDArray[np.generic], degree: int = 12) -> NDArray[np.float32]:
    """|A(n, m)| over the disc inscribed in a square image of even side, divided by the disc's total.

    They do not change when the image is turned about its centre, mirrored or made brighter.
    """
    side = len(image)
    if image.shape != (side, side) or side % 2:
        raise ValueError(f"Zernike moments need a square image of even side, not {image.shape}")
    # Each polynomial is even or odd in x and in y, so a quarter of it is enough if the image is folded.
    half = side // 2
    pixels = image.astype(np.float32)
    low, high = pixels[half:], pixels[half - 1 :: -1]
    squares = np.zeros(len(orders(degree)), np.float32)
    for y_sign, by_y in ((1, low + high), (-1, low - high)):
        right, left = by_y[:, half:], by_y[:, half - 1 :: -1]
        for x_sign, folded in ((1, right + left), (-1, right - left)):
            moments, basis = _quarter_basis(half, degree, x_sign, y_sign)
            squares[moments] += (basis @ folded.ravel()) ** 2
    magnitudes = np.sqrt(squares)
    return magnitudes / (np.pi * magnitudes[0]) if magnitudes[0] else magnitudes


@lru_cache(maxsize=16)
def _quarter_basis(half: int, degree: int, x_sign: int, y_sign: int) -> tuple[list[int], NDArray[np.float32]]:
    """Which moments have a real or imaginary part of this symmetry, and that part on one quadrant."""
    y, x = (np.mgrid[:half, :half].reshape(2, -1) + 0.5) / half
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    wave = np.cos if y_sign == 1 else np.sin
    moments, rows = [], []
    for index, (n, m) in enumerate(orders(degree)):
        if (-1) ** m * y_sign == x_sign:
            # The Jacobi form stays exact at high orders, where the sum of factorials cancels badly.
            radial = radius**m * eval_jacobi((n - m) // 2, 0, m, 2 * radius**2 - 1)
            moments.append(index)
            rows.append((n + 1) * radial * wave(m * angle) * (radius <= 1))
    return moments, np.array(rows, np.float32).reshape(-1, half * half)
