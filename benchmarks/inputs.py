"""Inputs for the fast paths' benchmark and for the tuning set, each loaded once."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file, make_blobs, make_classification, make_friedman2
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize, scale

SEED = 2027


def sampled(X, y, count):
    rows = np.random.default_rng(SEED).permutation(len(y))[:count]
    return X[rows], y[rows]


@cache
def covtype(folder, count, *, two=True):
    frame = pd.read_parquet(Path(folder) / "covtype.parquet")
    y = frame.pop("cover").to_numpy()
    X, y = sampled(frame.to_numpy(float), np.unique(y, return_inverse=True)[1], count)
    return scale(X), y == np.bincount(y).argmax() if two else y


@cache
def ijcnn1(folder, count, *, dense=True):
    X, y = load_svmlight_file(str(Path(folder) / "ijcnn1.bz2"))
    return sampled(X.toarray() if dense else X, y, count)


@cache
def haxby(folder, *, two=False):
    data = np.load(Path(folder) / "haxby.npz")
    X, y = data["X"].astype(float), np.unique(data["label"], return_inverse=True)[1]
    return (X[y < 2], y[y < 2]) if two else (X, y)


@cache
def flights(folder, count, n_columns, *, dense=False):
    """The columns with the fewest values, one-hot encoded. Few columns make many equal rows."""
    frame = pd.read_csv(Path(folder) / "flights.csv.gz")
    y = frame.pop("late").to_numpy()
    codes = frame[frame.nunique().sort_values().index[:n_columns]].astype(str)
    X, y = sampled(OneHotEncoder().fit_transform(codes), y, count)
    return X.toarray() if dense else X, y


@cache
def messages(folder):
    """The tf-idf of character triples."""
    lines = (Path(folder) / "sms.tsv").read_text().splitlines()
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    return TfidfVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(texts), np.array(
        labels
    )


@cache
def classes(n, d, k=2, noise=0.02):
    options = {"n_classes": k, "flip_y": noise, "random_state": SEED}
    X, y = make_classification(n, d, n_informative=min(d - 2, 16), **options)
    return scale(X), y


@cache
def blobs(n, d, k, spread):
    X, y = make_blobs(n, d, centers=k, cluster_std=spread, random_state=SEED)
    return scale(X), y


@cache
def values(n):
    X, y = make_friedman2(n, noise=60, random_state=SEED)
    return scale(X), scale(y)


@cache
def embeddings(n, d, k):
    rng = np.random.default_rng(SEED)
    y = rng.integers(k, size=n)
    return normalize(rng.normal(size=(k, d))[y] / 8 + rng.normal(size=(n, d))), y


@cache
def counts(n, d, density, *, dense=False):
    X = sparse.csr_matrix(sparse.random_array((n, d), density=density, rng=SEED))
    X.data = np.ceil(3 * X.data)
    scores = X @ np.cos(np.arange(d))
    return X.toarray() if dense else X, scores > np.median(scores)


@cache
def separable(n, d):
    rng = np.random.default_rng(SEED)
    X = rng.laplace(size=(n, d))
    scores = X @ rng.normal(size=d) / d**0.5
    return X[np.abs(scores) > 0.02], scores[np.abs(scores) > 0.02] > 0
