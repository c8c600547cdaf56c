"""The features of Zhang and colleagues: one entropy for each wavelet packet sub-band of a whole slice."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.features.entropy import tsallis_terms
from dicom_cad.features.wavelets import haar_packets, packets

_cached_terms = lru_cache(maxsize=32)(tsallis_terms)


def grey_levels(image: NDArray[Any], wavelet: str = "haar", level: int = 2) -> NDArray[Any]:
    """(sub-bands, coefficients): each orthonormal coefficient rounded, a half going to the even side."""
    side = 1 << level
    if wavelet == "haar" and image.dtype == np.uint8 and not any(n % side for n in image.shape):
        sums = haar_packets(image, level)
        levels = (sums + (side // 2 - 1) + ((sums >> level) & 1)) >> level
    else:
        # Snapping first keeps floating-point error from deciding on which side a half falls.
        levels = np.rint(packets(image, wavelet, level).round(6)).astype(np.int64)
    return np.asarray(levels).reshape(len(levels), -1)


def histograms(levels: NDArray[Any]) -> NDArray[np.intp]:
    """(sub-bands, bins): how often each grey level occurs in each sub-band, from its lowest upwards."""
    lowest = levels.min(axis=1, keepdims=True)
    bins = levels - lowest
    width = int(bins.max()) + 1
    if width > 16 * levels.shape[1]:
        # Wide, sparse values: only how often each occurs matters, so number them in order.
        bins = np.stack([np.unique(band, return_inverse=True)[1] for band in levels])
        width = levels.shape[1]
    size = len(levels) * width
    # The narrowest type that holds every bin: widening the whole array would take as long as counting it.
    bins = bins + np.arange(0, size, width).astype(np.min_scalar_type(-size))[:, None]
    if bins.dtype == np.int16 and levels.shape[1] <= 1 << 24:
        # Twice as fast, and exact within these bounds. Taking the bands in turn spares each count from
        # waiting for the one before, which in a background is of the same bin.
        counts = cv2.calcHist([cv2.transpose(bins.view(np.uint16))], [0], None, [size], [0, size])
        return np.asarray(counts, np.intp).reshape(-1, width)
    return np.bincount(bins.ravel(), minlength=size).reshape(-1, width)


def entropies(counts: NDArray[np.intp], q: float | None) -> NDArray[np.float64]:
    """Of the histograms of one slice. Tsallis for a number q, Shannon in bits for None."""
    return np.asarray(_cached_terms(int(counts[0].sum()), q).take(counts).sum(axis=1))


def packet_entropies(
    image: NDArray[Any], q: float | None = 0.8, wavelet: str = "haar", level: int = 2
) -> NDArray[np.float64]:
    """The 4**level entropies of one image whose values are grey levels, usually 0 to 255."""
    return entropies(histograms(grey_levels(image, wavelet, level)), q)
