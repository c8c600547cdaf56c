"""Chooses the metric and the centres of a Gaussian kernel, for a GEPSVM that is then fitted with them.

With equal weights and random centres, most of a kernel is spent on features and places that do not matter.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_BATCH = 512
_POSITIVES_IN_BATCH = 85
_DECAY = 0.01
_RATES = (0.0015, 0.01, 0.1, 0.03)
"""For the projection, the centres, their weights and the intercept."""


def tune_kernel(
    rows: Floats, positive: NDArray[np.bool_], dimensions: int, centre_count: int, steps: int, seed: int
) -> tuple[Floats, Floats]:
    """A projection P and centres c for the kernel exp(−‖xP − c‖²), given standardised rows.

    They minimise the logistic loss of a weighted sum of the kernels, by Adam. The weights are thrown away.
    """
    random = np.random.default_rng(seed)
    classes = np.flatnonzero(positive), np.flatnonzero(~positive)

    def sample(positives: int, total: int) -> NDArray[np.intp]:
        return np.concatenate(
            [random.choice(classes[0], positives), random.choice(classes[1], total - positives)]
        )

    projection = random.standard_normal((rows.shape[1], dimensions), np.float32)
    projection /= np.sqrt(projection.size, dtype=np.float32)
    first = sample(centre_count // 2, centre_count)
    parameters = [
        projection,
        rows[first] @ projection,
        np.where(positive[first], 0.1, -0.1).astype(np.float32),
        np.full(1, -2, np.float32),
    ]
    means, squares = ([np.zeros_like(values) for values in parameters] for _ in range(2))
    for step in range(1, steps + 1):
        batch = sample(_POSITIVES_IN_BATCH, _BATCH)
        gradients = _gradients(rows[batch], positive[batch], *parameters)
        for values, gradient, mean, square, rate in zip(
            parameters, gradients, means, squares, _RATES, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            values -= rate * (1 - step / steps) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return parameters[0], parameters[1]


def _gradients(
    rows: Floats,
    positive: NDArray[np.bool_],
    projection: Floats,
    centres: Floats,
    weights: Floats,
    intercept: Floats,
) -> list[Floats]:
    points = rows @ projection
    kernel = points @ (2 * centres.T)
    kernel -= np.sum(points * points, axis=1)[:, None]
    kernel -= np.sum(centres * centres, axis=1)
    np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)
    predicted = 0.5 + 0.5 * np.tanh((kernel @ weights + intercept) / 2)
    errors = ((predicted - positive) / len(rows)).astype(np.float32)
    by_weights = errors @ kernel
    by_points = (
        2 * errors[:, None] * (kernel @ (centres * weights[:, None]) - (kernel @ weights)[:, None] * points)
    )
    by_centres = (
        2 * weights[:, None] * (kernel.T @ (points * errors[:, None]) - by_weights[:, None] * centres)
    )
    return [rows.T @ by_points + _DECAY * projection, by_centres, by_weights, errors.sum(keepdims=True)]
