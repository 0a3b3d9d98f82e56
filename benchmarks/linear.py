"""Time the linear estimators beside scikit-learn's LIBLINEAR and ReHLine.

Usage: python benchmarks/linear.py DATA_FOLDER [defaults | scaling] [NAME_PART ...]

`headline.py` runs `hinge`. It is
the time to come within 1e-4 of the optimum of the peers' problem, whose intercept is
penalised. Each peer gets the loosest tolerance that does so; widemargin runs at its default.
"""

import statistics
import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import rehline
from scipy import sparse
from sklearn import svm
from timing import Timing, best_time

import widemargin

PEER_LIMIT = 8.0  # seconds
TOLERANCES = (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-5)


def loaders(folder):
    def shuttle():
        X, y = datasets.table(folder / "shuttle.csv.gz", "Class")
        return X, y == np.bincount(y).argmax()

    spam = partial(datasets.table, folder / "spam.csv.gz", "type")
    return {
        "spam": spam,
        "spam, raw": partial(spam, scale=False),
        "a9a": partial(datasets.libsvm, folder / "a9a.gz"),
        "w8a": partial(datasets.libsvm, folder / "w8a.gz"),
        "shuttle": shuttle,
        "Fashion 0 v 6, C=0.1": partial(datasets.fashion, folder, [0, 6]),
        "Gaussian 500k × 50": partial(datasets.noisy_gaussian, 500_000, 50),
        "sparse 1M × 100k": partial(datasets.documents, 1_000_000, 100_000),
    }


def with_estimator(library, X, signs, C, tol=1e-4):
    options = {"loss": "hinge", "intercept_scaling": 1, "max_iter": 10**8, "random_state": 0}
    model = library.LinearSVC(C=C, tol=tol, **options).fit(X, signs)
    return np.append(model.coef_, model.intercept_)


def with_rehline(X, signs, C, tol):
    rows = np.column_stack([X.toarray() if sparse.issparse(X) else X, np.ones(len(signs))])
    model = rehline.plqERM_Ridge(loss={"name": "svm"}, C=C, tol=tol, max_iter=10**8)
    return model.fit(rows, signs).coef_


def hinge(chosen):
    print("| Data | widemargin | LIBLINEAR | ReHLine | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for title, load in chosen.items():
        X, y = load()
        signs, C = np.where(y == y.max(), 1.0, -1.0), 0.1 if "C=0.1" in title else 1.0

        def objective(theta, X=X, signs=signs, C=C):
            return (
                theta @ theta / 2
                + C * np.maximum(0, 1 - signs * (X @ theta[:-1] + theta[-1])).sum()
            )

        # No more than the optimum plus its own gap, so the peers' target errs on the easy side.
        tight = 1e-5 if X.shape[1] > 10_000 else 1e-7
        target = objective(with_estimator(widemargin, X, signs, C, tight)) * (1 + 1e-4)
        ours = best_time(partial(with_estimator, widemargin, X, signs, C), 60)
        assert objective(ours.answer) <= target
        peers = [partial(with_estimator, svm), with_rehline][: 1 + (X.shape[1] < 10_000)]
        limit = max(PEER_LIMIT, 4 * ours.seconds)
        timings = [loosest(partial(peer, X, signs, C), objective, target, limit) for peer in peers]
        best = min(timings, key=lambda timing: timing.seconds)
        ratios.append(best.seconds / ours.seconds)
        cells = [
            title,
            ours,
            *[*timings, "dense only"][:2],
            f"{'>' * best.timed_out}{ratios[-1]:.1f}×",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}×")


def loosest(job, objective, target, limit):
    for tol in TOLERANCES:
        timing = best_time(
            partial(job, tol), limit, is_wanted=lambda theta: objective(theta) <= target
        )
        if timing.timed_out or objective(timing.answer) <= target:
            return timing
    return Timing(limit, timed_out=True)


def defaults(folder, wanted):
    letter = partial(datasets.table, folder / "letter.csv.gz", "lettr")
    sms, sets = partial(datasets.libsvm, folder / "sms.gz"), loaders(folder)
    plain = {
        title.partition(", C")[0]: (load, "LinearSVC", {})
        for title, load in (sets | {"sms": sms}).items()
    }
    others = {
        "letter, 26 classes": (letter, "LinearSVC", {}),
        "letter, Crammer–Singer": (letter, "LinearSVC", {"multi_class": "crammer_singer"}),
        "spam, L1": (sets["spam"], "LinearSVC", {"penalty": "l1"}),
        "a9a, L1": (sets["a9a"], "LinearSVC", {"penalty": "l1"}),
        "sms, L1": (sms, "LinearSVC", {"penalty": "l1"}),
        "diamonds, LinearSVR": (partial(datasets.diamonds, folder), "LinearSVR", {}),
        "spam, linear kernel": (sets["spam"], "SVC", {"kernel": "linear"}),
    }
    print("| Data | widemargin | scikit-learn | Ratio |\n|---|---|---|---|")
    ratios = []
    for title, (load, name, options) in matching(plain | others, wanted).items():
        data = load()
        assert getattr(widemargin, name)(**options).fit(*data).certificate_.status == "optimal"
        ours, theirs = (
            best_time(partial(fit_only, getattr(library, name)(**options), *data), 30)
            for library in (widemargin, svm)
        )
        ratio = theirs.seconds / ours.seconds
        ratios += [ratio] * (title in plain)
        print(f"| {title} | {ours} | {theirs} | {'>' * theirs.timed_out}{ratio:.1f}× |", flush=True)
    if ratios:
        print(f"\nGeometric mean of the plain fits: {statistics.geometric_mean(ratios):.1f}×")


def fit_only(model, X, y):
    model.fit(X, y)


def scaling():
    print("| Sparse rows | X | Time | Peak besides X |\n|---|---|---|---|")
    for n in (100_000, 300_000, 1_000_000, 3_000_000):
        X, y = datasets.documents(n, 100_000)
        (job := partial(fit_only, widemargin.LinearSVC(), X, y))()
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {n:,} | {X.nnz * 12 / 1e6:.0f} MB | {best_time(job, 60)} | {peak / 1e6:.0f} MB |")


def matching(jobs, wanted):
    return {
        title: job for title, job in jobs.items() if not wanted or any(w in title for w in wanted)
    }


def main(folder, part="defaults", *wanted):
    warnings.simplefilter("ignore")
    scaling() if part == "scaling" else defaults(Path(folder), wanted)


if __name__ == "__main__":
    main(*sys.argv[1:])
