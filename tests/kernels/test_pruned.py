"""Skipping negligible kernel values changes neither the optimum nor a score."""

import numpy as np
import pytest
from kernel_checks import kernel_matrix, violation
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import widemargin as wm
from widemargin.data.rows import Rows
from widemargin.kernels.functions import KINDS, Kernel
from widemargin.kernels.partition import Partition
from widemargin.kernels.pruned import PrunedBlock
from widemargin.models import kernel as kernel_model
from widemargin.runtime.threads import Workers
from widemargin.solvers.dual import decomposition

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")


def local_data(form, n=4500, seed=0):
    """Rows, values and a gamma at which most kernel values are negligible."""
    rng = np.random.default_rng(seed)
    points, groups = rng.random((n, 3)), rng.geometric(0.15, n).clip(max=30) - 1
    values = np.sin(7 * points[:, 0] + groups) + points[:, 1] + 0.3 * rng.standard_normal(n)
    X = np.c_[points, np.eye(30)[groups]]
    if form == "rotated":
        X = X @ np.linalg.qr(np.random.default_rng(9).standard_normal((33, 33)))[0] + 1e4
    if form in ("map", "outliers"):
        X = points[:, :2] * 8
        X[: 5 * (form == "outliers")] += 1e7
    if form == "duplicates":
        X, values = X[np.arange(n) % 3000], values[np.arange(n) % 3000]
    return sparse.csr_array(X) if form == "sparse" else X, values, 25.0


@pytest.mark.parametrize("form", ["groups", "rotated", "map", "outliers"])
def test_the_bound_holds_for_training_rows_and_new_ones(form):
    (X, _, gamma), new = local_data(form, 2000), local_data(form, 2000, seed=1)[0]
    new[::50] += np.random.default_rng(2).standard_normal(X.shape[1])
    cells = Partition.find(Kernel(KINDS["rbf"], gamma), Rows(X))
    near, taken = cells.around(Rows(new), Workers())
    for other, Z, index in ((cells, X, np.arange(2000)), (near, new, taken)):
        K = np.exp(-gamma * cdist(Z[index], X, "sqeuclidean"))
        for negligible in (1e-3, 1e-12):
            is_kept = other.is_near(cells, negligible)[np.ix_(other.cell_of[index], cells.cell_of)]
            assert K[~is_kept].max() <= negligible
            assert is_kept.mean() < 0.4


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["groups", "rotated", "map"])
def test_blocks_of_rows_in_any_order(form, precision):
    (X, _, gamma), rng = local_data(form, 2000), np.random.default_rng(1)
    cells = Partition.find(Kernel(KINDS["rbf"], gamma), Rows(X))
    whole = PrunedBlock(cells, np.arange(2000), precision, cells.is_near(cells, 1e-16))
    one, other, factors = (
        rng.integers(2000, size=300),
        rng.integers(2000, size=700),
        rng.random((2, 300)),
    )
    K, error = (
        np.exp(-gamma * cdist(X[one], X[other], "sqeuclidean")),
        500 * np.finfo(precision).eps,
    )
    assert_allclose(whole.restrict(one).block(whole.restrict(other)), K, atol=error)
    sums = whole.restrict(one).product(factors, whole.restrict(other), edges=np.array([0, 90, 300]))
    assert_allclose(sums, [factors[:, :90] @ K[:90], factors[:, 90:] @ K[90:]], atol=10 * error)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        *((wm.SVC(C=10), form) for form in ("rotated", "map", "outliers", "sparse", "duplicates")),
        (wm.SVC(C=10, tol=1e-7), "groups"),
        (wm.SVC(shrinking=False), "groups"),
        (wm.NuSVC(nu=0.4), "groups"),
        (wm.SVR(), "groups"),
        (wm.NuSVR(), "map"),
        (wm.OneClassSVM(nu=0.2), "groups"),
    ],
    ids=str,
)
def test_the_optimum_holds_without_pruning(model, form, spy, monkeypatch):
    monkeypatch.setattr(kernel_model, "PRUNE_FROM", 0)
    products, selections = spy(PrunedBlock, "product"), spy(decomposition, "select_neighbourhoods")
    X, values, gamma = local_data(form)
    y = values if "SVR" in str(model) else values > 0.5
    assert model.set_params(gamma=gamma).fit(X, y).certificate_.status == "optimal"
    assert violation(model, X, y) <= 1.5 * model.tol
    assert products
    assert selections

    products.clear()
    new = sparse.csr_array(local_data(form, 900, seed=1)[0]).toarray()
    new[::40] += 3  # far from every cell
    expected = kernel_matrix(model, new, X) @ model.dual_coef_.T + model.intercept_
    scores = getattr(model, "decision_function", model.predict)(new)
    assert_allclose(scores, np.ravel(expected), atol=1e-8)
    assert products


def test_many_classes_on_any_number_of_threads(monkeypatch):
    X, values, gamma = local_data("groups", 9000)
    y, options = np.digitize(values, [0, 1]), {"gamma": gamma, "decision_function_shape": "ovo"}
    whole = (one := wm.SVC(**options, n_jobs=1).fit(X, y)).decision_function(X[:500])
    monkeypatch.setattr(kernel_model, "PRUNE_FROM", 0)
    three = wm.SVC(**options, n_jobs=3).fit(X, y)
    assert_array_equal(one.dual_coef_, three.dual_coef_)
    assert_array_equal(one.decision_function(X), three.decision_function(X))
    assert_allclose(one.decision_function(X[:500]), whole, atol=1e-11)
    assert_allclose(one.decision_function(X[:1] + 50), [one.intercept_])


def test_data_without_locality_has_no_cells():
    X = np.random.default_rng(0).standard_normal((5000, 20))
    assert Partition.find(Kernel(KINDS["rbf"], 1 / 20), Rows(X)) is None
