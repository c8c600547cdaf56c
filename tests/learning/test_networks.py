import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles
from sklearn.utils.estimator_checks import check_estimator

from dicom_cad.learning.dnn import DNNClassifier
from dicom_cad.learning.elm import ELMClassifier
from dicom_cad.learning.network import forward


@pytest.mark.parametrize(
    "estimator", [ELMClassifier(50), DNNClassifier((8, 6), pretrain_iter=15, finetune_iter=15)]
)
def test_scikit_learn_conventions(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("estimator", [ELMClassifier(random_state=0), DNNClassifier(random_state=0)])
def test_a_ring_is_told_from_its_centre(estimator):
    X, y = make_circles(400, noise=0.08, factor=0.4, random_state=0)
    X /= X.std(axis=0)
    assert estimator.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97
    assert (forward(X, estimator.layers_).argmax(axis=1) == estimator.predict(X)).all()


def test_the_pseudo_inverse_fits_any_labels_with_as_many_units_as_samples():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 6)), random.integers(3, size=40)
    scores = ELMClassifier(40, alphas=(), random_state=0).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, np.eye(3)[y], atol=1e-6)


def test_fine_tuning_starts_from_the_greedy_layers_and_improves_on_them():
    X, y = make_blobs(300, 8, centers=4, cluster_std=6, random_state=0)
    X /= X.std(axis=0)
    brief = DNNClassifier((16, 12, 8), alpha=0, pretrain_iter=20, finetune_iter=1, random_state=0).fit(X, y)
    assert [layer.shape for layer in brief.layers_] == [(9, 16), (17, 12), (13, 8), (9, 4)]
    assert brief.loss_ <= brief.pretrained_loss_ < np.log(4) / 2
    tuned = brief.set_params(finetune_iter=100).fit(X, y)
    assert tuned.loss_ < tuned.pretrained_loss_ / 2
