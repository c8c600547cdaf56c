import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_cad.triage.assessment import Verdict
from dicom_cad.triage.thresholds import Thresholds, set_thresholds

PROBABILITIES = st.lists(st.floats(0, 1), min_size=1, max_size=200)


@pytest.mark.parametrize(
    ("probability", "verdict"),
    [
        (0.19, Verdict.NORMAL),
        (0.2, Verdict.UNDETERMINED),
        (0.7, Verdict.ABNORMAL),
        (np.nan, Verdict.UNDETERMINED),
    ],
)
def test_verdicts(probability, verdict):
    assert Thresholds(0.2, 0.7).verdict(probability) is verdict


@given(PROBABILITIES, PROBABILITIES)
def test_few_are_missed_and_few_falsely_flagged(normal, abnormal):
    thresholds = set_thresholds(normal + abnormal, [False] * len(normal) + [True] * len(abnormal))
    assert thresholds.lower < thresholds.upper
    assert np.mean(np.array(abnormal) < thresholds.lower) <= 0.02
    assert np.mean(np.array(normal) >= thresholds.upper) <= 0.05
