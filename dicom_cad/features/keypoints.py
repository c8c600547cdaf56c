"""SIFT keypoints and Harris corners, and the visual words that turn any number of them into one vector."""

import cv2
import numpy as np
from numpy.typing import NDArray

MAX_KEYPOINTS = 200
SIFT_WIDTH = 128
HARRIS_WIDTH = 64


def sift_keypoints(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(keypoints, 128): the strongest keypoints' descriptors."""
    _, found = cv2.SIFT.create(MAX_KEYPOINTS).detectAndCompute(image, None)
    return np.array([] if found is None else found[:MAX_KEYPOINTS], np.uint8).reshape(-1, SIFT_WIDTH)


def harris_corners(image: NDArray[np.uint8]) -> NDArray[np.intp]:
    """(corners, 2): the column and row of the strongest peaks of det(A) − 0.04 trace²(A)."""
    found = cv2.goodFeaturesToTrack(image, MAX_KEYPOINTS, 0.01, 4, useHarrisDetector=True, k=0.04)
    return np.array([] if found is None else found, np.intp).reshape(-1, 2)


def harris_keypoints(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(corners, 64): the 16 pixels square around each corner, at half the resolution."""
    columns, rows = harris_corners(image).T
    padded = np.pad(cv2.blur(image, (2, 2)), 7, mode="edge")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (15, 15))[rows, columns, ::2, ::2]
    return np.asarray(patches, np.uint8).reshape(-1, HARRIS_WIDTH)


def word_histogram(keypoints: NDArray[np.generic], words: NDArray[np.float32]) -> NDArray[np.float32]:
    """The square root of the share of keypoints nearest to each word, so that common words do not rule."""
    nearest = np.argmax(keypoints.astype(np.float32) @ words.T - (words**2).sum(axis=1) / 2, axis=1)
    shares = np.bincount(nearest, minlength=len(words)) / max(len(keypoints), 1)
    return np.sqrt(shares, dtype=np.float32)
