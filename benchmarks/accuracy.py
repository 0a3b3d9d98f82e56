"""The test error of `fit --tune` on raw tables, beside boosted trees.

Usage: accuracy.py DATA_FOLDER [tuning | unseen | TABLE] ...

The folder holds the tables as files. Those from R's mlbench and modeldata packages are exported
with write.csv(row.names=FALSE), under their own names.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score

import widemargin

TRAINING_ROWS, TEST_ROWS, MOST_SPLITS = 6000, 4000, 6  # small tables are split several times
TREES = {}, {"max_iter": 300, "learning_rate": 0.05, "l2_regularization": 1}

# Each table's file and target. The first set guided the design, and the second is only measured.
TUNING = {
    "covtype": ("covtype.parquet", "cover"),
    "spam": ("spam.csv.gz", "type"),
    "adult": ("adult.csv.gz", "class"),
    "diamonds": ("diamonds.csv.gz", "price"),
    "shuttle": ("shuttle.csv.gz", "Class"),
    "friedman": (None, "y"),
    "credit": ("credit_data.csv", "Status"),
    "hpc": ("hpc_data.csv", "class"),
    "boston": ("BostonHousing.csv", "medv"),
    "sonar": ("sonar.csv", "Class"),
    "pima": ("PimaIndiansDiabetes2.csv", "diabetes"),
    "salaries": ("stackoverflow.csv", "Salary"),
    "letter": ("letter.csv.gz", "lettr"),
    "vehicle": ("Vehicle.csv", "Class"),
    "vowel": ("Vowel.csv", "Class"),
}
UNSEEN = {
    "svmguide1": ("svmguide1", "y"),
    "satellite": ("Satellite.csv", "classes"),
    "dna": ("DNA.csv", "Class"),
    "concrete": ("concrete.csv", "compressive_strength"),
    "ames": ("ames.csv", "Sale_Price"),
    "churn": ("mlc_churn.csv", "churn"),
    "telco": ("wa_churn.csv", "churn"),
    "cells": ("cells.csv", "class"),
    "attrition": ("attrition.csv", "Attrition"),
    "sacramento": ("Sacramento.csv", "price"),
    "soybean": ("Soybean.csv", "Class"),
    "ionosphere": ("Ionosphere.csv", "Class"),
    "glass": ("Glass.csv", "Type"),
}


def read(folder, name):
    file, target = (TUNING | UNSEEN)[name]
    if file is None or "." not in file:
        X, y = (
            load_svmlight_file(folder / file)
            if file
            else make_friedman1(10_000, 40, noise=1, random_state=0)
        )
        return pd.DataFrame(X.toarray() if file else X).add_prefix("x").assign(y=y), target
    return (pd.read_parquet if file.endswith("parquet") else pd.read_csv)(folder / file), target


def splits(frame):
    count = min(TRAINING_ROWS, 3 * len(frame) // 4)
    for seed in range(min(MOST_SPLITS, -(-TEST_ROWS // (len(frame) - count)))):
        order = np.random.default_rng(seed).permutation(len(frame))
        yield order[:count], order[count : count + 5 * TEST_ROWS]


def is_regression(y):
    return y.dtype.kind in "if" and y.nunique() > 30


def error(y, test, predictions):
    """The share of wrong classes, or 1 - R²."""
    truth = y.iloc[test]
    return 1 - r2_score(truth, predictions) if is_regression(y) else np.mean(truth != predictions)


def trees(frame, target):
    """The error and the seconds of the better of two settings."""
    X, y, found = frame.drop(columns=target), frame[target], []
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    kind = HistGradientBoostingRegressor if is_regression(y) else HistGradientBoostingClassifier
    for options in TREES:
        found.append(measure(frame, y, X, lambda i, o=options: kind(**o).fit(X.iloc[i], y.iloc[i])))
    return min(found)


def ours(frame, target):
    def fit(train):
        return widemargin.fit_table(frame.iloc[train], target, tune=True)

    return measure(frame, frame[target], frame, fit)


def measure(frame, y, X, fit):
    found = []
    for train, test in splits(frame):
        start, model = time.perf_counter(), fit(train)
        seconds = time.perf_counter() - start
        found.append((error(y, test, model.predict(X.iloc[test])), seconds))
    return tuple(np.mean(found, axis=0))


def compare(folder, names):
    print("| Table | Rows | Error | Trees' | Ratio | Time | Trees' |\n" + "|---" * 7 + "|")
    ratios = []
    for name in names:
        frame, target = read(folder, name)
        widemargin.fit_table(frame.sample(200, random_state=0), target, tune=True)  # compiles
        (own, seconds), (theirs, their_seconds) = ours(frame, target), trees(frame, target)
        ratios.append(own / theirs)
        print(
            f"| {name} | {len(next(splits(frame))[0]):,} | {own:.4f} | {theirs:.4f} "
            f"| {ratios[-1]:.2f} | {seconds:.1f} s | {their_seconds:.1f} s |",
            flush=True,
        )
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or ["tuning", "unseen"]:
        compare(Path(sys.argv[1]), {"tuning": TUNING, "unseen": UNSEEN}.get(part, [part]))
