import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from dicom_cad.features import packet_entropy
from dicom_cad.features.entropy import shannon, tsallis, tsallis_terms
from dicom_cad.features.packet_entropy import grey_levels, packet_entropies
from dicom_cad.features.transformers import WaveletApproximation, WaveletPacketEntropy
from dicom_cad.learning.gepsvm import GEPSVM

histograms = arrays(int, 6, elements=st.integers(0, 50)).filter(np.any)
indices = st.floats(0.1, 3)


def test_closed_forms():
    assert shannon([3] * 8) == pytest.approx(3)
    assert tsallis([3] * 8, 0.8) == pytest.approx((8**0.2 - 1) / 0.2)
    assert tsallis([1, 3], 2) == pytest.approx(1 - 1 / 16 - 9 / 16)
    assert shannon([0, 7, 0]) == tsallis([0, 7, 0]) == tsallis([0, 0]) == 0


@given(histograms)
def test_tsallis_meets_shannon_at_one_but_in_nats(counts):
    for q in (1, 1 - 1e-12, 1 + 1e-12):
        assert tsallis(counts, q) == pytest.approx(shannon(counts) * np.log(2))


@given(histograms, histograms, indices)
def test_independent_systems_are_pseudo_additive(first, second, q):
    a, b = tsallis(first, q), tsallis(second, q)
    assert tsallis(np.outer(first, second).ravel(), q) == pytest.approx(a + b + (1 - q) * a * b)


@given(histograms, indices)
def test_the_table_gives_the_same_entropy(counts, q):
    assert tsallis_terms(counts.sum(), q)[counts].sum() == pytest.approx(tsallis(counts, q))


@pytest.mark.parametrize("brightest", [1, 255, 10**9])
def test_features_match_a_plain_reading_of_the_paper(brightest):
    image = (
        np.random.default_rng(0).integers(brightest + 1, size=(64, 64)).astype(np.min_scalar_type(brightest))
    )
    expected = []
    for node in pywt.WaveletPacket2D(image.astype(float), "haar", maxlevel=2).get_level(2):
        shares = np.unique(np.rint(np.rint(4 * node.data) / 4), return_counts=True)[1] / node.data.size
        expected.append([(1 - np.sum(shares**0.8)) / (0.8 - 1), -np.sum(shares * np.log2(shares))])
    found = np.column_stack([packet_entropies(image), packet_entropies(image, q=None)])
    np.testing.assert_allclose(found, expected)


@given(arrays(np.uint8, (16, 16)), st.integers(1, 4))
def test_integers_and_floats_round_to_the_same_grey_levels(image, level):
    np.testing.assert_array_equal(grey_levels(image, level=level), grey_levels(image * 1.0, level=level))


@pytest.mark.parametrize(
    "transformer",
    [WaveletPacketEntropy(), WaveletPacketEntropy("shannon", wavelet="db2"), WaveletApproximation()],
)
def test_scikit_learn_checks(transformer):
    results = check_estimator(transformer, on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
@pytest.mark.parametrize("width", [1, 300, 2047, 2048, 2049, 30_000])
def test_every_level_is_counted_whatever_the_range(dtype, width):
    levels = np.random.default_rng(0).integers(-7, width - 7, (16, 4096)).astype(dtype)
    levels[:, :2] = -7, width - 8
    expected = [np.bincount(band + 7) for band in levels]
    assert np.array_equal(packet_entropy.histograms(levels), expected)


def test_a_pipeline_takes_stacked_or_flattened_images():
    labels = np.arange(60) % 2
    images = np.random.default_rng(0).integers(
        64 + 128 * labels[:, None, None], size=(60, 32, 32), dtype=np.uint8
    )
    pipeline = make_pipeline(WaveletPacketEntropy(), GEPSVM(gamma=0.5, delta=0.1, n_planes=8))
    assert pipeline.fit(images[:40], labels[:40]).score(images[40:], labels[40:]) == 1
    flattened = WaveletPacketEntropy().fit_transform(images.reshape(60, -1))
    np.testing.assert_array_equal(flattened, pipeline[0].transform(images))
    assert len(pipeline[0].get_feature_names_out()) == 16
