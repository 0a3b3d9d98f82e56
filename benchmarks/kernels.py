"""Time the kernel estimators beside scikit-learn and Intel's scikit-learn-intelex.

Usage: python benchmarks/kernels.py DATA_FOLDER [small | memory]

`headline.py` runs the comparison.
"""

import statistics
import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import workloads
from sklearn import svm
from sklearn.datasets import load_iris
from timing import Timing, best_time, duration

import widemargin

PEER_LIMIT = 8.0  # seconds
PREDICTED_ROWS = 5000


def intelex(name):
    from sklearnex import svm  # its threads must start after the fork

    return getattr(svm, name, None)


def fit_and_predict(library, name, options, X, y):
    """Timings of the fit and of a prediction, and the predictions."""

    def fit():
        kind = intelex(name) if library == "intelex" else getattr(library, name)
        return kind and kind(**options).fit(X, y)

    limit = 90 if library is not svm else PEER_LIMIT
    return best_time(fit, limit, then=lambda model: model and model.predict(X[:PREDICTED_ROWS]))


def compare(chosen):
    print(
        "| Workload | widemargin | scikit-learn | intelex | intelex, float32 | Fit ratio ", end=""
    )
    print("| Predict | Best peer's | Predict ratio |\n" + "|---" * 9 + "|")
    ratios = []
    for title, (load, name, options) in chosen.items():
        X, y = load()
        getattr(widemargin, name)(**options).fit(X[:3000], y[:3000]).predict(X[:3000])  # compile
        ours, plain, intel, single = (
            fit_and_predict(library, name, options, data, y)
            for library, data in (
                (widemargin, X),
                (svm, X),
                ("intelex", X),
                ("intelex", X.astype("f4")),
            )
        )
        peers = [peer for peer in (plain, intel) if peer.timed_out or peer.after.answer is not None]
        rival = min(peers, key=lambda timing: timing.seconds)
        predictor = min(
            (peer.after for peer in peers if peer.after),
            key=lambda t: t.seconds,
            default=Timing(np.nan),
        )
        if predictor.answer is not None:
            assert np.isclose(ours.after.answer, predictor.answer, atol=0.01).mean() > 0.99
        ratios.append((rival.seconds / ours.seconds, predictor.seconds / ours.after.seconds))
        cells = [ours, plain, *((intel, single) if intel in peers else "––")]
        cells += [
            f"{'>' * rival.timed_out}{ratios[-1][0]:.1f}×",
            ours.after,
            predictor,
            f"{ratios[-1][1]:.1f}×",
        ]
        print("|", " | ".join(map(str, [title, *cells])), "|", flush=True)
    fit, predict = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means: fit {fit:.1f}×, predict {predict:.1f}×")


def small():
    print("| Job | widemargin | scikit-learn | Our time over theirs |\n|---|---|---|---|")
    X, y = load_iris(return_X_y=True)
    large = datasets.noisy_gaussian(3000, 20)
    jobs = {
        "Fit iris (150 rows, 3 classes)": lambda kind: partial(kind.SVC().fit, X, y),
        "Fit SVR on 150 rows": lambda kind: partial(kind.SVR().fit, X[:, 1:], X[:, 0]),
        "Predict one row of iris": lambda kind: partial(kind.SVC().fit(X, y).predict, X[:1]),
        "Predict one row, 3,000 × 20 fit": lambda kind: partial(
            kind.SVC().fit(*large).predict, large[0][:1]
        ),
    }
    for title, make in jobs.items():
        ours, theirs = (best_time(make(kind), 60).seconds for kind in (widemargin, svm))
        print(f"| {title} | {duration(ours)} | {duration(theirs)} | {ours / theirs:.2f} |")


def memory(chosen):
    print("| Workload | Input | Peak besides |\n|---|---|---|")
    for title, (load, name, options) in chosen.items():
        X, y = load()
        tracemalloc.start()
        getattr(widemargin, name)(**options).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {title} | {X.size * 8 / 1e6:.0f} MB | {peak / 1e6:.0f} MB |", flush=True)


def main(folder, part="small"):
    warnings.simplefilter("ignore")
    small() if part == "small" else memory(workloads.tuning(Path(folder))["kernel"])


if __name__ == "__main__":
    main(*sys.argv[1:])
