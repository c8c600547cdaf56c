"""Folds for cross-validation. Each row is tested once, and each training side holds both classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicom_cad.errors import DicomCadError

Fold = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The rows to train on, and the rows to test."""
Names = Sequence[Any] | NDArray[Any]

CLASS_NAMES = ("normal", "abnormal")


def patients_by_class(labels: ArrayLike, patients: Names) -> tuple[int, int]:
    """How many patients have a normal row, and how many an abnormal one."""
    abnormal, names = np.asarray(labels, bool), np.asarray(patients)
    return len(np.unique(names[~abnormal])), len(np.unique(names[abnormal]))


def patient_folds(labels: ArrayLike, patients: Names, n_folds: int = 5, seed: int = 0) -> list[Fold]:
    """Deals the patients out in turn, kind by kind, so that no fold takes all of a rare class.

    scikit-learn's StratifiedGroupKFold balances rows, and may put the only two healthy patients in one fold.
    """
    abnormal = np.asarray(labels, bool)
    for name, count in zip(CLASS_NAMES, patients_by_class(abnormal, patients), strict=True):
        if count < 2:
            raise DicomCadError(
                f"A split by patient needs two {name} patients or more, but there is {count}."
            )
    # Numbered as they first appear, so that renaming patients changes nothing.
    numbers: dict[Any, int] = {}
    owners = np.array([numbers.setdefault(patient, len(numbers)) for patient in patients])
    shares = np.bincount(owners, abnormal) / np.bincount(owners)
    kinds = np.ceil(shares) + np.floor(shares)  # Normal only, both, abnormal only.
    order = np.lexsort((np.random.default_rng(seed).random(len(kinds)), kinds))
    return _folds((np.argsort(order) % n_folds)[owners])


def slice_folds(labels: ArrayLike, n_folds: int = 5, seed: int = 0) -> list[Fold]:
    """Stratified folds that ignore who the patient is."""
    abnormal = np.asarray(labels, bool)
    for name, count in zip(CLASS_NAMES, np.bincount(abnormal, minlength=2), strict=True):
        if count < 2:
            raise DicomCadError(f"Cross-validation needs two {name} cases or more, but there is {count}.")
    return patient_folds(abnormal, np.arange(len(abnormal)), n_folds, seed)


def site_folds(labels: ArrayLike, sites: Names, patients: Names | None = None) -> list[Fold]:
    """Leaves out one site at a time, and with it what other sites hold of its patients."""
    abnormal = np.asarray(labels, bool)
    names, owners = np.unique(np.asarray(sites), return_inverse=True)
    if len(names) < 2:
        raise DicomCadError("A split by site needs two sites or more, but there is one.")
    folds = []
    for site, (train, test) in zip(names, _folds(owners), strict=True):
        if patients is not None:
            train = train[~np.isin(np.asarray(patients)[train], np.asarray(patients)[test])]
        for label, name in enumerate(CLASS_NAMES):
            if label not in abnormal[train]:
                raise DicomCadError(
                    f"Cannot split by site: without {site}, no {name} case is left to train on."
                )
        folds.append((train, test))
    return folds


def _folds(assigned: NDArray[np.intp]) -> list[Fold]:
    return [
        (np.flatnonzero(assigned != fold), np.flatnonzero(assigned == fold)) for fold in np.unique(assigned)
    ]
