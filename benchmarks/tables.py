"""Tuning, reading and the command line, beside scikit-learn.

python benchmarks/tables.py DATA_FOLDER [reading] [start]

`headline.py` runs the tuning.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.model_selection import GridSearchCV
from timing import duration

import widemargin
from widemargin.files.reader import read_whole
from widemargin.files.table import Reading

CS, GAMMAS = 2.0 ** np.arange(-3, 10, 2), 2.0 ** np.arange(-11, 0, 2)


def timed(job, runs=2):
    """The best time, and the answer."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def command(*words):
    words = [sys.executable, "-m", "widemargin", *map(str, words)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def tuning(chosen):
    print("| Data | widemargin | GridSearchCV | Ratio | Best score: ours, theirs |")
    print("|---" * 5 + "|")
    ratios = []
    for name, load in chosen.items():
        data = load()
        ours, tuned = timed(partial(widemargin.SVCCV(Cs=CS, gammas=GAMMAS).fit, *data))
        peer = GridSearchCV(svm.SVC(), {"C": CS, "gamma": GAMMAS}, n_jobs=2)
        theirs, _ = timed(partial(peer.fit, *data), runs=1)
        ratios.append(theirs / ours)
        cells = duration(ours), duration(theirs), f"{ratios[-1]:.1f}×"
        print(f"| {name} | {' | '.join(cells)} | {tuned.best_score_:.4f}, {peer.best_score_:.4f} |")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}×")


def reading(folder, scratch):
    print("| LIBSVM file | widemargin | scikit-learn | Ratio |\n" + "|---" * 4 + "|")
    path = scratch / "large"
    for name, (X, y) in {
        "17-digit values": datasets.documents(20_000, 100_000),
        "a9a, repeated": datasets.libsvm(folder / "a9a.gz"),
    }.items():
        dump_svmlight_file(X, y, str(path))
        path.write_bytes((text := path.read_bytes()) * round(200e6 / len(text)))
        ours, found = timed(lambda: read_whole(path, Reading()))
        theirs, (expected, _) = timed(lambda: load_svmlight_file(str(path), zero_based=True))
        assert np.array_equal(found.X.data, expected.data)
        size = f"{path.stat().st_size / 1e6:.0f} MB"
        print(f"| {name}, {size} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.1f}× |")


def start(folder, scratch):
    sonar, model = folder / "sonar.csv", scratch / "model"
    for words in (["--help"], ["fit", sonar, "-o", model], ["predict", model, sonar]):
        print(words[0], duration(timed(lambda words=words: command(*words), runs=4)[0]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (reading, start):
            if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
                part(Path(sys.argv[1]), Path(scratch))
