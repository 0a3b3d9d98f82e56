"""Time the kernel estimators beside scikit-learn and Intel's scikit-learn-intelex.

Usage: python benchmarks/kernels.py DATA_FOLDER [main | more | small | memory] [NAME_PART ...]
"""

import statistics
import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from sklearn import svm
from sklearn.datasets import load_iris
from timing import Timing, best_time, duration

import widemargin

PEER_LIMIT = 8.0  # seconds
PREDICTED_ROWS = 5000


def workloads(folder):
    def table(name, target):
        return partial(datasets.table, folder / f"{name}.csv.gz", target)

    spam, letter = table("spam", "type"), table("letter", "lettr")
    fashion, noisy = partial(datasets.fashion, folder), datasets.noisy_gaussian
    main = {
        "spam, C=10": (spam, "SVC", {"C": 10}),
        "a9a, C=1": (partial(datasets.libsvm, folder / "a9a.gz", dense=True), "SVC", {}),
        "letter, C=10": (letter, "SVC", {"C": 10}),
        "shuttle, C=10": (table("shuttle", "Class"), "SVC", {"C": 10}),
        "Fashion, first 10k, C=10": (lambda: datasets.first(10_000, fashion()), "SVC", {"C": 10}),
        "Fashion 0 v 6, C=10": (partial(fashion, [0, 6]), "SVC", {"C": 10}),
        "diamonds, SVR": (partial(datasets.diamonds, folder), "SVR", {}),
    }
    more = {
        "spam, NuSVC": (spam, "NuSVC", {"nu": 0.2}),
        "diamonds, NuSVR": (partial(datasets.diamonds, folder), "NuSVR", {"nu": 0.2}),
        "letter, OneClassSVM": (letter, "OneClassSVM", {"nu": 0.1}),
        "letter, poly †": (letter, "SVC", {"kernel": "poly"}),
        "sms (sparse)": (partial(datasets.libsvm, folder / "sms.gz"), "SVC", {}),
        "w8a (sparse)": (partial(datasets.libsvm, folder / "w8a.gz"), "SVC", {}),
        "spam, C=10,000": (spam, "SVC", {"C": 1e4}),
        "spam, probabilities": (spam, "SVC", {"probability": True}),
        "Gaussian 20k × 30": (partial(noisy, 20_000, 30), "SVC", {}),
        "Fashion, all 60k, C=10 †": (fashion, "SVC", {"C": 10}),
    }
    return {"main": main, "more": more}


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


def main(folder, part="main", *wanted):
    warnings.simplefilter("ignore")
    groups = workloads(Path(folder))
    pool = groups.get(part, groups["main"] | groups["more"])
    chosen = {
        title: job for title, job in pool.items() if not wanted or any(w in title for w in wanted)
    }
    small() if part == "small" else memory(chosen) if part == "memory" else compare(chosen)


if __name__ == "__main__":
    main(*sys.argv[1:])
