import cv2
import numpy as np
import pytest

from dicom_cad.features.contrast import enhanced
from dicom_cad.features.keypoints import harris_corners, harris_keypoints, sift_keypoints, word_histogram


def texture(seed):
    return enhanced(cv2.GaussianBlur(np.random.default_rng(seed).random((256, 256)), (0, 0), 4))


def test_preprocessing_gives_256_square_at_full_contrast_whatever_the_grey_scale():
    dim = cv2.resize(texture(0), (300, 420)).astype(np.float32)
    image = enhanced(dim / 10 + 500)
    assert image.shape == (256, 256)
    assert 0.01 <= (image == 0).mean() < 0.02
    assert 0.01 <= (image == 255).mean() < 0.02
    assert np.abs(image.astype(int) - enhanced(dim)).max() <= 1


def test_harris_finds_the_corners_of_a_rectangle_and_not_its_edges():
    image = np.zeros((256, 256), np.uint8)
    image[50:100, 80:200] = 200
    assert sorted(harris_corners(image).tolist()) == [[80, 50], [80, 99], [199, 50], [199, 99]]
    patches = harris_keypoints(image).reshape(4, 8, 8)
    assert sorted(patches[:, ::7, ::7].reshape(4, 4).tolist()) == (200 * np.eye(4)[::-1]).tolist()


def test_sift_words_survive_a_quarter_turn():
    words = sift_keypoints(texture(9))[:50].astype(np.float32)
    first, turned, other = (
        word_histogram(sift_keypoints(image), words)
        for image in (texture(0), np.rot90(texture(0)).copy(), texture(1))
    )
    assert np.linalg.norm(first - turned) < np.linalg.norm(first - other) / 2


def test_each_keypoint_counts_for_its_nearest_word():
    words = np.array([[0, 0], [10, 10], [200, 200]], np.float32)
    keypoints = np.array([[1, 1], [9, 8], [12, 12], [50, 50]], np.uint8)
    np.testing.assert_allclose(word_histogram(keypoints, words) ** 2, [0.25, 0.75, 0], atol=1e-6)


@pytest.mark.parametrize("describe", [sift_keypoints, harris_keypoints])
def test_a_flat_image_has_no_words(describe):
    keypoints = describe(enhanced(np.full((40, 40), 7)))
    assert len(keypoints) == 0
    assert not word_histogram(keypoints, np.ones((3, keypoints.shape[1]), np.float32)).any()
