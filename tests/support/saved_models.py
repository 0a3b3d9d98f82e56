"""One fitted model of each kind. Run this file to write the fixtures of a new format version."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import widemargin as wm
from widemargin.files.model_file import VERSION

FIXTURES = Path(__file__).parent.parent / "fixtures"

# Formulas rather than a generator, whose stream may change between NumPy's releases.
X = np.round(np.sin(np.arange(1, 181) ** 2 % 97).reshape(60, 3), 3)
VALUES = X @ [1, 2, -1] + X[:, 0] ** 2
TWO, THREE = (X[:, 0] + X[:, 1] > 0) * 1, np.array(["나", "a", "=b"])[X.argmax(axis=1)]
TABLE = {
    "id": np.arange(60),
    "x": np.where(X[:, 0] > 0.95, np.nan, X[:, 0]),
    "when": [f"2020-01-{1 + n % 28:02}" for n in range(60)],
    "kind": THREE,
    "value": VALUES,
}
SPARSE = sparse.csr_array(np.hstack([X * (X > 0), np.zeros((60, 60))]))
WIDE = sparse.hstack([SPARSE, sparse.csr_array((60, 1 << 17))], "csr")
CODES = {
    "x": np.where(X[:, 0] > 0.9, -9, X[:, 0]),
    "code": pl.Series(["NA", "None", None] * 19 + ["p", "q", "r"], dtype=pl.Categorical),
    "value": VALUES,
}
MIXED = {
    "x": TABLE["x"],
    "when": [f"202{n % 3}-{1 + n % 12:02}-{1 + n % 28:02} {n % 24}:30" for n in range(60)],
    "at": [f"{n % 23:02}:{n:02}" for n in range(60)],
    "vector": X.tolist(),
    "note": [f"it is {'up' if two else '아래'} by far, {n}" for n, two in enumerate(TWO)],
    "two": TWO,
}
ONE_HOT = np.hstack([np.eye(k)[np.arange(2100) % k] for k in (3, 4, 5)]) + 2

MODELS = {
    "svc": (lambda: wm.SVC(probability=True, random_state=0).fit(X, THREE), X),
    "svc-weighted": (lambda: wm.SVC(class_weight={"a": 2.0}).fit(X, THREE), X),
    "svc-sparse": (lambda: wm.SVC().fit(SPARSE, TWO), SPARSE),
    "svc-one-hot": (lambda: wm.SVC().fit(ONE_HOT, ONE_HOT[:, 0] > ONE_HOT[:, 4]), ONE_HOT[:60]),
    "svc-precomputed": (lambda: wm.SVC(kernel="precomputed").fit(X @ X.T, THREE), X @ X.T),
    "nu-svc": (lambda: wm.NuSVC(kernel="poly", coef0=1, break_ties=True).fit(X, THREE), X),
    "hard-margin": (lambda: wm.HardMarginSVC().fit(X, TWO == 1), X),
    "svr": (lambda: wm.SVR(kernel="linear").fit(X, VALUES), X),
    "nu-svr": (lambda: wm.NuSVR(kernel="sigmoid", gamma=0.1).fit(X, VALUES), X),
    "one-class": (lambda: wm.OneClassSVM(nu=0.3).fit(X), X + 0.01),
    "linear-svc": (lambda: wm.LinearSVC().fit(X, THREE), X),
    "linear-svr": (lambda: wm.LinearSVR(fit_intercept=False).fit(X, VALUES), X),
    "svc-cv": (lambda: wm.SVCCV(Cs=np.array([1, 9]), gammas=[0.5]).fit(X, THREE), X),
    "svr-cv": (lambda: wm.SVRCV(Cs=[1, 9], kernel="linear").fit(X, VALUES), X),
    "table": (lambda: wm.fit_table(TABLE, "kind", tune=True, probability=True), TABLE),
    "table-values": (lambda: wm.fit_table(TABLE, "value"), TABLE),
    "table-linear": (lambda: wm.fit_table(TABLE, "value", kernel="linear"), TABLE),
    # From version 2 on:
    "svc-weighted-probabilities": (
        lambda: wm.SVC(probability=True, class_weight={"a": 3.0}, random_state=0).fit(X, THREE),
        X,
    ),
    "svc-sparse-planes": (lambda: wm.SVC(kernel="linear").fit(WIDE, THREE), WIDE),
    "svc-tanimoto": (lambda: wm.SVC(kernel="tanimoto").fit(SPARSE, THREE), SPARSE),
    "local-svc": (
        lambda: wm.LocalSVC(cell_size=50, probability=True, random_state=0).fit(X, THREE),
        X,
    ),
    "local-svr-cv": (lambda: wm.SVRCV(cell_size=50, Cs=[1, 9], gammas=[1]).fit(X, VALUES), X),
    "table-pooled": (lambda: wm.fit_table(CODES, "value", missing=-9), CODES),
    "svr-cv-scales": (
        lambda: wm.SVRCV(kernel="laplace", Cs=[9], gammas=[1], learn_scales=True).fit(X, VALUES),
        X,
    ),
    "table-every-column": (
        lambda: wm.fit_table(MIXED, "two", tune=True, kernel="laplace", metric="f1"),
        MIXED,
    ),
    "table-anomalies": (lambda: wm.fit_table(TABLE, task="anomaly", nu=0.2), TABLE),
}

FILES = sorted(FIXTURES.glob("*/*.model"))


def outputs(model, data):
    methods = ["predict", "decision_function", "predict_proba"]
    if isinstance(model, wm.TableModel):
        methods = ["predict"] + ["predict_proba"] * model.predictor.has_probabilities
    return {name: getattr(model, name)(data) for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    import json

    (folder := FIXTURES / f"version-{VERSION}").mkdir(parents=True)
    expected = {}
    for name, (fit, data) in MODELS.items():
        (model := fit()).save(folder / f"{name}.model")
        expected[name] = {key: values.tolist() for key, values in outputs(model, data).items()}
    (folder / "expected.json").write_text(json.dumps(expected))
