"""Time each fast path on and off, on inputs that it was not tuned to: fast_paths.py DATA [WORD ...]

A path is switched off by patching the constant or function that guards it. Words pick paths.
"""

import sys
import time
import warnings
from contextlib import ExitStack
from functools import partial
from math import inf
from unittest import mock

import inputs
from timing import duration

import widemargin as wm

SECONDS, MAX_RUNS = 1.2, 40  # for each path


def fit(model, load, *arguments, **options):
    return lambda: partial(model.fit, *load(*arguments, **options))


def margin(load, *arguments):
    return lambda: partial(wm.max_margin, *load(*arguments))


def predict(n_rows, load, *arguments):
    def prepare():
        X, y = load(*arguments)
        return partial(wm.SVC().fit(X, y).predict, X[:n_rows])

    return prepare


def kernel_paths(data):
    rbf, sparse_shares = wm.SVC(), ("SPARSE_SHARE", "NARROW_SPARSE_SHARE")
    return {
        "shrinking to a share of the rows": (
            {"solvers.dual.decomposition.FOCUS_ROWS": inf},
            fit(rbf, inputs.covtype, data, 30_000),
        ),
        "kernel rows on demand": (
            {"kernels.cache.ON_DEMAND_ENTRIES": 0},
            fit(rbf, inputs.blobs, 8000, 10, 10, 3.0),
        ),
        "centring sparse rows": (
            {"kernels.row_scaling.CENTRED_SHARE": 1.0},
            fit(rbf, inputs.counts, 5000, 300, 0.3),
        ),
        "skipping the zeros of dense rows": (
            {f"kernels.row_scaling.{name}": 0 for name in sparse_shares},
            fit(rbf, inputs.counts, 6000, 140, 0.3, dense=True),
        ),
        "merging duplicates": (
            {"solvers.dual.duplicates.WORTHWHILE": 0},
            fit(rbf, inputs.flights, data, 10_000, 4),
        ),
        "the kernel cache": (
            {"kernels.cpu.CACHE_FROM": inf},
            fit(wm.SVC(C=10), inputs.classes, 8000, 300),
        ),
        "Newton steps in a working set": (
            {"solvers.dual.decomposition.MAX_FREE": 0},
            fit(wm.SVR(C=100), inputs.values, 2000),
        ),
        "the stored matrix for small pairs": (
            {"training.method.STORED_CLASSES": inf},
            fit(rbf, inputs.blobs, 2000, 10, 40, 3.0),
        ),
        "the stored matrix for wide pairs": (
            {"training.method.WIDE": inf},
            fit(rbf, inputs.embeddings, 1200, 256, 6),
        ),
        "many small planes together": (
            {"training.method.FAMILY_ROWS": 0},
            fit(wm.LinearSVC(), inputs.blobs, 500, 12, 25, 3.0),
        ),
        "SMO first for classes far apart": (
            {"training.family.EASY_ITERATIONS": 0},
            fit(wm.SVC(kernel="linear"), inputs.blobs, 6000, 12, 8, 1.0),
        ),
        "the linear kernel in the primal": (
            {"training.method.STORED_ROWS": inf},
            fit(wm.SVC(kernel="linear"), inputs.covtype, data, 5000),
        ),
        "prediction in float32": (
            {"models.kernel.FAR_VECTORS": -1},
            predict(15_000, inputs.covtype, data, 15_000),
        ),
        "BLAS for one row's prediction": (
            {"kernels.cpu.FEW_TARGETS": 0},
            predict(1, inputs.classes, 10_000, 30),
        ),
    }


def linear_paths(data):
    joint = partial(wm.LinearSVC, multi_class="crammer_singer")
    return {
        "a start from fewer rows": (
            {"solvers.linear.warm_start.TALL_ROWS": inf},
            fit(wm.LinearSVC(loss="hinge"), inputs.separable, 200_000, 20),
        ),
        "a start from the row space": (
            {"solvers.linear.design.MOST_ROWS": 0},
            fit(wm.LinearSVC(), inputs.embeddings, 300, 4000, 4),
        ),
        "coordinate descent first": (
            {"training.method.EPOCHS_SHARE": -1},
            fit(wm.LinearSVC(), inputs.messages, data),
        ),
        "L1 on all the columns": (
            {"solvers.linear.l1.ALL_COLUMNS": 0},
            fit(wm.LinearSVC(penalty="l1"), inputs.covtype, data, 30_000),
        ),
        "Crammer–Singer's hand-over": (
            {"solvers.crammer_singer.solve.LEAST_SHARE": 1.0},
            fit(joint(), inputs.covtype, data, 10_000, two=False),
        ),
        "Crammer–Singer on near rows": (
            {"solvers.crammer_singer.newton.NEAR_SHARE": 0},
            fit(joint(), inputs.blobs, 10_000, 10, 6, 3.0),
        ),
        "Crammer–Singer's factorised steps": (
            {f"solvers.crammer_singer.newton.{s}DIRECT_WORK": 0 for s in ("", "SCARCE_")},
            fit(joint(C=100), inputs.blobs, 3000, 20, 6, 5.0),
        ),
    }


def hard_margin_paths(data):
    return {
        "a row with both labels": (
            {"solvers.hard_margin.solve.CONTRADICTION_LIMIT": 0},
            margin(inputs.flights, data, 50_000, 5),
        ),
        "tiers of rows": (
            {"solvers.hard_margin.search.TIER_RATIO": 10**9},
            margin(inputs.separable, 300_000, 30),
        ),
        "a factor by LAPACK": (
            {"solvers.hard_margin.wolfe.BLOCK_FROM": 10**9},
            margin(inputs.embeddings, 1000, 800, 2),
        ),
    }


def seconds(job, patches):
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"widemargin.{name}", value))
        start = time.perf_counter()
        job()
        return time.perf_counter() - start


def main(data, *words):
    warnings.simplefilter("ignore")
    print("| Fast path | On | Off | Gain |\n|---|---|---|---|")
    paths = kernel_paths(data) | linear_paths(data) | hard_margin_paths(data)
    for name, (patches, prepare) in paths.items():
        if words and not any(word in name for word in words):
            continue
        job, on, off = prepare(), [], []
        while len(on) < 2 or (sum(on[1:] + off[1:]) < SECONDS and len(on) < MAX_RUNS):
            on.append(seconds(job, {}))
            off.append(seconds(job, patches))
        on, off = min(on), min(off)
        print(f"| {name} | {duration(on)} | {duration(off)} | {off / on:.2f}× |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
