"""The benchmark inputs: public files from a folder, and seeded synthetic sets."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize

# Where Debian's dataset-fashion-mnist installs; a copy in the data folder comes first.
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def standardised(X):
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


def table(path, target, *, scale=True):
    frame = pd.read_csv(path)
    y = np.unique(frame.pop(target), return_inverse=True)[1]
    X = np.ascontiguousarray(frame, dtype=float)
    return standardised(X) if scale else X, y


def libsvm(path, *, dense=False):
    X, y = load_svmlight_file(str(path))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X.toarray() if dense else X, y


def fashion(folder, classes=range(10)):
    def read(name, header):
        path = folder / name if (folder / name).exists() else DEBIAN_FASHION / name
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    X = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    y = read("train-labels-idx1-ubyte.gz", 8).astype(int)
    keep = np.isin(y, classes)
    return X[keep] / 255, y[keep]


def gaussian(n, d, *, gap=0.01, seed=0):
    """Normal rows labelled by a random plane, less those within `gap` of it."""
    rng = np.random.default_rng(seed)
    X, w = rng.standard_normal((n, d)), rng.standard_normal(d)
    distance = X @ w / np.linalg.norm(w)
    keep = np.abs(distance) > gap
    return X[keep], (distance[keep] > 0).astype(int)


def random_labels(n, d, *, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)), rng.integers(0, 2, n)


def diamonds(folder):
    """Every second row, one-hot encoded and standardised, with log price as the target."""
    frame = pd.read_csv(folder / "diamonds.csv.gz")[::2]
    y = np.log(frame.pop("price").to_numpy())
    return standardised(np.ascontiguousarray(pd.get_dummies(frame), dtype=float)), y


def noisy_gaussian(n, d, *, noise=0.3, seed=0):
    """Normal rows labelled by a random plane, with noise added to the distances."""
    rng = np.random.default_rng(seed)
    X, w = rng.standard_normal((n, d)), rng.standard_normal(d)
    return X, (X @ w / np.linalg.norm(w) + noise * rng.standard_normal(n) > 0).astype(int)


def first(count, data):
    return data[0][:count], data[1][:count]


def documents(n, d, words=30, *, seed=0):
    """Sparse rows of unit length whose columns follow Zipf's law, with noisy linear labels."""
    rng = np.random.default_rng(seed)
    columns = (d ** rng.random(n * words)).astype(np.int32) - 1
    starts = np.arange(0, n * words + 1, words, dtype=np.int32)
    X = sparse.csr_matrix((np.log(2.0 + columns), columns, starts), shape=(n, d))
    X.sum_duplicates()
    scores = (X := normalize(X)) @ rng.standard_normal(d)
    return X, (scores + 0.3 * scores.std() * rng.standard_normal(n) > np.median(scores)).astype(int)
