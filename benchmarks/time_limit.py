"""How closely `max_time` holds on 200,000 rows, and how the model compares with a fit to 1,000.

Usage: time_limit.py [SECONDS ...]
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone, is_regressor
from sklearn.metrics import roc_auc_score

import widemargin as wm

ROWS, FEW, FRESH, COLUMNS = 200_000, 1000, 10_000, 30

rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS + FRESH, COLUMNS))
SIGNAL = X @ rng.normal(size=COLUMNS) / COLUMNS**0.5 + X[:, 0] * X[:, 1] / 2
VALUES = SIGNAL + 0.3 * rng.normal(size=len(X))
TWO, SEVEN = VALUES > 0, np.digitize(VALUES, np.quantile(VALUES, [0.02, 0.1, 0.3, 0.5, 0.7, 0.9]))

ESTIMATORS = [
    (wm.SVC(), TWO),
    (wm.SVC(C=16), SEVEN),
    (wm.SVC(probability=True, random_state=0), TWO),
    (wm.SVC(probability=True, random_state=0), SEVEN),
    (wm.SVC(kernel="linear"), SEVEN),
    (wm.NuSVC(), TWO),
    (wm.SVR(), VALUES),
    (wm.NuSVR(), VALUES),
    (wm.OneClassSVM(), None),
    (wm.LinearSVC(loss="hinge"), SEVEN),
    (wm.LinearSVC(penalty="l1"), SEVEN),
    (wm.LinearSVC(multi_class="crammer_singer"), SEVEN),
    (wm.LinearSVR(), VALUES),
    (wm.SVCCV(), SEVEN),
    (wm.SVCCV(probability=True, random_state=0), TWO),
    (wm.SVCCV(Cs=[1, 10, 100], gammas=[0.01, 0.1]), TWO),
    (wm.SVRCV(), VALUES),
    (wm.HardMarginSVC(), SIGNAL - X[:, 0] * X[:, 1] / 2 > 0),
    (wm.HardMarginSVC(kernel="rbf"), TWO),
]
COMMANDS = [
    ("", SEVEN),
    ("--kernel rbf", SEVEN),
    ("--kernel rbf --tune --probability", TWO),
    ("--kernel rbf --tune", VALUES),
]


def fresh_score(model, y):
    if y is not None:
        return model.score(X[ROWS:], y[ROWS:])
    scores = model.decision_function(np.vstack([X[ROWS:], 1.2 * X[:FRESH]]))
    return roc_auc_score(np.arange(2 * FRESH) < FRESH, scores)


def show(name, limit, seconds, rows, score, of_few):
    is_late, is_worse = seconds > limit + max(0.5, limit / 5), score < of_few
    verdict = "late " * is_late + "worse" * bool(is_worse)
    print(f"{name:<58}{limit:>6g}{seconds:>7.2f}{rows:>9,}{score:>8.4f}{of_few:>8.4f}  {verdict}")


def time_estimator(template, y, limits):
    def fit(count, limit=None):
        return (
            clone(template).set_params(max_time=limit).fit(X[:count], y if y is None else y[:count])
        )

    name = " ".join(repr(template).split()).replace(", random_state=0", "")
    name += "" if y is None or is_regressor(template) else f", {len(set(y))} classes"
    of_few = fresh_score(fit(FEW), y)
    fit(6000, 10)  # so that nothing is left to compile
    for limit in limits:
        start = time.perf_counter()
        try:
            model = fit(ROWS, limit)
        except wm.UndecidedError:
            show(f"{name}: undecided", limit, time.perf_counter() - start, 0, np.nan, of_few)
            continue
        seconds, rows = time.perf_counter() - start, model.certificate_.sample_size or ROWS
        show(name, limit, seconds, rows, fresh_score(model, y), of_few)


def time_command(options, y, limits, folder):
    """From the start of the process to its end."""

    def fit(name, *more):
        words = [sys.executable, "-m", "widemargin", "fit", name, "-o", "m", "--json", "--quiet"]
        done = run([*words, *options.split(), *more], capture_output=True, check=True)
        return json.loads(done.stdout)

    run = partial(subprocess.run, cwd=folder)
    table = pl.DataFrame(X).with_columns(y=pl.Series(y))
    table[:FEW].write_csv(folder / "few.csv")
    table[:ROWS].write_csv(folder / "all.csv", float_precision=5)
    fit("few.csv", "--max-time", "100")
    of_few = wm.load(folder / "m").score(table[ROWS:])
    fit("all.csv", "--max-time", "10")
    for limit in limits:
        start = time.perf_counter()
        facts = fit("all.csv", "--max-time", str(limit))
        seconds, rows = time.perf_counter() - start, facts["certificate"]["sample_size"] or ROWS
        assert facts["score"] is not None
        show(
            f"fit {options}",
            limit,
            seconds,
            rows,
            wm.load(folder / "m").score(table[ROWS:]),
            of_few,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    limits = [float(word) for word in sys.argv[1:]] or [1, 3, 10]
    print(f"{'':<58}{'limit':>6}{'took':>7}{'rows':>9}{'score':>8}{'of 1000':>8}")
    for template, y in ESTIMATORS:
        time_estimator(template, y, limits)
    with tempfile.TemporaryDirectory() as folder:
        for options, y in COMMANDS:
            time_command(options, y, limits, Path(folder))
