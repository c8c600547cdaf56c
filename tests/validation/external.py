"""The bundled model on the tumour collection, which it was never fitted on."""

import hashlib
from collections import Counter

import numpy as np

from dicom_cad.learning.manifest import read_manifests
from dicom_cad.learning.metrics import summarise
from dicom_cad.triage.assess import assess
from dicom_cad.triage.cases import load_cases
from dicom_cad.triage.models import load_model

CALLS = {"abnormal": 1, "normal": 0}


def in_choosing_half(entries):
    """Every other patient group of each class, in the order of a hash. Design choices used these alone."""
    chosen = set()
    for abnormal in (False, True):
        groups = {entry.patient for entry in entries if entry.abnormal == abnormal}
        chosen |= set(sorted(groups, key=lambda name: hashlib.sha256(f"0:{name}".encode()).hexdigest())[::2])
    return np.array([entry.patient in chosen for entry in entries])


def show(title, entries, assessments):
    figures = summarise(
        [entry.abnormal for entry in entries],
        [CALLS.get(assessment.verdict, -1) for assessment in assessments],
        [np.nan if assessment.probability is None else assessment.probability for assessment in assessments],
        [entry.patient for entry in entries],
    )
    print(title)
    for name in ("auc", "sensitivity", "specificity", "undetermined"):
        print("  {}: {:.3f} ({:.3f} to {:.3f})".format(name, figures[name], *figures["intervals"][name]))
    for label in ("normal", "abnormal"):
        print(f"  {label}: {figures['counts'][label]}")


def run(data):
    entries, model = np.array(read_manifests([data / "tumours.csv"])), load_model()
    assessments = np.array([assess(case.scan, model) for case in load_cases(entries)])
    choosing = in_choosing_half(entries)
    for title, among in (("Choosing half", choosing), ("Final half", ~choosing), ("All", choosing | True)):
        show(title, entries[among], assessments[among])
    for diagnosis in sorted({entry.diagnosis for entry in entries}):
        verdicts = [
            a.verdict.value for e, a in zip(entries, assessments, strict=True) if e.diagnosis == diagnosis
        ]
        print(diagnosis, dict(Counter(verdicts)))
