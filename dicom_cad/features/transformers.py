"""The wavelet features as scikit-learn transformers."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dicom_cad.errors import DicomCadError
from dicom_cad.features.packet_entropy import packet_entropies
from dicom_cad.features.wavelets import approximation, check_wavelet


class _ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """X is (images, height, width), or has one flattened image a row, taken as square if it can be."""

    wavelet: str
    level: int

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learns only the size of the images."""
        try:
            check_wavelet(self.wavelet, self.level)
        except DicomCadError as error:
            raise ValueError(str(error)) from None
        self._n_features_out = len(self._features(self._images(X, reset=True)[0]))
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self)
        return np.array([self._features(image) for image in self._images(X, reset=False)])

    def _images(self, X: ArrayLike, reset: bool) -> NDArray[Any]:
        images = np.asarray(validate_data(self, X, reset=reset, allow_nd=True))
        if images.ndim > 3:
            raise ValueError(f"Expected grey images, but X has {images.ndim} dimensions.")
        if images.ndim == 3:
            return images
        side = math.isqrt(images.shape[1])
        return images.reshape(len(images), side if side**2 == images.shape[1] else 1, -1)

    def _features(self, image: NDArray[Any]) -> NDArray[np.float64]:
        raise NotImplementedError


class WaveletPacketEntropy(_ImageTransformer):
    """One entropy for each of the 4**level wavelet packet sub-bands of an image.

    Pixels are grey levels, usually 0 to 255: coefficients are rounded before they are counted.

    entropy: "tsallis", with index q, or "shannon", in bits.
    wavelet: any discrete wavelet of PyWavelets. Haar on uint8 images is exact, and much the quickest.
    """

    def __init__(
        self, entropy: str = "tsallis", *, q: float = 0.8, wavelet: str = "haar", level: int = 2
    ) -> None:
        self.entropy = entropy
        self.q = q
        self.wavelet = wavelet
        self.level = level

    def _features(self, image: NDArray[Any]) -> NDArray[np.float64]:
        if self.entropy not in ("tsallis", "shannon"):
            raise ValueError(f"entropy must be tsallis or shannon, not {self.entropy!r}.")
        return packet_entropies(
            image, self.q if self.entropy == "tsallis" else None, self.wavelet, self.level
        )


class WaveletApproximation(_ImageTransformer):
    """The low-pass band of the discrete wavelet transform, flattened: the features of the paper's rivals."""

    def __init__(self, *, wavelet: str = "haar", level: int = 3) -> None:
        self.wavelet = wavelet
        self.level = level

    def _features(self, image: NDArray[Any]) -> NDArray[np.float64]:
        return approximation(image, self.wavelet, self.level).ravel()
