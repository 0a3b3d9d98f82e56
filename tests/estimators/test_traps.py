"""Small inputs on which other SVM libraries hang, or give a wrong model without a word."""

import numpy as np
import pytest
from kernel_checks import violation
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin import SVC, SVR, LinearSVC, NotSeparableError, NuSVC, OneClassSVM, ScaleWarning

rng = np.random.default_rng(0)
Z = rng.standard_normal((40, 2))
z = Z[:, 0] + 0.5 * rng.standard_normal(40) > 0


def column(*values):
    return np.array(values, dtype=float)[:, None]


def test_infinite_c_on_inseparable_rows():
    with pytest.raises(NotSeparableError) as caught:
        SVC(kernel="linear", C=np.inf).fit(column(0, 1, 2), [0, 1, 0])
    assert_allclose(caught.value.witness.weights, [0.5, 1, 0.5])


@pytest.mark.parametrize(("kernel", "offset"), [("linear", 1e4), ("linear", 1.7e9), ("rbf", 1.7e9)])
def test_an_offset_only_moves_the_model(kernel, offset):
    X, y = column(0, 1, 2, 3), [0, 0, 1, 1]
    moved, plain = (SVC(kernel=kernel).fit(X + shift, y) for shift in (offset, 0))
    assert_allclose(moved.decision_function(X + offset), plain.decision_function(X), atol=1e-6)


def test_the_intercept_is_not_penalised():
    assert LinearSVC().fit(X := column(100, 101, 103, 104), y := [0, 0, 1, 1]).score(X, y) == 1


def test_the_hinge_on_unequal_scales_reaches_the_optimum():
    model = LinearSVC(loss="hinge").fit(Z * [1, 1e3], z)
    with pytest.warns(ScaleWarning):
        by_smo = SVC(kernel="linear", tol=1e-7).fit(Z * [1, 1e3], z)
    assert_allclose(model.coef_ * [1, 1e3], by_smo.coef_ * [1, 1e3], atol=0.02)


def test_unequal_scales_reach_the_optimum():
    with pytest.warns(ScaleWarning):
        model = SVC(kernel="linear").fit(Z * [1, 1e5], z)
    assert violation(model, Z * [1, 1e5], z) <= 1.5e-3


def test_a_hopeless_polynomial_ends_and_says_how_close_it_got():
    with pytest.warns(ConvergenceWarning, match="not optimal.*still violated by"):
        assert SVC(kernel="poly", gamma=1).fit(Z + 100, z).n_iter_ < 20_000


def test_regression_with_infinite_c_fits_the_tube_or_says_that_it_cannot():
    assert np.abs(SVR(C=np.inf, gamma=2).fit(Z, z).predict(Z) - z).max() < 0.102
    with pytest.warns(ConvergenceWarning):
        SVR(C=np.inf, kernel="linear").fit(Z, z)


def test_epsilon_that_covers_the_target():
    with pytest.warns(ScaleWarning, match="epsilon=0.1 covers the whole target"):
        SVR().fit(column(*range(10)), 1e-3 * np.arange(10))


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_weight_zero_is_deletion(kernel):
    X, y = column(0, 1, 2, 10, 11, 12), [0, 0, 0, 1, 1, 1]
    X = X @ X.T if kernel == "precomputed" else X
    model = SVC(kernel=kernel).fit(X, y, [0, 0, 1, 1, 1, 1])
    assert (model.support_.tolist(), model.predict(X).tolist()) == ([2, 3], y)


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_with_no_weight(absent, probability):
    X, y = column(0, 1, 10, 11, 20, 21), np.array([0, 0, 1, 1, 2, 2])
    model = SVC(probability=probability).fit(X, y, y != absent)
    assert model.classes_.tolist() == [0, 1, 2]
    assert_array_equal(model.predict(X[y != absent]), y[y != absent])
    assert absent not in model.decision_function(X).argmax(axis=1)


def test_a_weight_of_five_is_five_copies():
    weights, options = np.r_[5, np.ones(39, int)], {"class_weight": "balanced", "tol": 1e-10}
    weighted = SVC(**options).fit(Z, z, weights)
    copied = SVC(**options).fit(Z.repeat(weights, axis=0), z.repeat(weights))
    assert_allclose(weighted.decision_function(Z), copied.decision_function(Z), atol=1e-8)


def test_nu_honours_class_weights():
    weighted = NuSVC(nu=0.3, class_weight={True: 3}, gamma=0.5).fit(Z, z)
    assert_allclose(weighted.dual_coef_, NuSVC(nu=0.3, gamma=0.5).fit(Z, z, 1 + 2 * z).dual_coef_)


def test_a_nu_that_leaves_no_margin_gives_the_larger_class():
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        model = NuSVC(kernel="linear", nu=0.05).fit(Z, z)
    assert model.score(Z, z) == max(z.mean(), 1 - z.mean())


def test_a_tie_goes_to_the_second_class():
    assert SVC().fit(column(1, 1), [0, 1]).predict(column(1)).tolist() == [1]


def test_predictions_agree_with_probabilities():
    model = SVC(probability=True).fit(X := column(0, 1, 2), [0, 1, 2])
    assert model.predict(X).tolist() == model.predict_proba(X).argmax(axis=1).tolist() == [0, 1, 2]


def test_deprecated_means_off():
    assert not hasattr(SVC(probability="deprecated").fit(Z, z), "predict_proba")


@pytest.mark.parametrize("nu", [1e-5, 0.1, 0.5, 1])
@pytest.mark.parametrize("X", [Z, np.ones((5, 2)), rng.standard_normal((3000, 3))])
def test_at_most_a_share_nu_is_flagged(X, nu):
    assert (OneClassSVM(nu=nu).fit_predict(X) < 0).mean() <= nu


@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "SVR"])
def test_empty_columns_change_nothing_but_gamma(name):
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((80, 30), density=0.3, rng=0, format="csr"), rng.integers(3, size=80)
    wide = sparse.csr_matrix(
        (X.data, X.indices.astype("i4") * 999, X.indptr.astype("i4")), (80, 30_000)
    )
    options = {"tol": 1e-8} | ({"intercept_scaling": 1} if name == "LinearSVC" else {})
    ours, theirs = (getattr(module, name)(**options).fit(wide, y) for module in (wm, svm))
    method = "predict" if name == "SVR" else "decision_function"
    for rows in wide, wide[:1]:
        np.testing.assert_allclose(*(getattr(m, method)(rows) for m in (ours, theirs)), atol=1e-3)
    assert ours.set_params(warm_start=True).fit(wide, y).certificate_.status == "optimal"


@pytest.mark.parametrize("overlaps", [False, True])
def test_classes_far_apart_reach_the_same_optimum(overlaps):
    X, y = make_blobs(1500, 5, centers=3, center_box=(-30, 30), random_state=0)
    y[7] = (y[7] + overlaps) % 3
    ours, theirs = (module.SVC(kernel="linear", tol=1e-5).fit(X, y) for module in (wm, svm))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_many_small_planes_are_solved_together(loss):
    X, y = make_blobs(240, 6, centers=12, cluster_std=3, random_state=0)
    options = {"loss": loss, "intercept_scaling": 1, "tol": 1e-9, "class_weight": {3: 2.0}}
    ours = wm.LinearSVC(**options).fit(X / 5, y)
    theirs = svm.LinearSVC(max_iter=10**6, **options).fit(X / 5, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
