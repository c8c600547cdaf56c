import numpy as np
import pytest

from dicom_cad.errors import DicomCadError
from dicom_cad.learning.model_file import read_model_file, write_model_file
from dicom_cad.triage.models import BUNDLED_MODEL, load_model
from dicom_cad.triage.validation import require_validated


def test_the_bundled_model_is_small_validated_and_not_fitted_on_the_external_set():
    model = load_model()
    require_validated(model)
    assert BUNDLED_MODEL.stat().st_size < 5e6
    assert "tumours" not in model.card["training"]["sites"]


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"method": "quantum"}, {}, "does not know"),
        ({"features_version": 99}, {}, "another version"),
        ({"thresholds": {"lower": 0.9, "upper": 0.1}}, {}, "damaged"),
        ({"card": None}, {}, "damaged"),
        ({}, {"projection": np.zeros((3, 3))}, "damaged"),
        ({}, {"calibration": np.full((2, 2), np.nan)}, "damaged"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, header, arrays, message):
    bundled = read_model_file(BUNDLED_MODEL)
    write_model_file(tmp_path / "model", bundled.header | header, bundled.arrays | arrays)
    with pytest.raises(DicomCadError, match=message):
        load_model(tmp_path / "model")
