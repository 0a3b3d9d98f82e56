"""The Tanimoto kernel, against the matrix that a user would precompute."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV, KFold

import widemargin as wm


def tanimoto(A, B):
    products = A @ B.T
    unions = (A**2).sum(axis=1)[:, None] + (B**2).sum(axis=1) - products
    return np.divide(products, unions, out=np.ones_like(products), where=unions > 0)


def molecules(form, n=300):
    """Every tenth row is all zeros."""
    rng = np.random.default_rng(0)
    X = {
        "bits": lambda: (rng.random((n, 512)) < 0.03) * 1.0,
        "counts": lambda: rng.poisson(0.8, (n, 120)) * 1.0,
        "signed": lambda: rng.standard_normal((n, 6)) * 10.0 ** rng.integers(-1, 2, (n, 1)),
    }[form]()
    X[::10] = 0
    values = X @ rng.standard_normal(X.shape[1])
    return X, values / values.std() + 0.2 * rng.standard_normal(n)


def test_on_bits_the_reference_is_the_jaccard_index():
    X, _ = molecules("bits")
    assert_allclose(tanimoto(X, X), 1 - cdist(X, X, "jaccard"), atol=1e-15)


@pytest.mark.parametrize("storage", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize("form", ["bits", "counts", "signed"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_kind_matches_libsvm_on_the_precomputed_matrix(name, form, storage):
    X, values = molecules(form)
    y, K = values if "SVR" in name else values > 0, tanimoto(X, X[:200])
    ours = getattr(wm, name)(kernel="tanimoto", tol=1e-7).fit(storage(X[:200]), y[:200])
    theirs = getattr(svm, name)(kernel="precomputed", tol=1e-7).fit(K[:200], y[:200])
    method = "predict" if "SVR" in name else "decision_function"
    assert_allclose(getattr(ours, method)(storage(X)), getattr(theirs, method)(K), atol=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
@pytest.mark.parametrize("form", ["bits", "counts", "signed"])
def test_a_fit_large_enough_for_single_precision(form, scale):
    X, values = molecules(form, 2500)
    ours, K = wm.SVC(kernel="tanimoto").fit(X * scale, values > 0), tanimoto(X, X)
    theirs = svm.SVC(kernel="precomputed", tol=1e-6).fit(K, values > 0)
    assert_allclose(ours.decision_function(X * scale), theirs.decision_function(K), atol=5e-3)


def test_the_hard_margin():
    X, values = molecules("bits")
    y = (values > 0) & X.any(axis=1)
    expected = wm.HardMarginSVC(kernel="precomputed").fit(tanimoto(X, X), y).margin_
    assert wm.HardMarginSVC(kernel="tanimoto").fit(X, y).margin_ == pytest.approx(expected)
    with pytest.raises(wm.NotSeparableError):  # all-zero rows have both labels
        wm.HardMarginSVC(kernel="tanimoto").fit(X, values > 0)


@pytest.mark.filterwarnings("ignore:The best C")
def test_a_search_is_over_c_alone():
    (X, values), Cs = molecules("bits"), [0.1, 1, 10]
    ours = wm.SVCCV(kernel="tanimoto", Cs=Cs, cv=KFold(3)).fit(X, values > 0)
    theirs = GridSearchCV(svm.SVC(kernel="precomputed"), {"C": Cs}, cv=KFold(3))
    theirs.fit(tanimoto(X, X), values > 0)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=0.011)


def test_a_table_is_not_standardised():
    X, values = molecules("counts")
    frame = pd.DataFrame(X).add_prefix("count ").assign(active=values > 0)
    expected = wm.SVC(kernel="tanimoto").fit(X, values > 0).signed_distance(X)
    model = wm.fit_table(frame, "active", kernel="tanimoto")
    assert_allclose(model.signed_distance(frame), expected, atol=1e-9)


def test_bits_that_training_never_saw_count_in_a_libsvm_file(run):
    X, values = molecules("bits")
    X[:200, 400:], y = 0, (values > 0) * 1
    dump_svmlight_file(X[:200], y[:200], "train")
    dump_svmlight_file(X, y, "all")
    run("fit train --kernel tanimoto -o model")
    run("predict model all --distance -o out.csv")
    expected = wm.SVC(kernel="precomputed").fit(tanimoto(X[:200], X[:200]), y[:200])
    distances = expected.signed_distance(tanimoto(X, X[:200]))
    assert_allclose(pd.read_csv("out.csv")["distance"], distances, atol=1e-3)


def test_it_saves_but_does_not_export(tmp_path):
    X, values = molecules("bits")
    (model := wm.SVR(kernel="tanimoto").fit(X, values)).save(path := Path(tmp_path, "model"))
    assert_array_equal(wm.load(path).predict(X), model.predict(X))
    for export in (model.to_sklearn, lambda: model.save(path, format="libsvm")):
        with pytest.raises(ValueError, match="tanimoto"):
            export()


def test_a_large_column_brings_no_advice_to_standardise():
    X, values = molecules("counts")
    X[:, 0] *= 1000
    assert wm.SVC(kernel="tanimoto").fit(X, values > 0).certificate_.status == "optimal"
    frame = pd.DataFrame(X).add_prefix("count ").assign(active=values > 0)
    assert "standardis" not in str(wm.fit_table(frame, kernel="tanimoto"))
