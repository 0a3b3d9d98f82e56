"""Sparse rows give the dense copy's answers, in memory that follows their non-zeros."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.datasets import dump_svmlight_file

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 120)) * (rng.random((200, 120)) < 0.02)
X[:, 0] = rng.normal(size=200)
VALUES = X @ np.append(2, rng.normal(size=119))
X[:, 0] += 1.7e9


@pytest.mark.parametrize("kind", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.SVRCV])
def test_an_offset_costs_the_linear_kernel_nothing(kind):
    model = kind(kernel="linear", tol=1e-6, **({"Cs": [1, 2]} if kind is wm.SVRCV else {}))
    y, method = (VALUES, "predict") if is_regressor(model) else (VALUES > 0, "decision_function")
    found, expected = (clone(model).fit(rows, y) for rows in (sparse.csr_array(X), X))
    assert found.score(X, y) > 0.9
    assert_allclose(getattr(found, method)(X), getattr(expected, method)(X), atol=1e-3)


def test_nor_a_fit_in_passes_or_a_table(file):
    chunks = da.from_array(X, (50, 120)).map_blocks(sparse.csr_array)
    assert wm.LinearSVC().fit(chunks, VALUES > 0).score(X, VALUES > 0) > 0.95
    dump_svmlight_file(X, VALUES > 0, str(path := file("")))
    assert wm.fit_table(path).summary.evaluation.score > 0.75


@pytest.mark.parametrize("format", ["widemargin", "libsvm"])
def test_many_pairs_of_wide_planes_stay_sparse(format, tmp_path):
    wide, y = sparse.random_array((1000, 2**20), density=1e-5, rng=0).tocsr(), np.arange(1000) % 50
    model = wm.SVC(kernel="linear", decision_function_shape="ovo").fit(wide, y)
    assert model.coef_.shape == (1225, 2**20)
    assert model.score(wide, y) > 0.99
    scores = (wide[:9] @ model.coef_.T).toarray() + model.intercept_
    model.save(tmp_path / "m", format)
    assert (tmp_path / "m").stat().st_size < 10**7
    loaded = wm.load(tmp_path / "m", n_features=2**20).set_params(decision_function_shape="ovo")
    assert_allclose(loaded.decision_function(wide[:9]), scores, atol=1e-9)
