"""Shannon and Tsallis entropy of histograms, which lie along the last axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def terms(probabilities: NDArray[Any], q: float | None) -> NDArray[np.float64]:
    """What each probability adds to the entropy: Tsallis for a number q, Shannon in bits for None."""
    logs = np.log(np.where(probabilities > 0, probabilities, 1.0))
    if q is None or q == 1:
        added = -probabilities * logs / (np.log(2) if q is None else 1)
    else:
        # (p - p**q) / (q - 1), in a form that keeps its digits as q nears 1.
        added = probabilities * np.expm1((q - 1) * logs) / (1 - q)
    return np.asarray(added, np.float64)


def _entropy(counts: ArrayLike, q: float | None) -> NDArray[np.float64]:
    counts = np.asarray(counts, np.float64)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.asarray(terms(counts / np.where(totals > 0, totals, 1), q).sum(axis=-1))


def shannon(counts: ArrayLike) -> NDArray[np.float64]:
    """In bits."""
    return _entropy(counts, None)


def tsallis(counts: ArrayLike, q: float = 0.8) -> NDArray[np.float64]:
    """(1 − Σ p^q) / (q − 1). At q = 1 this is Shannon's entropy in nats."""
    return _entropy(counts, q)


def tsallis_terms(total: int, q: float | None) -> NDArray[np.float64]:
    """A table such that `table[counts].sum(-1)` is the entropy of histograms that each sum to `total`."""
    return terms(np.arange(total + 1) / total, q)
