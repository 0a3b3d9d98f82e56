"""The benchmark inputs: public files from a folder, and seeded synthetic sets."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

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
