import numpy as np
import pytest
from sklearn import metrics

from dicom_cad.errors import DicomCadError
from dicom_cad.retrieval import measures
from dicom_cad.retrieval.evaluation import Described, evaluate


def fingerprints(patients=40, named=True):
    """Each patient's slices are alike, and say nothing about the diagnosis."""
    random = np.random.default_rng(0)
    return [
        Described(
            "ab"[patient % 2],
            f"p{patient}" if named else None,
            {"zernike": own + random.normal(0, 0.05, 49)},
            {"zernike": 0.5},
        )
        for patient, own in enumerate(random.normal(size=(patients, 49)))
        for _ in range(8)
    ]


def test_recognising_the_patient_scores_by_slice_and_not_by_patient():
    rows = {(row["classifier"], row["split"]): row for row in evaluate(fingerprints())}
    assert len(rows) == 4
    for classifier in ("elm", "dnn"):
        by_slice, by_patient = rows[classifier, "slice"], rows[classifier, "patient"]
        assert min(by_slice["accuracy"], by_slice["precision_at_5_images"]) > 0.95
        low, high = by_patient["intervals"]["precision_at_5"]
        assert low < 0.5 < high < 0.8
        assert (by_patient["cases"], by_patient["patients"]) == (320, 40)
        assert by_patient["query_seconds"] > 0.5


def test_without_patients_nothing_claims_to_be_by_patient():
    assert {row["split"] for row in evaluate(fingerprints(4, named=False))} == {"slice"}


def test_too_few_patients_are_refused():
    with pytest.raises(DicomCadError, match="three patients"):
        evaluate(fingerprints(5))


def test_measures_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.choice(list("abc"), 200)
    predicted = np.where(random.random(200) < 0.5, truth, random.choice(list("abc"), 200))
    assert measures.classification(truth, predicted) == pytest.approx(
        {
            "sensitivity": metrics.recall_score(truth, predicted, average="macro"),
            "specificity": np.mean(
                [metrics.recall_score(truth != name, predicted != name) for name in "abc"]
            ),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "error_rate": metrics.zero_one_loss(truth, predicted),
            "f_measure": metrics.f1_score(truth, predicted, average="macro"),
        }
    )
    expected = metrics.average_precision_score(truth == "a", -np.arange(200))
    assert measures.average_precision(truth == "a") == pytest.approx(expected)


def test_more_slices_of_the_same_patients_do_not_narrow_the_interval():
    values, patients = np.arange(20) % 2.0, np.arange(20).astype(str)
    assert measures.interval(values, patients) == measures.interval(values.repeat(50), patients.repeat(50))
    assert measures.interval(np.ones(20), patients)[0] < 0.9
