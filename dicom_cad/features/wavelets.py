"""Two-dimensional wavelet packets. Sub-bands come in PyWavelets' natural order: aa, ah, av, ad, ha, ..."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicom_cad.errors import DicomCadError

MAX_LEVEL = 5
"""Leaves 8×8 coefficients in each of the 1,024 sub-bands of a 256×256 slice."""


def haar_packets(images: NDArray[Any], level: int = 2) -> NDArray[Any]:
    """(..., H, W) to (..., 4**level, H >> level, W >> level) signed sums of pixels.

    The orthonormal coefficient is the sum over 2**level. Integers stay integers, so every machine agrees.
    """
    *lead, height, width = images.shape
    side = 1 << level
    if height % side or width % side:
        raise ValueError(f"Level {level} needs sides divisible by {side}, not {height}×{width}.")
    if images.dtype.kind == "f":
        dtype = images.dtype
    else:
        dtype = np.dtype(np.int64 if images.itemsize > 1 else np.int16 if level <= 3 else np.int32)
    # One gather puts like positions of all blocks side by side; every later pass is over contiguous memory.
    blocks = images.astype(dtype, copy=False).reshape(-1, height // side, side, width // side, side)
    bands = np.ascontiguousarray(blocks.transpose(0, 2, 4, 1, 3))
    count, size = len(bands), (height // side) * (width // side)
    for done in range(level):
        half = side >> (done + 1)
        pairs = bands.reshape(count, 4**done, half, 2, half, 2, size)
        top, bottom = pairs[:, :, :, 0], pairs[:, :, :, 1]
        bands = np.empty((count, 4**done, 4, half, half, size), dtype)
        for detail, rows in enumerate((top + bottom, top - bottom)):
            np.add(rows[..., 0, :], rows[..., 1, :], out=bands[:, :, detail])
            np.subtract(rows[..., 0, :], rows[..., 1, :], out=bands[:, :, 2 + detail])
    return bands.reshape(*lead, 4**level, height // side, width // side)


def check_wavelet(wavelet: str, level: int) -> None:
    if not 1 <= level <= MAX_LEVEL:
        raise DicomCadError(f"The wavelet level must be from 1 to {MAX_LEVEL}, not {level}.")
    if wavelet != "haar":
        import pywt

        if wavelet not in pywt.wavelist(kind="discrete"):
            raise DicomCadError(
                f"{wavelet!r} is not a discrete wavelet of PyWavelets. Try haar, db2, sym4, coif1 or bior2.2."
            )


def split(bands: NDArray[Any], wavelet: str) -> NDArray[np.float64]:
    """One step of the transform: (..., H, W) to (..., 4, H/2, W/2). The image wraps round at its edges."""
    import pywt

    approximation, details = pywt.dwt2(np.asarray(bands, np.float64), wavelet, mode="periodization")
    return np.stack([approximation, *details], axis=-3)


def packets(image: NDArray[Any], wavelet: str = "haar", level: int = 2) -> NDArray[np.float64]:
    """The coefficients of all 4**level sub-bands of one image, for any discrete wavelet of PyWavelets."""
    bands = np.asarray(image, np.float64)[None]
    for _ in range(level):
        bands = split(bands, wavelet)
        bands = bands.reshape(-1, *bands.shape[-2:])
    return bands


def approximation(image: NDArray[Any], wavelet: str = "haar", level: int = 3) -> NDArray[np.float64]:
    """The low-pass band of the plain discrete wavelet transform."""
    band = np.asarray(image, np.float64)
    for _ in range(level):
        band = split(band, wavelet)[..., 0, :, :]
    return band
