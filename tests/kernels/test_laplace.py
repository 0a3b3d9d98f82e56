"""The Laplace kernel, against the matrix that a user would precompute."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm

import widemargin as wm


def sample(n, width, spread=1.0):
    """Some rows are repeated, and some nearly so."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, width)) * (rng.random((n, width)) < 0.7) * spread
    X[10:20], X[30:40] = X[:10], X[20:30] * (1 + 1e-4)
    return X, np.sin(X[:, 0] / spread * 2) + 0.3 * rng.standard_normal(n)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_kind_matches_libsvm_on_the_precomputed_matrix(name, storage):
    X, values = sample(300, 5)
    y, K = values if "SVR" in name else values > 0, np.exp(-0.7 * cdist(X, X[:200]))
    ours = getattr(wm, name)(kernel="laplace", gamma=0.7, tol=1e-7).fit(storage(X[:200]), y[:200])
    theirs = getattr(svm, name)(kernel="precomputed", tol=1e-7).fit(K[:200], y[:200])
    method = "predict" if "SVR" in name else "decision_function"
    assert_allclose(getattr(ours, method)(storage(X)), getattr(theirs, method)(K), atol=1e-4)


@pytest.mark.parametrize(("width", "spread"), [(1, 1), (8, 1), (120, 1), (3, 300)])
def test_a_fit_in_single_precision_still_meets_the_optimality_conditions(width, spread):
    X, values = sample(2500, width, spread)
    signs = np.where(values > 0, 1, -1)
    model = wm.SVC(kernel="laplace", gamma=0.5, C=100).fit(X, signs)
    alphas = np.zeros(len(X))
    alphas[model.support_] = np.abs(model.dual_coef_[0])
    scores = np.exp(-0.5 * cdist(X, X)) @ (alphas * signs) + model.intercept_
    assert (signs * scores)[alphas < 100].min() > 1 - 1.5e-3
    assert (signs * scores)[alphas > 0].max() < 1 + 1.5e-3
    assert_allclose(model.decision_function(X), scores, atol=1e-4)


def test_the_default_gamma_does_not_depend_on_the_unit():
    X, values = sample(200, 4)
    one, other = (wm.SVR(kernel="laplace").fit(X * k, values).predict(X * k) for k in (1, 1000))
    assert_allclose(one, other, atol=5e-3)
