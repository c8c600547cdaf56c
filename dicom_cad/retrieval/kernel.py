"""The default classifier: kernel ridge regression, on a distance whose parts the library itself weighs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dicom_cad.learning.network import Layer
from dicom_cad.retrieval.ranking import Vectors

AXES = 64
RIDGE = 1.0
GAMMA = 0.5


def feature_weights(
    vectors: Vectors, codes: NDArray[np.intp], patients: NDArray[np.str_], parts: Sequence[int]
) -> Vectors:
    return np.repeat(np.sqrt(GAMMA / (2 * len(parts) * np.array(parts))), parts).astype(np.float32)


def principal_axes(vectors: Vectors, weights: Vectors) -> Vectors:
    """A projection that applies the weights and keeps the directions in which the cases differ most."""
    weighted = vectors * weights
    _, axes = np.linalg.eigh(weighted.T @ weighted)
    return np.asarray(weights[:, None] * axes[:, -AXES:], np.float32)


def ridge_layer(
    gram: Vectors, codes: NDArray[np.intp], patients: NDArray[np.str_], rows: NDArray[np.bool_]
) -> Layer:
    """From the kernel against every case to each class's score, learned from `rows` alone."""
    targets = np.eye(codes.max() + 1)[codes[rows]]
    layer = np.zeros((len(codes) + 1, targets.shape[1]), np.float32)
    weights = case_weights(codes[rows], patients[rows])
    layer[-1] = np.average(targets, 0, weights)
    layer[:-1][rows] = np.linalg.solve(
        gram[np.ix_(rows, rows)] + np.diag(RIDGE / weights), targets - layer[-1]
    )
    return layer


def case_weights(codes: NDArray[np.intp], patients: NDArray[np.str_]) -> NDArray[np.float64]:
    """One patient's many slices, and one diagnosis's many patients, count for less than their number."""
    _, owners, counts = np.unique(patients, return_inverse=True, return_counts=True)
    weights = counts[owners] ** -0.5
    weights /= np.sqrt(np.bincount(codes, weights)[codes])
    return np.asarray(weights / weights.mean())
