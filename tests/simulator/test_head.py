import numpy as np
import pytest

import dicom_cad
from dicom_cad.errors import DicomCadError
from dicom_cad.simulator.head import Lesion, _render, make_head
from dicom_cad.simulator.study import make_series


def test_a_seed_is_one_head():
    first = make_head(3, slices=3)
    _render.cache_clear()
    np.testing.assert_array_equal(make_head(3, slices=3).volume.pixels, first.volume.pixels)
    assert np.abs(make_head(4, slices=3).volume.pixels - first.volume.pixels).mean() > 20
    assert not first.lesion_mask.any()


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1)])
def test_the_mask_is_where_the_lesion_is(side, sign):
    shape = {"slices": 12, "matrix": (192, 160), "tilt": 15}
    head, healthy = make_head(1, Lesion(side, "cyst", "parietal", 36), **shape), make_head(1, **shape)
    volume, mask = head.volume, head.lesion_mask
    assert volume.pixels[mask].mean() > 2 * healthy.volume.pixels[mask].mean()
    index, rows, columns = np.nonzero(mask)
    across = columns * volume.pixel_spacing[1]
    assert (sign * (volume.positions[index, 0] + across) > 0).all()  # DICOM's x runs to the patient's left.
    assert rows.mean() > 96
    assert np.ptp(across) == pytest.approx(36, abs=7)


def test_fluid_is_dark_in_other_contrasts():
    t2, flair, t1 = (make_head(slices=5, contrast=name).volume.pixels for name in ("t2", "flair", "t1"))
    assert max(flair[t2 > 850].mean(), t1[t2 > 850].mean()) < 150


def test_wrong_arguments():
    for wrong in ({"slices": 0}, {"matrix": (9000, 256)}, {"contrast": "ct"}, {"seed": -1}):
        with pytest.raises(DicomCadError):
            make_head(**wrong)
    with pytest.raises(DicomCadError, match="left, right"):
        Lesion(side="up")


@pytest.mark.parametrize("seed", range(3))
def test_the_bundled_model_calls_a_healthy_head_normal(seed):
    (result,) = dicom_cad.predict(make_series(make_head(seed, tilt=10 * seed)))
    assert result.verdict == "normal"


@pytest.mark.parametrize(
    "lesion",
    [
        Lesion("right", "glioma", "frontal"),
        Lesion("left", "metastasis", "parietal"),
        Lesion("right", "meningioma", "parietal"),
        Lesion("left", "infarct", "temporal"),
        Lesion("left", "cyst", "occipital"),
    ],
)
def test_the_bundled_model_finds_each_kind_of_lesion(lesion):
    head = make_head(7, lesion, matrix=(320, 256))
    (result,) = dicom_cad.predict(make_series(head))
    assert (result.verdict, result.regions[0].side) == ("abnormal", lesion.side)
    assert head.lesion_mask[result.regions[0].key_slice].any()
