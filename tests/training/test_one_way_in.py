"""The same data and settings give the same model, whichever way they come in."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin.data.rows import Rows
from widemargin.files import parquet_set
from widemargin.training import fit

RNG = np.random.default_rng(0)
X = RNG.standard_normal((1500, 4)) * [1, 2, 0.5, 3] + [0, 50, 0, -7]
Z = wm.standardize(X)[0]
PLANE = Z @ [1, -2, 0.5, 1]
VALUES = PLANE + RNG.standard_normal(1500)
VALUES = (VALUES - VALUES.mean()) / VALUES.std()
TWO, THREE = VALUES > 0.4, np.digitize(VALUES, [-0.5, 0.7])

# The estimator, its rows and target, the table's options, and whether a folder is streamed.
CASES = {
    "squared hinge": (wm.LinearSVC(C=0.5), Z, TWO, {"kernel": "linear", "C": 0.5}, True),
    "weighted classes": (
        wm.LinearSVC(class_weight="balanced"),
        Z,
        THREE,
        {"kernel": "linear", "class_weight": "balanced"},
        True,
    ),
    "hinge": (wm.SVC(kernel="linear"), X, TWO, {"kernel": "linear", "scale": False}, True),
    "regression": (wm.LinearSVR(epsilon=0.1), Z, VALUES, {"kernel": "linear"}, True),
    "hard margin": (wm.HardMarginSVC(), Z, PLANE > 0, {"hard": True}, True),
    "one-vs-one": (wm.SVC(kernel="linear"), X, THREE, {"kernel": "linear", "scale": False}, False),
    "rbf": (wm.SVC(C=3), Z, THREE, {"C": 3}, False),
    "rbf regression": (wm.SVR(gamma=0.1), Z, VALUES, {"gamma": 0.1}, False),
}


def as_flags(options):
    words = {"scale": "--no-scale", "hard": "--hard"}
    return " ".join(words.get(k, f"--{k.replace('_', '-')} {v}") for k, v in options.items())


@pytest.mark.parametrize("name", CASES)
def test_an_estimator_a_table_and_a_folder(name, run, tmp_path, monkeypatch, spy):
    estimator, rows, y, options, is_streamed = CASES[name]
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    (tmp_path / "parts").mkdir()
    for start in range(0, 1500, 400):
        frame[start : start + 400].to_parquet(f"parts/{start}.parquet")
    monkeypatch.setattr(parquet_set, "PART_CELLS", 2000)
    streamed_fits = spy(fit, "fit_out_of_core")

    estimator.fit(rows, y)
    in_memory = wm.fit_table(frame, "y", **options)
    assert not streamed_fits
    run(f"fit parts --target y -o model {as_flags(options)}")
    assert bool(streamed_fits) == is_streamed

    expected = estimator._predictor().scores(Rows(rows), 1)
    for model, error in ((in_memory, 1e-6), (wm.load("model"), 5e-3 if is_streamed else 1e-6)):
        objective = model.predictor.certificate.primal_objective
        assert objective == pytest.approx(estimator.certificate_.primal_objective, rel=1e-4)
        scores = model.predictor.scores(Rows(model.transform(frame)), 1)
        assert_allclose(scores, expected, atol=error * np.abs(expected).max())
