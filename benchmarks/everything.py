"""Every public feature through each interface, beside its peer, ranked from the worst ratio.

python benchmarks/everything.py [--one-thread] [--avx2] [--times N] [--only GROUP]

The inputs are seeded and, but for the digits, synthetic. They are used by no other benchmark.
--times multiplies the rows of the large ones, and reports our time and peak memory alone.
"""

import argparse
import compileall
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import daqp
import numpy as np
import pandas as pd
from scipy import optimize, sparse
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import (
    dump_svmlight_file,
    load_digits,
    make_blobs,
    make_classification,
    make_friedman1,
)
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, normalize, scale
from timing import duration

import widemargin as wm

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Haswell"}
LAYOUTS = {
    "dense": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "frame": pd.DataFrame,
}


def classes(n, d=24, **options):
    X, y = make_classification(n, d, n_informative=d // 2, random_state=77, **options)
    return scale(X), y


def blobs(n, k):
    X, y = make_blobs(n, 12, centers=k, cluster_std=3.5, random_state=77)
    return scale(X), y


def values(n):
    X, y = make_friedman1(n, 14, noise=1, random_state=77)
    return scale(X), scale(y)


def words(n, d=20_000):
    X = sparse.csr_matrix(sparse.random_array((n, d), density=40 / d, rng=77))
    return X / 4, X @ np.sin(np.arange(d)) > 0


def parted(n, d):
    X = np.random.default_rng(77).uniform(-1, 1, (n, d))
    side = X @ np.sin(np.arange(1, d + 1)) - 0.2
    return X[np.abs(side) > 0.02], side[np.abs(side) > 0.02] > 0


def fits(title, name, data, **options):
    return f"{name} fit, {title}", *(
        partial(getattr(module, name)(**options).fit, *data) for module in (wm, svm)
    )


def kernel_cases(times):
    X, y = classes(6000 * times)
    small, fewer = classes(200), classes(2500 * times)
    for layout, convert in LAYOUTS.items():
        yield fits(layout, "SVC", (convert(X), y))
    yield fits("sparse", "SVC", words(2500 * times))
    yield fits("1 in 100 positive", "SVC", classes(20_000 * times, weights=[0.99]))
    yield fits("100 classes", "SVC", blobs(5000 * times, 100))
    yield fits("10 classes of 60 rows", "SVC", blobs(600, 10))
    yield fits("C=1e-4", "SVC", fewer, C=1e-4)
    yield fits("C=1e6", "SVC", fewer, C=1e6)
    yield fits("linear kernel", "SVC", fewer, kernel="linear")
    yield fits("probabilities", "SVC", fewer, probability=True)
    yield fits("probabilities, 30 classes", "SVC", blobs(1500 * times, 30), probability=True)
    yield fits(
        "precomputed", "SVC", (np.exp(X[:3000] @ X[:3000].T / 50), y[:3000]), kernel="precomputed"
    )
    for name in ("SVC", "NuSVC", "OneClassSVM"):
        yield fits("200 rows", name, small)
    for name in ("NuSVC", "OneClassSVM"):
        yield fits("dense", name, (X, y))
    for name in ("SVR", "NuSVR"):
        yield fits("200 rows", name, values(200))
        yield fits("dense", name, values(4000 * times))


def linear_cases(times):
    X, y = classes(100_000 * times)
    for layout, convert in LAYOUTS.items():
        yield fits(layout, "LinearSVC", (convert(X), y))
    yield fits("200 rows", "LinearSVC", classes(200))
    yield fits("sparse", "LinearSVC", text := words(40_000 * times))
    yield fits("sparse, L1", "LinearSVC", text, penalty="l1")
    yield fits("dense, L1", "LinearSVC", fewer := classes(20_000 * times), penalty="l1")
    yield fits("hinge", "LinearSVC", fewer, loss="hinge")
    yield fits("1 in 100 positive", "LinearSVC", classes(100_000 * times, weights=[0.99]))
    yield fits("100 classes", "LinearSVC", blobs(10_000 * times, 100))
    yield fits("Crammer-Singer", "LinearSVC", blobs(3000 * times, 6), multi_class="crammer_singer")
    for C in (1e-6, 1e6):
        yield fits(f"C={C:.0e}", "LinearSVC", (X, y), C=C)
    yield fits("200 rows", "LinearSVR", values(200))
    yield fits("dense", "LinearSVR", values(20_000 * times))


def shape_cases(times):
    """Data that is very wide, very easy, raw or many-classed, under models that it may not suit."""
    rng = np.random.default_rng(77)

    def embeddings(n, d, k):
        y = rng.integers(k, size=n)
        X = rng.normal(size=(k, d))[y] / 4 + rng.normal(size=(n, d)) + 1
        return normalize(X).astype(np.float32), y

    text = words(3000 * times)[0]
    shapes = {
        "raw digits": load_digits(return_X_y=True),
        "200 × 10,000": embeddings(200, 10_000 * times, 3),
        "20 classes of embeddings": embeddings(1500 * times, 384, 20),
        "distant blobs": make_blobs(20_000 * times, 8, centers=4, random_state=1),
        "sparse, 8 classes": (text, (text @ rng.normal(size=(text.shape[1], 8))).argmax(axis=1)),
    }
    for title, data in shapes.items():
        yield fits(title, "SVC", data)
        yield fits(f"linear kernel, {title}", "SVC", data, kernel="linear")
        yield fits(title, "NuSVC", data, nu=0.1)
        yield fits(title, "LinearSVC", data)
        yield fits(f"Crammer-Singer, {title}", "LinearSVC", data, multi_class="crammer_singer")


def by_daqp(X, y):
    A = np.column_stack([X, np.ones(len(y))]) * (2.0 * y - 1)[:, None]
    H = np.diag([1.0] * X.shape[1] + [1e-12])
    return daqp.solve(H, np.zeros(len(H)), A, np.full(len(y), 1e30), np.ones(len(y)))


def function_cases(times):
    for rows, (X, y) in {"300": parted(300, 6), "8,000": parted(8000, 14)}.items():
        yield f"max_margin, {rows} rows", partial(wm.max_margin, X, y), partial(by_daqp, X, y)
    X, y = parted(200_000 * times, 28)
    for layout, convert in LAYOUTS.items():
        data = convert(X), y
        yield f"max_margin, {layout}", partial(wm.max_margin, *data), partial(by_daqp, *data)
    yield "HardMarginSVC fit, dense", partial(wm.HardMarginSVC().fit, X, y), partial(by_daqp, X, y)
    yield "prove", partial(wm.max_margin(X, y).prove, X, y), None
    yield "standardize", partial(wm.standardize, X), partial(StandardScaler().fit_transform, X)
    yield "diagnose_scale", partial(wm.diagnose_scale, X), partial(np.var, X, axis=0)
    yield "l1_min_c", partial(wm.l1_min_c, X, y), partial(svm.l1_min_c, X, y)
    yield "margin_descent", partial(wm.margin_descent, *parted(300, 6)), None
    start = np.linspace(-1, 1, 6)
    yield (
        "descend, against CG",
        partial(wm.descend, lambda x: np.cosh(x).sum(), start, grad=np.sinh),
        partial(optimize.minimize, lambda x: np.cosh(x).sum(), start, jac=np.sinh, method="CG"),
    )
    yield (
        "step_map",
        partial(wm.step_map, "x^4 - x^2", np.linspace(-2, 2, 99), np.linspace(0.01, 1, 99)),
        None,
    )


def model_cases(times, scratch):
    for title, name, (X, y), options in (
        ("2 classes", "SVC", classes(4000), {"probability": True}),
        ("100 classes", "SVC", blobs(3000, 100), {}),
        ("sparse", "SVC", words(1500), {}),
        ("dense", "LinearSVC", classes(100_000 * times), {}),
        ("100 classes", "LinearSVC", blobs(10_000, 100), {}),
    ):
        ours, theirs = (getattr(module, name)(**options).fit(X, y) for module in (wm, svm))
        for method in ("predict", "decision_function", "predict_proba")[: 2 + bool(options)]:
            yield (
                f"{name} {method}, {title}",
                *(partial(getattr(m, method), X) for m in (ours, theirs)),
            )
        yield f"{name} one row, {title}", *(partial(m.predict, X[:1]) for m in (ours, theirs))
        if name == "SVC":
            path, pickled = scratch / "model", scratch / "pickle"
            yield (
                f"save, {title}",
                partial(ours.save, path),
                lambda m=theirs, p=pickled: p.write_bytes(pickle.dumps(m)),
            )
            yield f"load, {title}", partial(wm.load, path), None
            yield f"to_sklearn, {title}", ours.to_sklearn, None
    grid = {"C": [0.5, 5, 50], "gamma": [0.01, 0.1]}
    for name, data in (("SVC", classes(2500 * times)), ("SVR", values(1500 * times))):
        ours, theirs = (GridSearchCV(getattr(m, name)(), grid, n_jobs=2) for m in (wm, svm))
        peer, tuner = (
            partial(theirs.fit, *data),
            getattr(wm, f"{name}CV")(Cs=grid["C"], gammas=grid["gamma"]),
        )
        yield f"{name} in GridSearchCV(n_jobs=2)", partial(ours.fit, *data), peer
        yield f"{name}CV", partial(tuner.fit, *data), peer


def by_pipeline(frame):
    """What `fit_table` does: score a model, and fit one to all the rows."""
    X, y = frame.drop(columns="y"), frame["y"]
    encode = make_column_transformer((OneHotEncoder(), ["tag"]), remainder=StandardScaler())
    folds = [train_test_split(np.arange(len(y)), test_size=0.2)] if len(y) >= 1000 else 5
    cross_val_score(model := make_pipeline(encode, svm.SVC()), X, y, cv=folds)
    return model.fit(X, y)


def command_cases(times, scratch):
    def run(*words):
        return partial(subprocess.run, list(map(str, words)), capture_output=True, cwd=scratch)

    cli, python = (
        partial(run, sys.executable, "-m", "widemargin"),
        partial(run, sys.executable, "-c"),
    )
    compileall.compile_dir(Path(wm.__file__).parent, quiet=1)  # as an install would
    job = "import {} as m; m.SVC().fit([[0], [1], [2]], [0, 1, 1])"
    yield (
        "import and a small fit",
        python(job.format("widemargin")),
        python(job.format("sklearn.svm")),
    )
    yield "CLI --help", cli("--help"), None
    yield "CLI descend", cli("descend", "x^2", "--start", 1), None
    for size, (X, y) in {"small": classes(300), "large": classes(12_000 * times)}.items():
        frame = pd.DataFrame(X).add_prefix("x").assign(tag=np.resize(list("abcde"), len(y)), y=y)
        yield f"fit_table, {size}", partial(wm.fit_table, frame), partial(by_pipeline, frame)
        yield (
            f"write_report, {size}",
            partial(wm.write_report, wm.fit_table(frame), frame, scratch / "r"),
            None,
        )
        dump_svmlight_file(X, y, str(scratch / "d"), zero_based=False)
        has_peer = shutil.which("svm-train")
        yield (
            f"CLI fit, {size}",
            cli("fit", "d", "-o", "m"),
            has_peer and run("svm-train", "d", "s"),
        )
        yield (
            f"CLI predict, {size}",
            cli("predict", "m", "d"),
            has_peer and run("svm-predict", "d", "s", "o"),
        )
        yield f"CLI separable, {size}", cli("separable", "d"), None
    yield "CLI inspect", cli("inspect", "m"), None


def best(job):
    """Three runs or more, but only two of a job that takes long."""
    times = []
    while len(times) < 2 or (len(times) < 3 and times[-1] < 0.4) or sum(times[1:]) < 0.15:
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
        assert getattr(answer, "returncode", 0) in (0, 1), answer.stderr
    return min(times)


def peak(job):
    tracemalloc.start()
    job()
    try:
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main(arguments, scratch):
    times, results = arguments.times, []
    for cases in (
        kernel_cases(times),
        linear_cases(times),
        shape_cases(times),
        function_cases(times),
        model_cases(times, scratch),
        command_cases(times, scratch),
    ):
        for name, ours, theirs in cases if arguments.only in cases.__name__ else ():
            if times > 1:
                seconds = duration(best(ours))
                print(
                    f"| {name} | {seconds} | {peak(ours) / 1e6:.0f} MB |",
                    flush=True,
                )
            elif theirs:
                results.append((name, best(ours), best(theirs)))
            else:
                print(f"{name}: {duration(best(ours))}", flush=True)
    results.sort(key=lambda result: result[2] / result[1])
    for name, ours, theirs in results:
        print(f"| {name} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.2f}× |")
    if ratios := [theirs / ours for _, ours, theirs in results if max(ours, theirs) > 0.01]:
        print(f"{len(ratios)} jobs over 10 ms: mean {statistics.geometric_mean(ratios):.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one-thread", action="store_true")
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument(
        "--only", default="", help="kernel, linear, shape, function, model or command"
    )
    arguments = parser.parse_args()
    wanted = (AVX2 if arguments.avx2 else {}) | (
        {"OMP_NUM_THREADS": "1"} if arguments.one_thread else {}
    )
    if not wanted.items() <= os.environ.items():  # these are read as the libraries load
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | wanted)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(arguments, Path(folder))
