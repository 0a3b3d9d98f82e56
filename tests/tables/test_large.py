"""Large tables: the choice of model, cells and learned scales. The limits are lowered to suit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import widemargin as wm
from widemargin.files import parquet_set
from widemargin.tables import options
from widemargin.training import out_of_core
from widemargin.tuning import choice, search


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(options, "CHOICE_ROWS", 1000)
    monkeypatch.setattr(choice, "CELL_SIZE", 200)
    monkeypatch.setattr(choice, "LEAST_DISTINCT", 1000)


def table(kind, n=4000):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 2 if kind == "local" else 12))
    y = {
        "linear": lambda: X.sum(axis=1) > 0,
        "local": lambda: np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) > 0,
        "exact": lambda: (X**2).sum(axis=1) > 4,
        "two columns": lambda: np.sin(4 * X[:, 0]) > X[:, 1],
    }[kind]()
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("kind", ["linear", "local", "exact"])
def test_the_model_that_suits_the_data_is_chosen_and_named(kind):
    model = wm.fit_table(table(kind))
    assert f"The model is {kind}, by the scores" in str(model)
    assert bool(model.predictor.local_model) == (kind == "local")
    assert (model.predictor.kernel_name == "linear") == (kind == "linear")
    assert model.summary.evaluation.score > 0.88


@pytest.mark.parametrize("tune", [False, True])
def test_large_cells_stand_in_for_an_exact_model_out_of_reach(tune, monkeypatch):
    monkeypatch.setattr(options, "EXACT_ROWS", 2000)
    monkeypatch.setattr(choice, "LARGE_CELL", 2500)
    monkeypatch.setattr(search, "LARGEST_CELL", 2000)
    model = wm.fit_table(table("exact"), tune=tune, scale=False)
    assert "local with large cells" in str(model)
    assert 1 < len(model.predictor.parts) < 5


def test_no_time_to_choose_still_gives_a_scored_model():
    with pytest.warns(UserWarning, match="max_time"):
        model = wm.fit_table(table("local"), max_time=1e-6, tune=True)
    assert "too short to compare" in str(model)
    assert model.summary.evaluation is not None


def test_a_folder_is_streamed_into_cells(run, tmp_path, monkeypatch, spy):
    monkeypatch.setattr(options, "EXACT_ROWS", 2000)
    monkeypatch.setattr(parquet_set, "PART_CELLS", 2000)
    (tmp_path / "parts").mkdir()
    shuffles, frame = spy(out_of_core, "map_cells"), table("local")
    for start in range(0, 4000, 1500):
        frame[start : start + 1500].to_parquet(f"parts/{start}.parquet")
    assert "The model is local" in run("fit parts --probability -o m --report r.html")
    assert len(shuffles) == 2  # for the score, and for the model
    expected = wm.fit_table(frame, cell_size=200, probability=True).predict_proba(frame)
    assert np.abs(wm.load("m").predict_proba(frame) - expected).mean() < 0.002
    assert "cells" in run("inspect m")
    assert "Accuracy 9" in run("predict m parts --probability --distance -o out.csv")


def test_indices_that_a_local_model_never_saw_count(run):
    frame = table("local", 900)
    X, y = frame.to_numpy(float)[:, :2], frame["y"].to_numpy() * 1
    wider = np.c_[X, np.full(900, 0.2)]
    dump_svmlight_file(X, y, "train")
    dump_svmlight_file(sparse.csr_matrix(wider), y, "test")
    run("fit train --no-scale --cell-size 300 --gamma 5 -o m")
    expected = wm.LocalSVC(cell_size=300, gamma=5).fit(np.c_[X, np.zeros(900)], y)
    assert_allclose(
        wm.load("m").signed_distance("test"), expected.signed_distance(wider), atol=1e-3
    )


@pytest.mark.filterwarnings("ignore:The best")
def test_few_distinct_rows_keep_the_exact_model():
    frame = table("local", 400).sample(4000, replace=True, random_state=0, ignore_index=True)
    assert "The model is exact, as too few rows are distinct" in str(wm.fit_table(frame, C=10))
