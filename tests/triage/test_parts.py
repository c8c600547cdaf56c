import numpy as np
import pytest
from scipy import ndimage

from dicom_cad.triage.regional.findings import _parts


@pytest.mark.parametrize("share", [0, 0.02, 0.1, 0.3, 1])
def test_the_parts_of_a_map_are_those_that_scipy_finds(share):
    found = np.random.default_rng(0).random((7, 20, 24)) < share
    labels, count = _parts(found.astype(np.float32))
    expected, expected_count = ndimage.label(found, ndimage.generate_binary_structure(3, 2))
    assert count == expected_count == labels.max() and ((labels > 0) == found).all()
    assert len(set(zip(labels[found], expected[found], strict=True))) == count
