"""Fits the detector to prepared cases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from dicom_cad.errors import DicomCadError
from dicom_cad.learning.gepsvm import GEPSVM
from dicom_cad.learning.kernel_tuning import tune_kernel
from dicom_cad.triage.regional.detector import Detector, persistent
from dicom_cad.triage.regional.examples import Example

DIMENSIONS = 32
CENTRES = 256
PLANES = 32
DELTA_PER_WINDOW = 1e-4
STEPS = 6000
_CLEAR_HEAT = 0.5
_LESION_HEAT = 0.85

Labelled = tuple[NDArray[np.floating], NDArray[np.bool_]]
"""The features of some windows, and which of them are lesions."""


def fit_detector(examples: Sequence[Example], seed: int) -> Detector:
    """Learns from masks, healthy heads and drawn lesions, then lets that detector label the other cases."""
    usable = [example for example in examples if example.readable]
    known = [(e.samples.features, e.samples.is_lesion) for e in usable if e.lesion_cm2 is not None]
    unmasked = [example for example in usable if example.lesion_cm2 is None]
    if not unmasked:
        return _fit(known, STEPS, seed)
    first = _fit(known, STEPS // 3, seed)
    return _fit(
        known + [part for example in unmasked for part in _self_labelled(example, first)], STEPS, seed
    )


def _self_labelled(example: Example, detector: Detector) -> list[Labelled]:
    """An abnormal case's hottest windows are lesions, if they are hot at all. Its quiet slabs are clear."""
    windows, samples = example.windows, example.samples
    heat = detector.heat(windows)
    lasting = persistent(heat, windows.heights)[windows.cells]
    hottest = np.argsort(-lasting)[: 2 * len(heat)]
    found = hottest[lasting[hottest] >= np.clip(0.95 * lasting.max(), _CLEAR_HEAT, _LESION_HEAT)]
    quiet = heat.max(axis=(1, 2)) < _CLEAR_HEAT
    trusted = quiet[samples.slabs]
    return [
        (windows.features[found], np.ones(len(found), np.bool_)),
        (samples.features[trusted], samples.is_lesion[trusted]),
    ]


def _fit(parts: Sequence[Labelled], most_steps: int, seed: int) -> Detector:
    if not any(labels.any() for _, labels in parts):
        raise DicomCadError(
            "Too few training cases pass the pixel check: they must show T2 images of the brain."
        )
    rows = np.concatenate([features for features, _ in parts], dtype=np.float32)
    is_lesion = np.concatenate([labels for _, labels in parts])
    sample = rows[:: len(rows) // 50_000 + 1]
    mean, spread = sample.mean(axis=0), sample.std(axis=0) + 1e-3
    rows -= mean
    rows /= spread
    steps = int(np.clip(len(rows) // 60, 150, most_steps))
    projection, centres = tune_kernel(rows, is_lesion, DIMENSIONS, CENTRES, steps, seed)
    points = rows @ projection
    del rows

    # Most clear windows are easy. Each round draws them in proportion to how much the last round was fooled.
    random = np.random.default_rng(seed)
    suspicion = np.ones(len(points))
    for _ in range(2):
        chance = np.where(
            is_lesion, 1, np.minimum(suspicion * 2 * is_lesion.sum() / suspicion[~is_lesion].sum(), 1)
        )
        drawn = np.flatnonzero(random.random(len(points)) < chance)
        gepsvm = GEPSVM(
            gamma=1.0, delta=DELTA_PER_WINDOW * len(drawn), n_planes=PLANES, scaling="none", norm="spread"
        )
        planes = gepsvm.fit(points[drawn], is_lesion[drawn], centres=centres).planes_
        distances = planes.log_distances(points)
        link = LogisticRegression().fit(distances[drawn], is_lesion[drawn], sample_weight=1 / chance[drawn])
        suspicion = link.predict_proba(distances)[:, 1] + 0.02
    return Detector(mean, projection / spread[:, None], planes, np.append(link.coef_, link.intercept_))
