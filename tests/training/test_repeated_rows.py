"""Equal rows stay on one side of every split, so a score says what new rows will get."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore:The best")


def noisy(n, seed, copies=1, width=5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, width))
    y, order = X[:, 0] + 1.1 * rng.normal(size=n) > 0, rng.permutation(n * copies) % n
    return X[order], y[order] * 1


def as_table(X, y):
    return pl.DataFrame(X).with_columns(y=y)


@pytest.mark.parametrize("copies", [3, 4])
def test_a_tuned_table_claims_what_it_gets(copies):
    models = [wm.fit_table(as_table(*noisy(300, seed, copies)), tune=True) for seed in range(4)]
    X, y = noisy(4000, 9)
    assert np.mean([model.score(as_table(X.clip(-4, 4), y)) for model in models]) > 0.69
    assert np.mean([m.summary.evaluation.score for m in models]) == pytest.approx(0.73, abs=0.05)


def test_copies_in_different_files_stay_together(run):
    X, y = noisy(250, 0, width=200)
    for part in range(6):
        as_table(X, y).write_parquet(f"{part}.parquet")
    assert json.loads(run("fit . --kernel linear --json --quiet"))["score"] < 0.75


def test_a_search_and_a_calibration_are_not_fooled():
    (X, y), (unseen, truth) = noisy(300, 0, 4), noisy(4000, 1)
    tuned = wm.SVCCV().fit(X, y)
    assert tuned.best_score_ == pytest.approx(tuned.score(unseen, truth), abs=0.07)
    memorising = wm.SVC(C=100, gamma=2, probability=True, random_state=0).fit(X, y)
    assert log_loss(truth, memorising.predict_proba(unseen)) < 0.72


def test_groups_hold_with_a_number_of_folds():
    X, y = noisy(150, 0)
    groups = np.tile(np.arange(150), 4)
    X = X[groups] + 1e-6 * np.random.default_rng(0).normal(size=(600, 5))
    assert wm.SVCCV(Cs=[100], gammas=[2]).fit(X, y[groups], groups=groups).best_score_ < 0.8


@pytest.mark.parametrize("n_levels", [2, 5])
def test_few_distinct_rows_are_split_like_any_others(n_levels):
    a, b = np.random.default_rng(0).integers(0, n_levels, (2, 1500))
    table = {"a": [f"a{k}" for k in a], "b": [f"b{k}" for k in b], "y": (a + b) % 2}
    assert wm.fit_table(table, C=100).summary.evaluation.score == 1


@pytest.mark.parametrize("source", ["d.parquet", "."])
@pytest.mark.parametrize("n_each", [6, 30])
def test_so_are_those_that_new_data_will_repeat(run, source, n_each):
    rng, stores = np.random.default_rng(0), np.arange(200 * n_each) % 200
    y = rng.normal(size=200)[stores] + 0.1 * rng.normal(size=len(stores))
    pl.DataFrame({"store": [f"s{k}" for k in stores], "y": y}).write_parquet("d.parquet")
    assert json.loads(run(f"fit {source} --kernel linear --json --quiet"))["score"] > 0.9


def test_and_those_of_a_full_design():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 10, 2000), rng.integers(0, 20, 2000)
    X, y = np.hstack([np.eye(10)[a], np.eye(20)[b]]), rng.integers(0, 2, (10, 20))[a, b]
    assert wm.SVCCV(Cs=[100], gammas=[1]).fit(X, y).best_score_ > 0.99


def test_too_few_distinct_rows_or_groups_for_the_folds():
    X, y = np.random.default_rng(0).normal(size=(12, 3)).repeat(3, axis=0), np.arange(36) // 12
    tuned = wm.SVCCV(Cs=[1], gammas=[1])
    assert "split4_test_score" in tuned.fit(X, y).cv_results_
    assert "split3_test_score" not in tuned.fit(X, y, groups=np.arange(36) % 3).cv_results_


@pytest.mark.parametrize(
    ("n_columns", "n_levels", "n_rows", "copies"),
    [(5, 5, 300, 4), (12, 2, 300, 4), (2, 60, 300, 3), (5, 10**9, 100, 30), (5, 10**9, 25, 66)],
)
def test_copies_in_a_table_that_covers_little_of_its_space(n_columns, n_levels, n_rows, copies):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, n_levels, (n_rows, n_columns)) / n_levels, np.arange(n_rows) % 2
    X, y = X.repeat(copies, axis=0), y.repeat(copies)
    assert wm.fit_table(as_table(X, y), C=1000, gamma=5).summary.evaluation.score < 0.75
    assert wm.SVCCV(Cs=[1000], gammas=[50]).fit(X, y).best_score_ < 0.75
