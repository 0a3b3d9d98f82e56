import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import load_iris, make_blobs

from widemargin import HardMarginSVC, NotSeparableError, UndecidedError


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
