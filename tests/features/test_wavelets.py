import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dicom_cad.errors import DicomCadError
from dicom_cad.features.wavelets import approximation, check_wavelet, haar_packets, packets


def reference(image, wavelet, level):
    tree = pywt.WaveletPacket2D(image.astype(float), wavelet, mode="periodization", maxlevel=level)
    return np.array([node.data for node in tree.get_level(level)])


@given(arrays(np.uint8, (16, 32)), st.integers(1, 4))
def test_haar_sums_are_pywavelets_coefficients_scaled(image, level):
    sums = haar_packets(image, level)
    assert sums.dtype.kind == "i"
    np.testing.assert_array_equal(sums, np.rint(reference(image, "haar", level) * 2**level))


@pytest.mark.parametrize("level", range(1, 6))
def test_white_does_not_overflow(level):
    assert haar_packets(np.full((32, 32), 255, np.uint8), level)[0].min() == 255 * 4**level


def test_a_float_stack_keeps_its_type_and_its_energy():
    stack = np.random.default_rng(0).random((2, 3, 8, 12), np.float32)
    sums = haar_packets(stack)
    assert (sums.shape, sums.dtype) == ((2, 3, 16, 2, 3), np.float32)
    np.testing.assert_array_equal(sums[1, 2], haar_packets(stack[1, 2]))
    assert np.sum((sums / 4) ** 2) == pytest.approx(np.sum(stack**2))


@pytest.mark.parametrize(("wavelet", "level"), [("haar", 2), ("db4", 1), ("bior2.2", 3), ("coif1", 2)])
def test_any_wavelet_matches_pywavelets(wavelet, level):
    image = np.random.default_rng(1).integers(256, size=(64, 64))
    expected = reference(image, wavelet, level)
    np.testing.assert_allclose(packets(image, wavelet, level), expected, atol=1e-9)
    np.testing.assert_allclose(approximation(image, wavelet, level), expected[0], atol=1e-9)


def test_what_cannot_be_transformed_is_named():
    with pytest.raises(ValueError, match="divisible by 4"):
        haar_packets(np.zeros((6, 8)))
    with pytest.raises(DicomCadError, match="'morl' is not a discrete wavelet"):
        check_wavelet("morl", 2)
    with pytest.raises(DicomCadError, match="from 1 to 5"):
        check_wavelet("haar", 9)
