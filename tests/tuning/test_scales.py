"""Learned scales, through `SVCCV`, `SVRCV` and `fit_table`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.model_selection import KFold

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X, VALUES = make_friedman1(1400, 20, noise=0.5, random_state=0)
FRAME = pd.DataFrame(X).add_prefix("x")


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
def test_they_halve_the_error_where_most_columns_are_noise(kernel):
    plain, scaled = (
        1
        - wm.SVRCV(kernel=kernel, learn_scales=learns)
        .fit(X[:700], VALUES[:700])
        .score(X[700:], VALUES[700:])
        for learns in (False, True)
    )
    assert scaled < plain / 2


def test_the_columns_that_matter_get_the_variance():
    model = wm.fit_table(FRAME.assign(y=VALUES), tune=True)
    variances = np.bincount(model.predictor.scales.columns, model.transform(FRAME).var(axis=0))
    assert variances[:5].sum() > 0.9 * variances.sum()
    assert "scale was learned" in str(model)


@pytest.mark.parametrize("cell_size", [None, 100])
def test_the_search_scores_noise_at_chance(cell_size):
    scores = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        tuned = wm.SVCCV(kernel="laplace", learn_scales=True, cell_size=cell_size)
        scores.append(tuned.fit(rng.normal(size=(160, 40)), rng.permutation(160) % 2).best_score_)
    assert np.mean(scores) < 0.58


def test_the_stated_score_of_a_tuned_table_of_noise_is_at_chance():
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        noise = pd.DataFrame(rng.normal(size=(120, 12))).assign(y=rng.permutation(120) % 2)
        scores.append(wm.fit_table(noise, tune=True).summary.evaluation.score)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


def test_an_estimator_takes_any_storage_and_threads_and_saves(tmp_path):
    y, options = np.digitize(VALUES[:400], [12, 17]), {"learn_scales": True, "cv": KFold(3)}
    tuned = wm.SVCCV(**options, n_jobs=2).fit(FRAME[:400], y)
    scores = tuned.decision_function(FRAME)
    assert_array_equal(wm.SVCCV(**options, n_jobs=1).fit(X[:400], y).decision_function(X), scores)
    from_sparse = wm.SVCCV(**options).fit(sparse.csr_array(X[:400]), y)
    assert np.mean(from_sparse.predict(X) == tuned.predict(FRAME)) > 0.95
    tuned.save(tmp_path / "m")
    assert_array_equal(wm.load(tmp_path / "m").decision_function(FRAME), scores)
    with pytest.raises(ValueError, match="feature names"):
        tuned.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match="learned scales"):
        tuned.to_sklearn()


@pytest.mark.parametrize(
    "target", [VALUES, VALUES > 15, np.digitize(VALUES, [12, 17])], ids=["values", "two", "three"]
)
def test_a_tuned_table_model_goes_to_scikit_learn(target):
    model = wm.fit_table(FRAME.assign(y=target)[:150], tune=True)
    assert_allclose(wm.to_sklearn(model).predict(FRAME) * 1, model.predict(FRAME) * 1, atol=1e-8)


def test_columns_that_do_not_vary_leave_nothing_to_learn():
    tuned = wm.SVCCV(learn_scales=True).fit(np.ones((20, 2)), [0, 0, 0, 1] * 5)
    assert tuned.predict([[1, 1]]).tolist() == [0]


def test_sparse_rows_stay_sparse():
    rows = sparse.random_array((400, 300), density=0.03, rng=0, format="csr")
    tuned = wm.SVRCV(kernel="laplace", learn_scales=True).fit(rows, rows[:, :30].sum(axis=1))
    assert tuned.best_estimator_[0].transform(rows).nnz <= rows.nnz


def test_plain_rbf_is_kept_where_it_does_better():
    rng = np.random.default_rng(0)
    smooth = pd.DataFrame(own := rng.normal(size=(400, 4))).assign(y=own.sum(axis=1) ** 2)
    model = wm.fit_table(smooth, tune=True)
    assert model.predictor.kernel_name == "rbf"
    assert model.summary.evaluation.score > 0.95
