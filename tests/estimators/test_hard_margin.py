import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import load_iris, make_blobs, make_circles

from widemargin import SVC, HardMarginSVC, NotSeparableError, UndecidedError


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_is_the_limit_of_a_large_c(n_classes):
    X, y = make_blobs(120, 3, centers=n_classes, cluster_std=0.5, random_state=2)
    ours = HardMarginSVC().fit(X, y)
    theirs = svm.SVC(kernel="linear", C=1e6, tol=1e-9).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4, err_msg=name)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_allclose(ours.margin_, 1 / np.linalg.norm(ours.coef_, axis=1))
    assert ours.certificate_.status == "optimal"
    assert ours.certificate_.gap < 1e-9 * ours.certificate_.primal_objective
    assert (pickle.loads(pickle.dumps(ours)).predict(X) == y).all()


def test_the_error_names_the_pair_and_carries_the_witness():
    iris = load_iris()
    with pytest.raises(ValueError, match=r"'versicolor' and 'virginica'.*soft margin") as caught:
        HardMarginSVC().fit(iris.data, iris.target_names[iris.target])
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, NotSeparableError)
    rows, weights = error.witness.rows, error.witness.weights
    assert_allclose((weights * (2 * iris.target[rows] - 3)) @ iris.data[rows], 0, atol=1e-12)


def test_without_an_intercept():
    model = HardMarginSVC(fit_intercept=False).fit([[1, 1], [-1, 1]], ["a", "b"])
    assert_allclose([*model.hyperplane_.w, model.hyperplane_.b], [-1, 0, 0], atol=1e-15)
    assert_allclose(model.dual_coef_ @ model.support_vectors_, model.coef_, atol=1e-15)


def test_a_margin_too_fine_for_a_float_plane_is_not_passed_off_as_a_model():
    with pytest.raises(UndecidedError, match="at most"):
        HardMarginSVC().fit([[1.0], [np.nextafter(1, 2)]], [0, 1])


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("n_rows", [400, 3500])
def test_the_hard_margin_in_a_kernels_space(kernel, n_rows):
    X, y = make_circles(n_rows, noise=0.06, factor=0.4, random_state=0)
    ours = SVC(kernel=kernel, C=np.inf, coef0=1).fit(X, y)
    theirs = svm.SVC(kernel=kernel, C=1e7, coef0=1, tol=1e-8).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), rtol=1e-3, atol=1e-3)
    assert ((2 * y - 1) * ours.signed_distance(X)).min() == pytest.approx(ours.margin_, rel=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rbf_separates_random_labels(fit_intercept):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((600, 4)), rng.choice([-1, 1], 600)
    model = HardMarginSVC(kernel="rbf", gamma=1, fit_intercept=fit_intercept).fit(X, y)
    assert (y * model.decision_function(X)).min() == pytest.approx(1, abs=1e-6)


def test_rbf_is_undecided_when_precision_runs_out_and_refuses_only_equal_rows():
    with pytest.raises(UndecidedError, match="Undecided"):
        HardMarginSVC(kernel="rbf", gamma=1e-3).fit(np.c_[0:40], np.arange(40) % 2)
    with pytest.raises(NotSeparableError) as caught:
        HardMarginSVC(kernel="rbf").fit([[0], [1], [2], [1]], [0, 0, 1, 1])
    assert caught.value.witness.rows.tolist() == [1, 3]


@pytest.mark.parametrize("kernel", ["poly", "precomputed"])
def test_a_witness_in_a_polynomials_space(kernel):
    X, y = np.c_[0:9] / 4, np.arange(9) % 2
    given = (X @ X.T + 1) ** 2 if kernel == "precomputed" else X
    with pytest.raises(NotSeparableError) as caught:
        HardMarginSVC(kernel=kernel, degree=2, coef0=1).fit(given, y)
    rows, weights = caught.value.witness.rows, caught.value.witness.weights
    assert_allclose((weights * (2 * y[rows] - 1)) @ X[rows] ** [0, 1, 2], 0, atol=1e-14)


def test_the_sigmoid_kernel_is_refused():
    with pytest.raises(ValueError, match="not an inner product"):
        HardMarginSVC(kernel="sigmoid").fit([[0], [1]], [0, 1])


def test_the_first_pair_that_does_not_separate_is_named():
    with pytest.raises(NotSeparableError, match="Classes 0 and 1"):
        HardMarginSVC().fit([[0], [2], [1], [3], [1.5], [2.5]], [0, 0, 1, 1, 2, 2])


def test_a_class_without_weight_brings_no_warning_of_scale():
    X = np.c_[100 * np.arange(6), np.arange(6) % 2]
    model = HardMarginSVC().fit(X, [0, 0, 1, 1, 2, 2], [1, 1, 1, 1, 0, 0])
    assert model.predict(X).tolist() == [0, 0, 1, 1, 1, 1]
