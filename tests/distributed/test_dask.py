"""Dask collections, on the local scheduler and on worker processes that listen on loopback only."""

import json
import os
import signal
import threading
import time
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from saved_models import MODELS, outputs
from scipy import sparse

import widemargin as wm
from widemargin.cli.main import main
from widemargin.distributed import chunks, collections, dataset
from widemargin.files import parquet_set
from widemargin.training import out_of_core

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 5)) * [1, 10, 1, 0.1, 1] + [0, 0, 5000, 0, 0]
SCORES = (X - X.mean(axis=0)) @ [1, 0.1, -1, 5, 0]
X, SCORES = X[np.argsort(SCORES)], np.sort(SCORES)  # so that most chunks are of one class
CLEAN = np.where(SCORES > 0.3, "yes", "no")
NOISY = np.where(SCORES + rng.normal(size=6000) > 0.3, "yes", "no")
THREE, VALUES = np.digitize(SCORES, [-1, 1]), SCORES + rng.normal(size=6000)
LENGTHS = (1, 0, 2500, 700, 0, 2799)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """So that the passes have work to do."""
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 120)


@pytest.fixture(scope="module")
def address():
    # With no dashboard address, the scheduler's HTTP server would listen on every interface.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(address):
    with Client(address) as client:
        yield client


def chunked(values, lengths=LENGTHS):
    return da.from_array(values, (lengths, *values.shape[1:]))


def framed(y):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).assign(y=y), npartitions=7)
    return frame[list("abcde")], frame["y"]


def unknown(y):
    is_kept = chunked(np.ones(len(y), bool))
    return chunked(X)[is_kept], chunked(y)[is_kept]


FORMS = {
    "uneven": lambda y: (chunked(X), chunked(y)),
    "labels in memory": lambda y: (unknown(y)[0], list(y)),
    "chunked differently": lambda y: (da.from_array(X, (900, 2)), chunked(y)),
    "unknown lengths": unknown,
    "frame": framed,
    "sparse": lambda y: (chunked(X).map_blocks(sparse.csr_array), chunked(y)),
    "many": lambda y: (da.from_array(X, (80, 5)), da.from_array(y, 80)),
}


def assert_same_margin(found, expected):
    assert found.certificate.status == "optimal"
    assert found.margin == pytest.approx(expected.margin, rel=1e-9)
    assert found.bounds.lower == pytest.approx(found.bounds.upper, rel=1e-6)
    assert found.support.tolist() == expected.support.tolist()


def assert_is_witness(witness, y):
    signs = np.where(y[witness.rows] == y[witness.rows[0]], 1, -1)
    assert np.abs((witness.weights * signs) @ X[witness.rows]).max() < 1e-8


def assert_same_objective(found, expected):
    ours, theirs = found.certificate_, expected.certificate_
    assert ours.status == "optimal"
    assert ours.dual_objective <= theirs.primal_objective * (1 + 1e-12)
    assert ours.primal_objective == pytest.approx(theirs.primal_objective, rel=found.tol)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_in_memory_answer(client, form):
    assert_same_margin(wm.max_margin(*FORMS[form](CLEAN)), wm.max_margin(X, CLEAN))
    assert_is_witness(wm.max_margin(*FORMS[form](NOISY)).witness, NOISY)
    assert_same_objective(wm.LinearSVC().fit(*FORMS[form](NOISY)), wm.LinearSVC().fit(X, NOISY))
    shares = wm.diagnose_scale(FORMS[form](CLEAN)[0]).shares
    assert shares == pytest.approx(wm.diagnose_scale(X).shares)


@pytest.mark.parametrize(
    "options", [{"norm": 1}, {"norm": np.inf}, {"fit_intercept": False}], ids=str
)
def test_the_margin_s_options(options):
    y = X[:, 0] + X[:, 3] > 0
    assert_same_margin(wm.max_margin(chunked(X), y, **options), wm.max_margin(X, y, **options))


def test_one_wrong_row_is_found_and_verdicts_are_proved():
    y = CLEAN.copy()
    y[4321] = "no"
    result = wm.max_margin(chunked(X), chunked(y))
    assert 4321 in result.witness.rows
    assert result.prove(X, y)
    assert result.prove(chunked(X), chunked(y))
    result = wm.max_margin(chunked(X), CLEAN)
    assert result.prove(chunked(X), CLEAN)
    assert "chunk 5" in result.prove(chunked(X), y).explanation


def test_the_hard_margin_estimator():
    weights = np.arange(6000) % 5 > 0
    found = wm.HardMarginSVC().fit(chunked(X), chunked(THREE), chunked(weights))
    expected = wm.HardMarginSVC().fit(X, THREE, weights)
    assert found.margin_ == pytest.approx(expected.margin_, rel=1e-9)
    assert np.array_equal(found.support_vectors_, X[found.support_])
    assert found.support_.tolist() == expected.support_.tolist()
    with pytest.raises(wm.NotSeparableError) as caught:
        wm.HardMarginSVC().fit(*framed(NOISY))
    assert_is_witness(caught.value.witness, NOISY)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (wm.LinearSVC(loss="hinge"), NOISY),
        (wm.LinearSVC(loss="hinge", tol=1e-7, C=0.01), NOISY),
        (wm.LinearSVC(loss="hinge", C=100), CLEAN),
        (wm.LinearSVC(class_weight="balanced"), THREE),
        (wm.LinearSVC(fit_intercept=False, class_weight={"no": 3}), NOISY),
        (wm.LinearSVC(intercept_scaling=10), NOISY),
        (wm.LinearSVR(), VALUES),
        (wm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.5), VALUES),
    ],
    ids=lambda value: str(value)[:50] if hasattr(value, "fit") else "",
)
def test_linear_models_reach_the_in_memory_objective(estimator, y):
    weights = np.arange(6000) % 3
    expected = type(estimator)(**estimator.get_params()).fit(X, y, weights)
    assert_same_objective(estimator.fit(chunked(X), chunked(y), chunked(weights)), expected)
    assert estimator.score(*unknown(y)) == pytest.approx(expected.score(X, y), abs=2e-3)


def test_a_nan_is_an_error_that_names_its_chunk(client):
    spoiled = X.copy()
    spoiled[2600, 1] = np.nan
    for job in (wm.max_margin, wm.LinearSVC().fit, lambda X, _: wm.diagnose_scale(X)):
        with pytest.raises(ValueError, match="In chunk 3: X contains NaN in row 99, column 1"):
            job(chunked(spoiled), CLEAN)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: wm.LinearSVC(penalty="l1").fit(chunked(X), NOISY), "penalty='l1' cannot run"),
        (
            lambda: wm.LinearSVC(multi_class="crammer_singer").fit(chunked(X), NOISY),
            "crammer_singer",
        ),
        (lambda: wm.LinearSVC().fit(chunked(X), NOISY[1:]), "6000 rows but y has 5999"),
        (lambda: wm.LinearSVC().fit(chunked(X), SCORES), "limit of 1,000 classes"),
        (lambda: wm.LinearSVC().fit(da.ones((9, 3000)), np.arange(9) % 2), "at most 2,499 columns"),
        (lambda: wm.max_margin(chunked(X), THREE), "there are 3"),
        (lambda: wm.max_margin(chunked(X)[:0], CLEAN[:0]), "empty"),
        (lambda: wm.SVC().fit(da.ones((10**12, 9), chunks=10**10), None), "Fit a sample"),
    ],
)
def test_refusals(job, message):
    with pytest.raises(ValueError, match=message):
        job()


def test_rows_that_come_in_another_order_each_time():
    rows = chunked(np.column_stack([X, CLEAN == "yes"])).map_blocks(
        lambda block: np.random.default_rng().permutation(block), dtype=float
    )
    moving, y = rows[:, :5], rows[:, 5]
    with pytest.raises(ValueError, match=r"changed between passes.*persist"):
        wm.max_margin(moving, y)
    for model in (wm.LinearSVC(), wm.SVC(kernel="linear", max_iter=10**6)):
        with warnings.catch_warnings(action="ignore", category=wm.ScaleWarning):
            assert model.fit(moving, y).score(moving, y) > 0.99


def test_a_time_limit_keeps_the_bounds_true():
    result, margin = wm.max_margin(chunked(X), CLEAN, max_time=1e-6), wm.max_margin(X, CLEAN).margin
    assert result.certificate.status == "time_limit"
    assert result.bounds.lower <= margin <= result.bounds.upper


@pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
def test_a_kernel_fit_collects_the_rows():
    found, expected = wm.SVC().fit(*unknown(NOISY)), wm.SVC().fit(X, NOISY)
    assert np.array_equal(found.dual_coef_, expected.dual_coef_)


@pytest.mark.parametrize("name", [name for name in MODELS if "sparse" not in name])
def test_every_model_predicts_lazily(client, name):
    fit, data = MODELS[name]
    model, is_table = fit(), isinstance(data, dict)
    lazy = (
        dd.from_pandas(pd.DataFrame(data), npartitions=3) if is_table else chunked(data, (7, 0, 53))
    )
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
        promised = outputs(model, lazy)
    for method, expected in outputs(model, data).items():
        found = np.asarray(promised[method].compute())
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-12)
        else:
            assert found.tolist() == expected.tolist()


def test_tuning_spreads_over_the_cluster(address):
    tuner = wm.SVCCV(Cs=[1, 10], gammas=[0.01, 0.1], scoring="roc_auc")
    rows, labels = wm.standardize(X)[0][::10], NOISY[::10]
    expected = tuner.fit(rows, labels).cv_results_["mean_test_score"]
    with Client(address), get_task_stream() as stream:
        found = tuner.fit(rows, labels).cv_results_["mean_test_score"]
    assert found == pytest.approx(expected, abs=1e-3)
    assert sum("run_group" in str(task["key"]) for task in stream.data) == 10


def test_many_fits_spread_over_the_cluster(address):
    rows, labels, model = wm.standardize(X)[0][::40], NOISY[::40], wm.SVC()
    jobs = [
        lambda: wm.permutation_test_score(model, rows, labels, n_permutations=40)[1],
        lambda: wm.searchlight(model, rows, labels, [[0], [1], [0, 1]]),
        lambda: [own.intercept_ for own in wm.fit_each(model, rows, np.c_[labels, labels[::-1]])],
    ]
    for job in jobs:
        expected = job()
        with Client(address), get_task_stream() as stream:
            np.testing.assert_array_equal(job(), expected)
        assert any("run_group" in str(task["key"]) for task in stream.data)


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    data = client.persist([chunked(X) + 0, chunked(NOISY), chunked(CLEAN)])

    def answers():
        return wm.LinearSVC(loss="hinge").fit(*data[:2]).coef_, wm.max_margin(
            *data[::2]
        ).hyperplane.w

    expected, compute, killed = answers(), chunks.Chunks._compute, []

    def compute_and_kill(self, *graphs):
        if len(killed) == 3:
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(0.005, os.kill, (victim, signal.SIGKILL)).start()
        killed.append(time.monotonic())
        return compute(self, *graphs)

    before = set(client.run(os.getpid).values())
    monkeypatch.setattr(chunks.Chunks, "_compute", compute_and_kill)
    assert all(map(np.array_equal, answers(), expected))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path := tmp_path / "not=a column").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet_set, "PART_CELLS", 4000)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(
        row=np.arange(6000),
        tag=np.array(list("pqr"))[np.arange(6000) % 3],
        clean=CLEAN,
        noisy=NOISY,
        value=VALUES,
    )
    frame.to_parquet("whole.parquet")
    (tmp_path / "set").mkdir()
    for place, start in enumerate(range(0, 6000, 550)):
        frame[start : start + 550].to_parquet(f"set/part.{place}.parquet")
    frame[:0].to_parquet("set/part.99.parquet")
    (tmp_path / "set/_SUCCESS").touch()
    return frame


def run(capsys, command, code=0):
    assert main([*command.split(), "--json"]) == code
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--target clean --drop noisy --prove --plot p.png", 0),
        ("--target clean --drop noisy --scale standard --plot p.png", 0),
        ("--target noisy --drop clean --prove --plot p.png", 1),
    ],
)
def test_separable_on_a_folder(folder, address, capsys, options, code):
    options += " --drop tag --drop value --drop row"
    found = run(capsys, f"separable set {options} --scheduler {address}", code)
    expected = run(capsys, f"separable whole.parquet {options}", code)
    assert found["bounds"] == pytest.approx(expected["bounds"], rel=1e-7)
    assert all(found[key] == expected[key] for key in ("shape", "proof", "scale"))
    key_rows = found["support"] or found["witness"]
    assert key_rows["labels"] == folder[found["target"]][key_rows["rows"]].tolist()


@pytest.mark.parametrize(
    "options",
    [
        "--target noisy --drop clean --kernel linear --probability --class-weight balanced",
        "--target value --kernel linear",
        "--target clean --drop noisy --hard",
        "--target noisy",
    ],
)
def test_fit_on_a_folder(folder, capsys, options):
    found = run(capsys, f"fit set/*.parquet {options} -o m --report r.html")
    expected = run(capsys, f"fit whole.parquet {options}")
    objectives = (facts["certificate"]["primal_objective"] for facts in (found, expected))
    assert next(objectives) == pytest.approx(next(objectives), rel=2e-4)
    assert found["left_out"] == expected["left_out"]
    assert found["score"] == pytest.approx(expected["score"], abs=0.05)
    assert run(capsys, "predict m set -o o.csv")["score"] == pytest.approx(found["score"], abs=0.05)


def test_tuning_a_folder_on_a_cluster(folder, address, capsys):
    found = run(capsys, f"fit set --target noisy --kernel linear --tune --scheduler {address}")
    assert len(found["tuning"]["tried"]) >= 7
    assert found["score"] > 0.8


def test_a_bad_file_in_a_folder_is_named(folder, capsys, monkeypatch):
    folder.assign(a=np.inf)[:9].to_parquet("set/part.20.parquet")
    assert main(["fit", "set", "--kernel", "linear"]) == 2
    assert "part.20.parquet: Row 6000, column 'a'" in capsys.readouterr().err
    monkeypatch.setattr(collections, "COPIES", 10**9)
    assert main(["fit", "set", "--kernel", "rbf"]) == 2
    assert "a model that streams" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
def test_a_worker_killed_during_the_shuffle_changes_no_cell(client, monkeypatch):
    expected, map_cells = wm.LocalSVC(cell_size=400).fit(X, NOISY), out_of_core.map_cells

    def shuffle_and_kill(*arguments):
        victim = next(iter(client.run(os.getpid).values()))
        threading.Timer(0.3, os.kill, (victim, signal.SIGKILL)).start()
        return map_cells(*arguments)

    before = set(client.run(os.getpid).values())
    monkeypatch.setattr(out_of_core, "map_cells", shuffle_and_kill)
    found = wm.LocalSVC(cell_size=400).fit(chunked(X), chunked(NOISY))
    assert np.array_equal(found.decision_function(X), expected.decision_function(X))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
