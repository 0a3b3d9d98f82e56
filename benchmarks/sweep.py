"""A seeded hunt for jobs on which we are slower than scikit-learn, or take far more memory.

python benchmarks/sweep.py [--seed N] [--count N] [WORD ...]

Seed 0 is the known hard cases. Any other draws estimator, shape, sparsity, classes, difficulty and
interface at random. Words pick the jobs whose titles have them. Linux only, for the memory.
"""

import argparse
import contextlib
import io
import multiprocessing
import re
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import model_selection, svm
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.preprocessing import normalize
from timing import duration

import widemargin as wm
from widemargin.cli import compile as compiling
from widemargin.cli.main import main as command

NOTICED, LIMIT = 0.02, 8.0  # seconds: below the first nobody waits; the second ends a run
CACHE_MB, MEMORY_RATIO = 200, 3
MODELS = [
    ("SVC", {}),
    ("SVC", {"C": 100}),
    ("SVC", {"kernel": "linear"}),
    ("SVC", {"kernel": "poly"}),
    ("SVC", {"probability": True}),
    ("NuSVC", {"nu": 0.3}),
    ("SVR", {}),
    ("SVR", {"kernel": "linear"}),
    ("NuSVR", {}),
    ("OneClassSVM", {"nu": 0.1}),
    ("LinearSVC", {}),
    ("LinearSVC", {"loss": "hinge"}),
    ("LinearSVC", {"penalty": "l1"}),
    ("LinearSVC", {"multi_class": "crammer_singer"}),
    ("LinearSVR", {}),
]


def data(n, d, k, separation, entries=None, *, counts=False):
    """Classes whose centres are so many deviations apart. Sparse rows have so many entries each."""
    rng = np.random.default_rng(n + d + k)
    y = rng.permutation(n) % k
    if entries is None:
        centres = rng.normal(size=(k, d)) * separation / (2 * d) ** 0.5
        return centres[y] + rng.normal(size=(n, d)), y
    columns = (d ** rng.random((n, entries))).astype(np.int64)  # by Zipf's law
    is_topical = rng.random((n, entries)) < separation / 20
    columns = np.where(is_topical, columns + 7919 * y[:, None], columns) % d
    values = rng.geometric(0.1, n * entries) * 1.0 if counts else np.ones(n * entries)
    starts = np.arange(n + 1, dtype=np.int32) * entries
    X = sparse.csr_matrix((values, columns.ravel().astype(np.int32), starts), (n, d))
    X.sum_duplicates()
    return X if counts else normalize(X), y


def known_cases():
    linear, joint = {"kernel": "linear"}, {"multi_class": "crammer_singer"}
    hashed = 1500, 2**20, 20, 6, 60
    for name, options, shape, interface in [
        ("SVC", linear, hashed, "fit"),
        ("SVC", linear, hashed, "one row"),
        ("LinearSVC", {}, hashed, "one row"),
        ("LinearSVC", {}, hashed, "fit"),
        ("LinearSVC", {}, (500, 2**22, 2, 6, 60), "fit"),
        ("SVC", {}, (2000, 2**24, 2, 6, 60), "fit"),
        ("SVC", {}, (2000, 2**24, 2, 6, 60), "predict"),
        ("SVC", linear, (6000, 20, 20, 15), "fit"),
        ("SVC", linear, (6000, 20, 300, 15), "fit"),
        ("SVC", linear, (864, 530, 8, 2), "cross_val_score"),
        ("SVC", {}, (3000, 20, 1000, 6), "fit"),
        ("LinearSVC", {}, (3000, 20, 1000, 6), "fit"),
        ("SVC", {"probability": True}, (400, 20, 8, 4), "fit"),
        ("SVC", {"probability": True}, (2000, 20, 100, 6), "predict_proba"),
        ("LinearSVC", joint, (2000, 2**18, 5, 6, 60), "fit"),
        ("NuSVC", linear | {"nu": 0.05}, (3000, 20, 2, 1), "fit"),
        ("NuSVC", {"nu": 0.05}, (5000, 4, 2, 1), "fit"),
        ("SVC", linear, (20_000, 8, 4, 30), "fit"),
        ("SVC", {"kernel": "poly"}, (20_000, 8, 4, 30), "fit"),
        ("LinearSVC", joint, (20_000, 8, 4, 30), "fit"),
        ("LinearSVC", {"loss": "hinge"}, (20_000, 8, 4, 30), "fit"),
        ("LinearSVC", {"penalty": "l1"}, (600, 2000, 2, 3), "fit"),
    ]:
        yield name, options, shape, {}, interface
    yield "SVC", {"gamma": 0.2}, (1000, 20_000, 2, 6, 60), {"counts": True}, "fit"
    yield "SVC", {"kernel": "precomputed"}, (6000, 10, 2, 1), {}, "predict"


def drawn_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        name, options = MODELS[rng.integers(len(MODELS))]
        n = int(rng.choice([300, 2000, 10_000, 50_000] if "Linear" in name else [300, 1500, 5000]))
        k = int(rng.choice([2, 2, 5, 30])) if name.endswith("SVC") else 2
        shape = (
            n,
            int(min(rng.choice([3, 20, 200, 2000]), 4e6 // n)),
            k,
            int(rng.choice([1, 4, 15])),
        )
        if rng.random() < 0.35:
            shape = n, int(rng.choice([500, 30_000, 2**20])), *shape[2:], int(rng.choice([10, 80]))
        interfaces = ["fit"] * 5 + ["predict"] * 2 + ["cross_val_score"] * (name != "OneClassSVM")
        interfaces += ["command"] * (name == "SVC" and options.get("kernel") != "poly")
        yield name, options, shape, {}, str(rng.choice(interfaces))


def prepare(library, name, options, X, y, interface, scratch):
    """The job to time. A command is run in this process, and so without starting Python."""
    model = getattr(library, name)(**options)
    y = y + np.sin(X @ np.cos(np.arange(X.shape[1]))) if name.endswith("R") else y
    X = X @ X.T if options.get("kernel") == "precomputed" else X
    if interface == "fit":
        return partial(model.fit, X, y)
    if interface == "cross_val_score":
        return partial((wm if library is wm else model_selection).cross_val_score, model, X, y)
    if interface == "command":
        dump_svmlight_file(X, y, path := f"{scratch}/data", zero_based=False)
        flags = {"kernel": "rbf"} | options
        words = [
            word for key, v in flags.items() for word in (f"--{key}", str(v)) if word != "True"
        ]
        if library is wm:
            return partial(
                command, ["fit", path, "--no-scale", "--task", "classify", "--quiet", *words]
            )
        return partial(score_and_fit, model, path)
    model.fit(X, y)
    return (
        partial(model.predict, X[:1])
        if interface == "one row"
        else partial(getattr(model, interface), X)
    )


def score_and_fit(model, path):
    """What the command does."""
    X, y = load_svmlight_file(path)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    folds = model_selection.ShuffleSplit(1, test_size=0.2) if len(y) >= 1000 else 5
    model_selection.cross_val_score(model, X, y, cv=folds)
    model.fit(X, y)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(make, pipe):
    with contextlib.redirect_stdout(io.StringIO()):
        job, times = make(), []
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = megabytes("VmRSS")
        pipe.send("ready")
        while len(times) < 4 and sum(times) < 0.8:
            start, _ = time.perf_counter(), job()
            times.append(time.perf_counter() - start)
        pipe.send((min(times), megabytes("VmHWM") - before))


def in_a_process(make):
    """Seconds and megabytes. A job that runs out of time gives the limit; one that fails, None."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    (process := context.Process(target=measure, args=(make, sender))).start()
    sender.close()
    try:
        if not receiver.poll(LIMIT):
            return None
        receiver.recv()
        return receiver.recv() if receiver.poll(LIMIT) else (LIMIT, np.inf)
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def main(arguments):
    warnings.simplefilter("ignore")
    for job in compiling.estimator_jobs():  # so that no process pays for loading compiled code
        job()
    cases = drawn_cases(arguments.seed, arguments.count) if arguments.seed else known_cases()
    ratios, n_cliffs = [], 0
    for name, options, shape, extras, interface in cases:
        title = f"{name}{options or ''} {interface}, {shape}"
        if arguments.words and not any(word in title for word in arguments.words):
            continue
        X, y = data(*shape, **extras)
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = (
                in_a_process(partial(prepare, library, name, options, X, y, interface, scratch))
                for library in (wm, svm)
            )
        if not (ours and theirs):
            print(f"| {title} | {'not timed' if ours else 'FAILED'} |", flush=True)
            continue
        is_slow = ours[0] > max(NOTICED, theirs[0])
        is_large = ours[1] > MEMORY_RATIO * theirs[1] + (20 if "Linear" in name else CACHE_MB)
        ratios.append(theirs[0] / ours[0])
        n_cliffs += is_slow or is_large
        cells = [f"{duration(seconds)}, {size:.0f} MB" for seconds, size in (ours, theirs)]
        marks = " SLOW" * bool(is_slow) + " LARGE" * bool(is_large)
        print(f"| {title} | {' | '.join(cells)} | {ratios[-1]:.2f}×{marks} |", flush=True)
    print(
        f"{n_cliffs} of {len(ratios)} lose. Geometric mean {statistics.geometric_mean(ratios):.1f}×"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("words", nargs="*")
    main(parser.parse_args())
