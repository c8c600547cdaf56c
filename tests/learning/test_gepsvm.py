import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import linalg
from sklearn.metrics.pairwise import euclidean_distances, polynomial_kernel, rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from dicom_cad.learning.gepsvm import GEPSVM
from dicom_cad.learning.planes import KERNELS, Planes


def rings(count, seed=0):
    random = np.random.default_rng(seed)
    labels, angles = np.arange(count) % 2, random.uniform(0, 2 * np.pi, count)
    radii = 1 + labels + random.normal(0, 0.08, count)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), labels


def test_cross_planes_are_recovered_exactly():
    x = np.linspace(-3, 3, 20)
    points = np.vstack([np.column_stack([x, 2 * x + 1]), np.column_stack([x, 3 - x])])
    fitted = GEPSVM("linear", delta=1e-9, scaling="none").fit(points, ["rising"] * 20 + ["falling"] * 20)
    # The distances from (0, 0) to x + y = 3 and to 2x − y = −1.
    np.testing.assert_allclose(fitted.planes_.distances(np.zeros((1, 2))), [[3 / 2**0.5, 1 / 5**0.5]], 1e-6)
    assert list(fitted.predict([[10, 21], [10, -7]])) == ["rising", "falling"]


@pytest.mark.parametrize("kernel", KERNELS)
def test_xor(kernel):
    points, labels = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    assert list(GEPSVM(kernel).fit(points, labels).predict(points)) == labels


def test_rings_need_the_kernel():
    assert GEPSVM("linear").fit(*rings(200)).score(*rings(200, 1)) < 0.7
    assert GEPSVM("rbf", gamma=0.1).fit(*rings(200)).score(*rings(200, 1)) > 0.97


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        ("linear", lambda a, _: a),
        ("rbf", lambda a, b: rbf_kernel(a, b, 0.3)),
        ("poly", lambda a, b: polynomial_kernel(a, b, 2, 0.3)),
        ("laplacian", lambda a, b: np.exp(-(0.3**0.5) * euclidean_distances(a, b))),
    ],
)
def test_planes_solve_the_papers_eigenproblem(kernel, function):
    (points, labels), (new, _) = rings(40), rings(10, 1)
    design = np.column_stack([function(points, points), -np.ones(40)])
    expected = []
    for side in (0, 1):
        own, other = design[labels == side], design[labels != side]
        z = linalg.eigh(other.T @ other, own.T @ own + 0.1 * np.eye(design.shape[1]))[1][:, -1]
        expected.append(np.abs(function(new, points) @ z[:-1] - z[-1]) / np.linalg.norm(z[:-1]))
    fitted = GEPSVM(kernel, gamma=0.3, delta=0.1, scaling="none").fit(points, labels)
    np.testing.assert_allclose(fitted.planes_.distances(new).T, expected, rtol=1e-4, atol=1e-7)


def test_whitening_undoes_any_mixing_and_ignores_dead_features():
    points, labels = rings(80)
    mixed = np.column_stack([points @ [[30, 29], [1, 2]] + 5, np.full(80, 0.7), points[:, 0]])
    scores = [
        GEPSVM(gamma=0.2, scaling="whiten").fit(x, labels).decision_function(x) for x in (points, mixed)
    ]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_a_path_and_its_first_planes_equal_separate_fits():
    points, labels = rings(60)
    _, planes = GEPSVM(n_planes=5).path(points, labels, [1.0, 0.01])
    alone = GEPSVM(n_planes=2, delta=0.01).fit(points, labels)
    np.testing.assert_allclose(planes.first(2).scores(points), alone.decision_function(points), atol=1e-6)


def test_the_reduced_kernel_holds_no_matrix_of_all_rows():
    points, labels = rings(60_000)
    tracemalloc.start()
    fitted = GEPSVM(gamma=0.5, n_centres=100, n_planes=4, norm="spread", delta=1).fit(points, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 100 * 8 / 3
    assert fitted.score(*rings(2000, 1)) > 0.99


def test_planes_survive_as_arrays_and_work_in_single_precision():
    points, labels = rings(1500)
    planes = GEPSVM(n_centres=30, n_planes=3, delta=1, scaling="whiten").fit(points, labels).planes_
    arrays = planes.to_arrays("first/")
    single = Planes.from_arrays(arrays, "first/").distances(points.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, planes.distances(points), atol=1e-4)
    for name, value in (("normals", np.zeros((29, 2, 3))), ("mean", np.full(2, np.nan)), ("kernel", "cubic")):
        with pytest.raises(ValueError, match="inconsistent"):
            Planes.from_arrays(arrays | {f"first/{name}": value}, "first/")


def test_using_a_paper_model_does_not_import_scikit_learn():
    code = (
        "import sys, dicom_cad.triage.paper, dicom_cad.triage.validation; sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("parameters", [{"kernel": "cubic"}, {"delta": -1}, {"gamma": 0}, {"n_planes": 0}])
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        GEPSVM(**parameters).fit(*rings(10))


@pytest.mark.parametrize(
    "estimator", [GEPSVM(), GEPSVM("linear"), GEPSVM(n_planes=3, scaling="whiten", norm="spread")]
)
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
