"""The generalised eigenvalue proximal support vector machine of Mangasarian and Wild."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dicom_cad.learning.planes import KERNELS, KernelMap, Planes

BLOCK_ROWS = 2048
SCALINGS = ("standard", "whiten", "none")
NORMS = ("plane", "spread")


class GEPSVM(ClassifierMixin, BaseEstimator):
    """Fits planes close to each of two classes and far from the other. The nearer class wins.

    kernel: "linear", "rbf" exp(−γ‖x − c‖²), "poly" (γ x·c + 1)^degree, or "laplacian" exp(−√γ ‖x − c‖).
    delta: the Tikhonov term, added to a class's sum of squares.
    gamma: None means 1 / features.
    n_planes: the eigenvectors kept for each class. The published method keeps one.
    n_centres: with more rows than this, the kernel is taken against a sample, half from each class, so that
        time grows with the rows and memory does not.
    scaling: "standard" gives each feature unit variance, "whiten" also decorrelates them, or "none".
    norm: "plane" measures the distance |w·x − b| / ‖w‖, as published. "spread" measures each plane's residual
        in units of its own class's spread about it.

    After `fit`, `planes_` holds all that prediction needs, and works without scikit-learn.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        delta: float = 1e-3,
        gamma: float | None = None,
        degree: int = 2,
        n_planes: int = 1,
        n_centres: int = 500,
        scaling: str = "standard",
        norm: str = "plane",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel = kernel
        self.delta = delta
        self.gamma = gamma
        self.degree = degree
        self.n_planes = n_planes
        self.n_centres = n_centres
        self.scaling = scaling
        self.norm = norm
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        centres: ArrayLike | None = None,
    ) -> Self:
        """`centres` are rows like those of X, to use in place of the sample."""
        (self.planes_,) = self.path(X, y, [self.delta], sample_weight, centres)
        return self

    def path(
        self,
        X: ArrayLike,
        y: ArrayLike,
        deltas: Sequence[float],
        sample_weight: ArrayLike | None = None,
        centres: ArrayLike | None = None,
    ) -> list[Planes]:
        """The planes for each of several deltas, from one pass over the rows."""
        self._check_parameters(deltas)
        rows, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        weights = _checked_weights(sample_weight, len(rows))
        check_classification_targets(labels)
        self.classes_, classes = np.unique(labels, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(self.classes_)} classes."
            )
        members = [np.flatnonzero((classes == side) & (weights > 0)) for side in (0, 1)]
        if not all(map(len, members)):
            raise ValueError("GEPSVM needs rows of two classes, but only one class has any weight.")

        if self.kernel == "linear":
            centres = rows[:0]
        elif centres is None:
            centres = self._sample_centres(rows, members)
        mean, scale = _fit_scaling(rows, weights, self.scaling)
        gamma = 1 / rows.shape[1] if self.gamma is None else float(self.gamma)
        kernel_map = KernelMap(self.kernel, gamma, self.degree, mean, scale, np.empty(0))
        kernel_map = replace(kernel_map, centres=kernel_map.scaled(np.asarray(centres, np.float64)))

        grams = [_gram(kernel_map, rows, weights, indices) for indices in members]
        roots = [_root(gram) for gram in grams]
        count = min(self.n_planes, *(root.shape[1] for root in roots))
        fitted = []
        for delta in deltas:
            planes = np.stack([_solve(grams[own], roots[1 - own], delta, count) for own in (0, 1)], axis=1)
            if self.norm == "plane":
                planes /= np.maximum(np.linalg.norm(planes[:-1], axis=0), 1e-15)
            else:
                planes *= np.sqrt([[weights[indices].sum()] for indices in members])
            fitted.append(Planes(kernel_map, planes[:-1], planes[-1]))
        return fitted

    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        """The log of the distance to the first class over the distance to the second."""
        check_is_fitted(self, "planes_")
        return self.planes_.scores(validate_data(self, X, reset=False, dtype=np.float64))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_parameters(self, deltas: Sequence[float]) -> None:
        for name, allowed in (("kernel", KERNELS), ("scaling", SCALINGS), ("norm", NORMS)):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}.")
        for name, least in (("degree", 1), ("n_planes", 1), ("n_centres", 2)):
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        for delta in deltas:
            check_scalar(delta, "delta", Real, min_val=0)
        if self.gamma is not None:
            check_scalar(self.gamma, "gamma", Real, min_val=0, include_boundaries="neither")

    def _sample_centres(self, rows: NDArray[Any], members: list[NDArray[np.intp]]) -> NDArray[Any]:
        random = check_random_state(self.random_state)
        fewer, more = sorted(members, key=len)
        from_fewer = random.permutation(fewer)[: max(self.n_centres // 2, self.n_centres - len(more))]
        from_more = random.permutation(more)[: self.n_centres - len(from_fewer)]
        # Without repeats, a weight of two is the same as a row given twice.
        return np.asarray(np.unique(rows[np.concatenate([from_fewer, from_more])], axis=0))


def _checked_weights(sample_weight: ArrayLike | None, count: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(count)
    weights = np.asarray(check_array(sample_weight, ensure_2d=False, input_name="sample_weight"), np.float64)
    if weights.shape != (count,) or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight needs one weight a row, none negative and not all zero.")
    return weights


def _blocks(
    rows: NDArray[Any], weights: NDArray[np.float64], indices: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Rows in double precision, with the roots of their weights."""
    for start in range(0, len(indices), BLOCK_ROWS):
        block = indices[start : start + BLOCK_ROWS]
        yield np.asarray(rows[block], np.float64), np.sqrt(weights[block, None])


def _fit_scaling(
    rows: NDArray[Any], weights: NDArray[np.float64], scaling: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    features = rows.shape[1]
    if scaling == "none":
        return np.zeros(features), np.ones(features)
    everything, shares = np.arange(len(rows)), weights / weights.sum()
    mean, moments = np.zeros(features), np.zeros((features, features) if scaling == "whiten" else features)
    for block, roots in _blocks(rows, shares, everything):
        mean += roots[:, 0] ** 2 @ block
    for block, roots in _blocks(rows, shares, everything):
        centred = (block - mean) * roots
        moments += centred.T @ centred if scaling == "whiten" else np.sum(centred**2, axis=0)
    deviations = np.sqrt(np.diag(moments) if scaling == "whiten" else moments)
    scale = 1 / np.where(deviations > 1e-12 * np.abs(mean), deviations, np.inf)
    if scaling == "standard":
        return mean, scale
    variances, axes = linalg.eigh(moments * scale * scale[:, None])
    # Directions in which nothing varies are dropped, not blown up.
    return mean, scale[:, None] * (axes / np.sqrt(np.where(variances > 1e-9, variances, np.inf))) @ axes.T


def _gram(
    kernel_map: KernelMap, rows: NDArray[Any], weights: NDArray[np.float64], indices: NDArray[np.intp]
) -> NDArray[np.float64]:
    """[K 1]ᵀ W [K 1] for one class (the paper's equations 17 and 18), a block of rows at a time."""
    gram = np.zeros((kernel_map.width + 1,) * 2)
    for block, roots in _blocks(rows, weights, indices):
        design = np.hstack([kernel_map(block) * roots, roots])
        gram += design.T @ design
    return gram


def _root(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    """R with R Rᵀ = gram, and only as many columns as its rank."""
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram, lower=True)
    return np.asfortranarray(np.tril(factor)[np.argsort(pivots), :rank])


def _solve(
    own: NDArray[np.float64], other_root: NDArray[np.float64], delta: float, count: int
) -> NDArray[np.float64]:
    """The z that minimise zᵀGz / zᵀHz, as columns, the best first, with zᵀGz = 1.

    H is singular in the kernel form, so this solves Hz = μGz for the largest μ. With G = L Lᵀ and H = R Rᵀ,
    Lᵀz are the leading left singular vectors of L⁻¹R, a problem no larger than the other class's rank.
    """
    regularised = own.copy()
    # The floor keeps G positive definite against rounding, whatever delta is.
    regularised.flat[:: len(own) + 1] += max(delta, 1e-14 * np.trace(own))
    lower = linalg.cholesky(regularised.T, lower=True, overwrite_a=True, check_finite=False)
    reduced = linalg.solve_triangular(lower, other_root, lower=True, check_finite=False)
    rank = reduced.shape[1]
    _, right = linalg.eigh(reduced.T @ reduced, subset_by_index=(rank - count, rank - 1), check_finite=False)
    left = reduced @ right[:, ::-1]
    left /= np.linalg.norm(left, axis=0)
    return np.asarray(linalg.solve_triangular(lower, left, lower=True, trans="T", check_finite=False))
