"""Two sets of workloads for the headline figures.

Constants are tuned on the first. The second is only ever measured, and gives the published figures.
A workload that guides a change moves to the first set, and a new one takes its place.
"""

from functools import partial

import datasets
import inputs
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_gaussian_quantiles
from sklearn.preprocessing import normalize


def tuning(folder):
    def table(name, target, **options):
        return partial(datasets.table, folder / f"{name}.csv.gz", target, **options)

    def libsvm(name, **options):
        return partial(datasets.libsvm, folder / f"{name}.gz", **options)

    spam, letter = table("spam", "type"), table("letter", "lettr")
    fashion, gaussian = partial(datasets.fashion, folder), datasets.gaussian
    return {
        "kernel": {
            "spam, C=10": (spam, "SVC", {"C": 10}),
            "a9a": (libsvm("a9a", dense=True), "SVC", {}),
            "letter, C=10": (letter, "SVC", {"C": 10}),
            "Fashion, 10,000 rows, C=10": (
                lambda: datasets.first(10_000, fashion()),
                "SVC",
                {"C": 10},
            ),
            "Fashion 0 v 6, C=10": (partial(fashion, [0, 6]), "SVC", {"C": 10}),
            "diamonds, SVR": (partial(datasets.diamonds, folder), "SVR", {}),
            "sms, sparse": (libsvm("sms"), "SVC", {}),
            "haxby": (partial(inputs.haxby, folder), "SVC", {}),
            "3,000 × 20, 6 classes": (partial(inputs.classes, 3000, 20, 6), "SVC", {}),
            "8,000 × 4, SVR": (partial(inputs.values, 8000), "SVR", {}),
            "6,000 × 384, 4 classes": (partial(inputs.embeddings, 6000, 384, 4), "SVC", {}),
        },
        "hinge": {
            "spam": spam,
            "a9a": libsvm("a9a"),
            "w8a": libsvm("w8a"),
            "Fashion 0 v 6, C=0.1": partial(fashion, [0, 6]),
            "flights, one-hot": partial(inputs.flights, folder, 50_000, 20),
            "500,000 × 50": partial(datasets.noisy_gaussian, 500_000, 50),
        },
        "hard": {
            "100,000 × 50": partial(gaussian, 100_000, 50),
            "1M × 20": partial(gaussian, 1_000_000, 20),
            "2,000 × 200": partial(gaussian, 2_020, 200),
            "Fashion 1 v 7": partial(fashion, [1, 7]),
            "Fashion 0 v 1": partial(fashion, [0, 1]),
            "a9a, inseparable": libsvm("a9a"),
        },
        "search": {"spam": spam, "letter, 6,000 rows": lambda: datasets.first(6000, letter())},
    }


def measured(folder):
    satellite, dna = (partial(encoded, folder / name, -1) for name in ("Satellite.csv", "DNA.csv"))
    loans = partial(encoded, folder / "lending_club.csv", "Class")
    churn = partial(encoded, folder / "mlc_churn.csv", "churn")
    fashion = partial(datasets.fashion, folder)
    return {
        "kernel": {
            "satellite, 6,435 × 36, 6 classes, C=10": (satellite, "SVC", {"C": 10}),
            "dna, 3,186 × 180, 3 classes": (dna, "SVC", {}),
            "lending club, 9,857 rows, one-hot": (loans, "SVC", {}),
            "churn, 5,000 rows, NuSVC": (churn, "NuSVC", {"nu": 0.2}),
            "ames, 2,930 rows, one-hot, SVR": (partial(prices, folder / "ames.csv"), "SVR", {}),
            "Fashion 3, 5 and 8": (partial(fashion, [3, 5, 8]), "SVC", {}),
            "Shells, 20,000 × 12, 3 classes": (partial(shells, 20_000, 12, 3), "SVC", {}),
            "Waves, 15,000 × 3, SVR": (partial(waves, 15_000, 3), "SVR", {}),
            "Topics, 8,000 × 512": (partial(topics, 8000, 512, 2), "SVC", {}),
            "Topics, 4,000 × 40, 12 classes": (partial(topics, 4000, 40, 12), "SVC", {}),
            "Baskets, sparse, 12,000 × 3,000": (partial(baskets, 12_000, 3000), "SVC", {}),
        },
        "hinge": {
            "lending club": loans,
            "churn": churn,
            "satellite, one class": lambda: against_the_rest(satellite()),
            "Fashion 2 v 3, C=0.1": partial(fashion, [2, 3]),
            "Topics, 60,000 × 100": partial(topics, 60_000, 100, 2),
            "Baskets, sparse, 80,000 × 20,000": partial(baskets, 80_000, 20_000),
        },
        "hard": {
            "Slab, 200,000 × 30": partial(slab, 200_000, 30),
            "Slab, 30,000 × 120": partial(slab, 30_000, 120),
            "Slab, 50,000 × 8": partial(slab, 50_000, 8),
            "Fashion 3 v 7": partial(fashion, [3, 7]),
            "Fashion 1 v 8": partial(fashion, [1, 8]),
            "Topics, 60,000 × 100, inseparable": partial(topics, 60_000, 100, 2),
        },
        "search": {
            "satellite": satellite,
            "churn": churn,
            "Shells, 4,000 × 12": partial(shells, 4000, 12, 2),
        },
    }


def encoded(path, target):
    """Numbers standardised, and text one-hot."""
    frame = pd.read_csv(path)
    y = frame.pop(frame.columns[target] if target == -1 else target)
    numbers = frame.select_dtypes("number")
    others = frame.drop(columns=numbers.columns)
    blocks = [datasets.standardised(numbers.to_numpy(float))]
    blocks += [pd.get_dummies(others).to_numpy(float)] if others.size else []
    y = y.to_numpy() if target == "Sale_Price" else np.unique(y, return_inverse=True)[1]
    return np.ascontiguousarray(np.hstack(blocks)), y


def prices(path):
    X, y = encoded(path, "Sale_Price")
    return X, datasets.standardised(np.log(y))


def against_the_rest(data):
    return data[0], data[1] == 0


def shells(n, d, k):
    return make_gaussian_quantiles(n_samples=n, n_features=d, n_classes=k, random_state=404)


def waves(n, d):
    rng = np.random.default_rng(404)
    X = rng.uniform(-2, 2, (n, d))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + np.abs(X[:, 2:]).sum(axis=1) + 0.2 * rng.normal(
        size=n
    )


def topics(n, d, k):
    """Rows of unit length near a subspace of 16 dimensions, in which the classes overlap."""
    rng = np.random.default_rng(404)
    y = rng.integers(k, size=n)
    hidden = 0.5 * rng.normal(size=(k, 16))[y] + rng.normal(size=(n, 16))
    return normalize(hidden @ rng.normal(size=(16, d)) + 2 * rng.normal(size=(n, d))), y


def baskets(n, d):
    """About 25 items in each, as ones. One basket in twelve is positive."""
    rng = np.random.default_rng(404)
    places = np.arange(n).repeat(25), (d * rng.random(25 * n) ** 3).astype(int)
    X = (sparse.csr_matrix((np.ones(25 * n), places), (n, d)) > 0) * 1.0
    scores = X @ rng.normal(size=d) + 2 * rng.normal(size=n)
    return X, scores > np.quantile(scores, 11 / 12)


def slab(n, d):
    """Correlated uniform rows, with an empty slab between the classes."""
    rng = np.random.default_rng(404)
    X = rng.uniform(-1, 1, (n, d)) @ (np.eye(d) + rng.normal(size=(d, d)) / (2 * d**0.5))
    heights = X @ rng.normal(size=d) / d**0.5 - 0.1
    return X[np.abs(heights) > 0.015], heights[np.abs(heights) > 0.015] > 0
