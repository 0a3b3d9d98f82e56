"""Whatever is done to an estimator, it gives its last good model's answers or a clear error."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import widemargin as wm

GRID = {"Cs": [1, 10], "gammas": [0.3], "cv": 2}
ESTIMATORS = [
    wm.SVC(probability=True, random_state=0),
    wm.NuSVC(),
    wm.HardMarginSVC(kernel="rbf"),
    wm.SVR(),
    wm.NuSVR(),
    wm.OneClassSVM(),
    wm.LinearSVC(),
    wm.LinearSVR(),
    wm.SVCCV(**GRID),
    wm.SVRCV(**GRID),
]
# None of these is read by a prediction. Some are refused by the next fit.
CHANGES = [
    *({"kernel": kernel} for kernel in ("linear", "rbf", "precomputed", lambda a, b: a @ b.T)),
    *({"C": 5.0}, {"C": -1}, {"nu": 0.3}, {"gamma": 2.0}, {"degree": 2}, {"max_iter": 3}),
    *({"fit_intercept": False}, {"warm_start": True}, {"class_weight": "balanced"}),
]
widths, seeds = st.sampled_from([2, 4, 8]), st.integers(0, 3)


def data(width, seed):
    X = np.random.default_rng(seed).normal(size=(36, width))
    y = X[:, 0].argsort().argsort() * (2 + seed % 2) // 36
    forms = np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X).add_prefix("x"), np.asarray
    return forms[seed](X), y


def answers(model, X):
    return [
        getattr(model, name)(X) for name in ("predict", "decision_function") if hasattr(model, name)
    ]


class Interrupter:
    """Raises KeyboardInterrupt at the given call of one of the package's functions."""

    def __init__(self, count):
        self.count = count

    def __call__(self, frame, event, _):
        module = frame.f_globals.get("__name__", "")
        is_generator = (
            frame.f_code.co_flags & 0x20
        )  # which may only be closing, and would ignore it
        if event == "call" and module.startswith("widemargin.") and not is_generator:
            self.count -= "runtime" not in module
            if self.count == 0:
                raise KeyboardInterrupt


class Life(RuleBasedStateMachine):
    def __init__(self, template):
        super().__init__()
        self.model, self.X, self.expected = clone(template), None, None

    def attempt(self, X, y, interrupter=None, **options):
        """Whether the fit went through. If it did not, it has changed nothing."""
        before = dict(vars(self.model))
        sys.setprofile(interrupter)
        try:
            self.model.fit(X, y, **options)
        except (ValueError, TypeError, KeyboardInterrupt):
            assert vars(self.model).keys() == before.keys()
            assert all(vars(self.model)[name] is value for name, value in before.items())
            return False
        finally:
            sys.setprofile(None)
        self.X, self.expected = X, answers(self.model, X)
        self.is_callable = callable(getattr(self.model, "kernel", None))
        return True

    @rule(width=widths, seed=seeds)
    def fit(self, width, seed):
        fresh, (X, y) = clone(self.model), data(width, seed)
        if self.attempt(X, y) and not getattr(fresh, "warm_start", False):
            for found, expected in zip(self.expected, answers(fresh.fit(X, y), X), strict=True):
                assert_array_equal(found, expected)

    @rule(width=widths, fault=st.sampled_from(["NaN", "weights"]))
    def refused_fit(self, width, fault):
        X, y = data(width, 0)
        X[-1, -1] = np.nan if fault == "NaN" else 0
        assert not self.attempt(X, y, sample_weight=np.ones(36 if fault == "NaN" else 35))

    @rule(width=widths, seed=seeds, count=st.integers(1, 150))
    def interrupted_fit(self, width, seed, count):
        self.attempt(*data(width, seed), Interrupter(count))

    @rule(change=st.sampled_from(CHANGES))
    def set_params(self, change):
        if change.keys() <= self.model.get_params().keys():
            self.model.set_params(**change)

    @precondition(lambda self: self.expected is not None)
    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.model.save(path := Path(folder) / "m")
            except ValueError as error:
                assert (self.is_callable, "callable kernel" in str(error)) == (True, True)  # noqa: PT017
            else:
                self.model = wm.load(path)

    @precondition(lambda self: self.expected is not None)
    @rule(width=widths)
    def predict_at_another_width(self, width):
        if width != self.X.shape[1]:
            with pytest.raises(ValueError, match=None if self.is_callable else "features"):
                self.model.predict(np.ones((3, width)))

    @invariant()
    def answers_are_the_last_good_model_s(self):
        if self.expected is None:
            with pytest.raises(NotFittedError):
                self.model.predict(np.ones((3, 2)))
            return
        for found, expected in zip(answers(self.model, self.X), self.expected, strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("template", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_any_sequence_of_calls(template):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        limits = settings(max_examples=25, stateful_step_count=16)
        run_state_machine_as_test(lambda: Life(template), settings=limits)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("width", [2, 8])
def test_a_model_checks_the_width_against_its_own_arrays(kernel, width):
    model = wm.SVC(kernel=kernel).fit(*data(4, 0))
    model.n_features_in_ = width
    with pytest.raises(ValueError, match="expecting 4"):
        model.decision_function(np.ones((3, width)))
