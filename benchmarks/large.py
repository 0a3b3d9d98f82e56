"""Large kernel problems, beside scikit-learn-intelex and boosted trees.

Usage: large.py DATA_FOLDER [exact | whole | table | growth | nonlocal | dask] ...
"""

import logging
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import datasets
import inputs
import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.ensemble import HistGradientBoostingClassifier
from timing import best_time, duration

import widemargin as wm

TRAINING_ROWS, PEER_LIMIT = 464_810, 200
SETTINGS = {"A": {"C": 32, "gamma": 32}, "B": {"C": 1, "gamma": 1}, "C": {"C": 10}}


@cache
def covtype(folder):
    frame = pd.read_parquet(folder / "covtype.parquet")
    return frame.iloc[np.random.default_rng(inputs.SEED).permutation(len(frame))]


def setting(folder, name, count):
    """Training rows, test rows and parameters. The commonest class stands against the rest."""
    if name == "ijcnn1":
        X, y, Z, z = (
            part
            for file in ("ijcnn1.bz2", "ijcnn1.t.bz2")
            for part in load_svmlight_file(str(folder / file))
        )
        return (X.toarray(), y), (Z.toarray(), z), {"C": 32, "gamma": 2}
    labels = covtype(folder)["cover"]
    X, y = covtype(folder).drop(columns="cover").to_numpy(float), labels == labels.mode()[0]
    X, y = np.array(X, order="C"), y.to_numpy()
    if name == "A":
        X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    else:
        X[:, :10] = datasets.standardised(X[:, :10])
    return (X[:count], y[:count]), (X[TRAINING_ROWS:], y[TRAINING_ROWS:]), SETTINGS[name]


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def by_intelex(options, X, y):
    from sklearnex.svm import SVC  # its threads must start after the fork

    return SVC(**options).fit(X, y)


def exact(folder):
    row("Job", "widemargin", "intelex", "Ratio", "Prediction", "intelex", "Ratio")
    for name, count in [*((name, 50_000) for name in (*SETTINGS, "ijcnn1")), ("A", 25_000)]:
        train, (Z, _), options = setting(folder, name, count)
        wm.SVC(**options).fit(*train).predict(Z[:9000])  # to compile
        ours, theirs = (
            best_time(job, PEER_LIMIT, then=lambda model, Z=Z: model.predict(Z[:50_000]))
            for job in (
                partial(wm.SVC(**options).fit, *train),
                partial(by_intelex, options, *train),
            )
        )
        assert np.mean(ours.after.answer == theirs.after.answer) > 0.995
        pairs = (ours, theirs), (ours.after, theirs.after)
        row(
            f"{name}, {count:,} rows",
            *(c for a, b in pairs for c in (a, b, f"{b.seconds / a.seconds:.1f}×")),
        )


def violation(model, X, y):
    """Of the optimality conditions, from every kernel value in double precision."""
    from widemargin.models import kernel

    kernel.PRUNE_FROM, limit = np.inf, kernel.PRUNE_FROM
    signs, beta = np.where(y, 1, -1), np.zeros(len(y))
    gradient, beta[model.support_] = model.decision_function(X) - signs, model.dual_coef_[0]
    kernel.PRUNE_FROM = limit
    lower, upper = np.minimum(signs * model.C, 0), np.maximum(signs * model.C, 0)
    return gradient[beta > lower].max() - gradient[beta < upper].min()


def whole(folder):
    (X, y), (Z, z), options = setting(folder, "A", TRAINING_ROWS)
    model, seconds = timed(partial(wm.SVC(**options).fit, X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    facts = f"{model.score(Z, z):.2%}", f"KKT {violation(model, X, y):.5f}", f"{peak:.2f} GiB"
    row("A, all rows", duration(seconds), *facts)
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((54, 54)))[0]
    model, seconds = timed(partial(wm.SVC(**options).fit, X @ turn, y))
    row("The same, rotated", duration(seconds), f"{model.score(Z @ turn, z):.2%}")


def table(folder):
    train, test = covtype(folder)[:TRAINING_ROWS], covtype(folder)[TRAINING_ROWS:]
    with tempfile.TemporaryDirectory() as scratch:
        data, model = Path(scratch, "data.parquet"), Path(scratch, "model")
        jobs = [(count, []) for count in (50_000, 100_000, 200_000, TRAINING_ROWS)]
        for count, flags in [*jobs, (TRAINING_ROWS, ["--tune"])]:
            train[:count].to_parquet(data, index=False)
            words = [
                sys.executable,
                "-m",
                "widemargin",
                "fit",
                data,
                "--target",
                "cover",
                "-o",
                model,
            ]
            _, seconds = timed(
                partial(subprocess.run, words + flags, check=True, capture_output=True)
            )
            fitted = wm.load(model)
            row(
                f"fit {count:,} rows",
                *flags,
                duration(seconds),
                f"{fitted.score(test):.2%}",
                len(fitted.predictor.parts),
            )
    trees = HistGradientBoostingClassifier(
        max_leaf_nodes=127, learning_rate=0.2, l2_regularization=1, random_state=0
    )
    _, seconds = timed(partial(trees.fit, train.drop(columns="cover"), train["cover"]))
    row(
        "Boosted trees",
        duration(seconds),
        f"{trees.score(test.drop(columns='cover'), test['cover']):.2%}",
    )


def waves(count, seed=0, width=8):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((count, width)) / np.arange(1, width + 1)
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] * 4 + 0.05 * rng.standard_normal(count) > 0


def growth(_):
    for count in (20_000, 500_000, 5_000_000):
        model, seconds = timed(partial(wm.LocalSVC(C=10).fit, *waves(count)))
        row(
            f"LocalSVC, {count:,} rows",
            duration(seconds),
            model.n_cells_,
            f"{model.score(*waves(50_000, 1)):.2%}",
        )


def without_locality(folder):
    row("Data", "SVC", "Accuracy", "LocalSVC", "Accuracy")
    for title, (X, y) in {
        "Fashion-MNIST": datasets.first(25_000, datasets.fashion(folder)),
        "Embeddings, 256 columns": inputs.embeddings(25_000, 256, 4),
        "Gaussian noise, 30 columns": datasets.noisy_gaussian(25_000, 30),
    }.items():
        fits = [
            timed(partial(kind(C=10).fit, X[5000:], y[5000:])) for kind in (wm.SVC, wm.LocalSVC)
        ]
        row(
            title,
            *(c for m, s in fits for c in (duration(s), f"{m.score(X[:5000], y[:5000]):.2%}")),
        )


def padded_waves(seed):
    X, _ = waves(12_500, seed, 3)
    return np.hstack([X, np.zeros((len(X), 157))]), np.sin(3 * X[:, 0]) > X[:, 1]


def on_dask(_):
    """Two workers of 2 GB each, and three times as much data."""
    import dask
    import dask.array as da
    from distributed import Client

    parts = [dask.delayed(padded_waves, nout=2)(seed) for seed in range(752)]
    X = da.concatenate([da.from_delayed(part[0], (12_500, 160), float) for part in parts])
    y = da.concatenate([da.from_delayed(part[1], (12_500,), bool) for part in parts])
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with Client(n_workers=2, threads_per_worker=1, memory_limit="2GB", **local):
        model, seconds = timed(partial(wm.LocalSVC(C=10).fit, X, y))
    row(
        f"{X.nbytes / 1e9:.1f} GB on Dask",
        duration(seconds),
        model.n_cells_,
        f"{model.score(*padded_waves(999)):.2%}",
    )


PARTS = {
    "exact": exact,
    "whole": whole,
    "table": table,
    "growth": growth,
    "nonlocal": without_locality,
    "dask": on_dask,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
