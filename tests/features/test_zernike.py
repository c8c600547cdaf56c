import cv2
import mahotas
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_cad.features.zernike import orders, zernike_magnitudes


def blobs(seed, side=128):
    coarse = np.random.default_rng(seed).random((8, 8), np.float32) ** 3
    return cv2.resize(coarse, (side, side))


@pytest.mark.parametrize(("side", "degree"), [(256, 12), (32, 8), (64, 20), (16, 0), (16, 1)])
def test_values_are_those_of_mahotas(side, degree):
    image = blobs(side, side)
    centre = (side - 1) / 2
    expected = mahotas.features.zernike_moments(image, side / 2, degree, cm=(centre, centre))
    assert len(expected) == len(orders(degree))
    np.testing.assert_allclose(zernike_magnitudes(image, degree), expected, atol=2e-5)


@given(st.integers(0, 1000), st.floats(0, 360), st.booleans(), st.floats(0.1, 100))
def test_rotation_mirroring_and_brightness_change_nothing(seed, degrees, mirror, gain):
    image = blobs(seed)
    turn = cv2.getRotationMatrix2D((63.5, 63.5), degrees, 1)
    turned = cv2.warpAffine(image, turn, (128, 128), borderMode=cv2.BORDER_REPLICATE)
    moments = zernike_magnitudes(image)
    changed = zernike_magnitudes(gain * (turned[:, ::-1] if mirror else turned))
    assert (
        np.linalg.norm(moments - changed) < np.linalg.norm(moments - zernike_magnitudes(blobs(seed + 1))) / 20
    )


def test_a_black_image_gives_zeros():
    assert not zernike_magnitudes(np.zeros((16, 16))).any()


@pytest.mark.parametrize("shape", [(15, 15), (16, 18)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="square"):
        zernike_magnitudes(np.ones(shape))
