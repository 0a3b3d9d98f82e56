"""Every method on every kind of problem that it applies to. Each test sees that its method ran."""

import inspect
from functools import partial

import dask.array as da
import numpy as np
import pytest
from kernel_checks import violation
from linear_checks import MODELS, check, noisy
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm

import widemargin as wm
from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.solvers.crammer_singer import solve as crammer_singer
from widemargin.solvers.dual import decomposition
from widemargin.solvers.linear import solve as linear_solve
from widemargin.solvers.settings import Method, Settings
from widemargin.training import family, hard_margin, linear, out_of_core
from widemargin.training.method import choose_method
from widemargin.training.spec import ModelSpec

ENTRY_POINTS = {
    Method.SMO: [(family, "solve_dual")],
    Method.STORED_SMO: [(family, "solve_stored")],
    Method.COORDINATE_DESCENT: [
        (linear_solve, "coordinate_descent"),
        (crammer_singer, "coordinate_descent"),
    ],
    Method.NEWTON: [(linear_solve, "newton"), (crammer_singer, "newton")],
    Method.INTERIOR_POINT: [(linear_solve, "interior_point"), (crammer_singer, "interior_point")],
    Method.PROXIMAL_NEWTON: [(linear, "solve_l1")],
    Method.NEAREST_POINTS: [(hard_margin, "solve_hard_margin")],
    Method.KERNEL_NEAREST_POINTS: [(hard_margin, "solve_in_kernel_space")],
    Method.OUT_OF_CORE_NEWTON: [(out_of_core, "newton")],
    Method.OUT_OF_CORE_NEAREST_POINTS: [(out_of_core, "solve_out_of_core")],
}
# Newton's method finishes for coordinate descent, and gives a fit out of core its start.
HELPERS = dict.fromkeys([Method.COORDINATE_DESCENT, Method.OUT_OF_CORE_NEWTON], Method.NEWTON)
DUAL, PRIMAL = [Method.SMO, Method.STORED_SMO], [Method.NEWTON, Method.COORDINATE_DESCENT]
KERNEL_CASES = [
    *((name, "rbf", m) for name in ("SVC", "NuSVC", "SVR", "OneClassSVM") for m in DUAL),
    *((name, "linear", m) for name in ("SVC", "SVR") for m in DUAL + PRIMAL),
    *((name, "linear", m) for name in ("NuSVC", "OneClassSVM") for m in DUAL),
    *(("NuSVR", kernel, Method.SMO) for kernel in ("rbf", "linear")),
]
LINEAR_CASES = [
    *((name, m) for name in MODELS if name != "l1" for m in PRIMAL),
    *((name, Method.INTERIOR_POINT) for name in ("hinge", "crammer singer", "insensitive")),
    ("l1", Method.PROXIMAL_NEWTON),
]
each_storage = pytest.mark.parametrize("storage", [np.array, sparse.csr_array])


@pytest.fixture
def only(force, spy):
    """Force a method. At the end of the test it must have run, and no rival with it."""
    calls = {m: [spy(*entry) for entry in entries] for m, entries in ENTRY_POINTS.items()}
    forced = set()

    def use(method):
        force(method)
        forced.add(method)

    yield use
    (method,), ran = forced, {method for method, lists in calls.items() if any(lists)}
    assert ran - {HELPERS.get(method)} == {method}


def test_every_method_has_an_entry_point_to_watch():
    assert set(ENTRY_POINTS) == set(Method)


@each_storage
@pytest.mark.parametrize(("name", "kernel", "method"), KERNEL_CASES)
def test_models_with_support_vectors(name, kernel, method, storage, only):
    only(method)
    X, values = noisy(150, 4)
    X, y = X + 1, values if "SVR" in name else values > 0
    ours = getattr(wm, name)(kernel=kernel, tol=1e-6).fit(storage(X), y)
    theirs = getattr(svm, name)(kernel=kernel, tol=1e-6).fit(X, y)
    assert violation(ours, X, y) <= 1.5e-6
    scores = "predict" if "SVR" in name else "decision_function"
    assert_allclose(getattr(ours, scores)(X), getattr(theirs, scores)(X), atol=1e-3)


@pytest.mark.parametrize(("name", "kernel", "method"), [c for c in KERNEL_CASES if "SVC" in c[0]])
def test_pairs_of_classes_with_weights(name, kernel, method, only):
    only(method)
    X, values = noisy(200, 4)
    y, weights = np.digitize(values, np.quantile(values, [0.2, 0.5, 0.75])), 1 + np.arange(200) % 3
    options = {"kernel": kernel, "tol": 1e-6, "decision_function_shape": "ovo"}
    ours = getattr(wm, name)(**options).fit(X, y, weights)
    theirs = getattr(svm, name)(**options).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)


@each_storage
@pytest.mark.parametrize(("name", "method"), LINEAR_CASES)
def test_planes(name, method, storage, only):
    only(method)
    X, values = noisy(150, 6)
    check(name, storage(X), values)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("l1", "crammer singer")])
def test_planes_out_of_core(name, only):
    only(Method.OUT_OF_CORE_NEWTON)
    check(name, *noisy(150, 6), wrap=partial(da.from_array, chunks=(40, 6)))


@pytest.mark.parametrize(
    ("method", "wrap"),
    [
        (Method.NEAREST_POINTS, np.array),
        (Method.KERNEL_NEAREST_POINTS, np.array),
        (Method.OUT_OF_CORE_NEAREST_POINTS, partial(da.from_array, chunks=(40, 3))),
    ],
)
def test_the_hard_margin(method, wrap, only):
    only(method)
    X = np.random.default_rng(0).uniform(-1, 1, (150, 3))
    X[:2], signs = 0, np.arange(150) % 2 * 2 - 1
    X[:, 0] = signs * (np.abs(X[:, 0]) + 0.25)  # so rows 0 and 1 are the nearest pair
    assert wm.HardMarginSVC().fit(wrap(X), signs).margin_ == pytest.approx(0.25, rel=1e-6)


def test_a_method_that_does_not_apply_is_refused(force):
    force(Method.NEWTON)
    with pytest.raises(ValueError, match="newton cannot fit this model, but smo, stored_smo can"):
        wm.SVC().fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("spec", "shape", "n_classes", "method"),
    [
        (ModelSpec("c_svc", "rbf"), (300, 5), 2, Method.SMO),
        (ModelSpec("c_svc", "rbf"), (300, 5), 12, Method.STORED_SMO),
        (ModelSpec("c_svc"), (300, 5), 2, Method.SMO),
        (ModelSpec("c_svc"), (5000, 5), 2, Method.NEWTON),
        (ModelSpec("c_svc", C=np.inf), (300, 5), 2, Method.NEAREST_POINTS),
        (ModelSpec("c_svc", "rbf", C=np.inf), (300, 5), 2, Method.KERNEL_NEAREST_POINTS),
        (ModelSpec("linear_svc"), (5000, 5), 2, Method.NEWTON),
        (ModelSpec("linear_svc"), (300, 3000), 2, Method.COORDINATE_DESCENT),
        (ModelSpec("linear_svc", penalty="l1"), (300, 5), 2, Method.PROXIMAL_NEWTON),
    ],
)
def test_the_choice(spec, shape, n_classes, method):
    codes = np.arange(shape[0]) % n_classes
    dataset = Dataset(Rows(np.ones(shape)), codes, np.ones(shape[0]), np.arange(n_classes))
    assert choose_method(dataset, spec, Settings()) == method


def test_smo_is_at_most_nine_frames_from_fit(monkeypatch):
    depths, smo = [], decomposition.smo

    def counting(*arguments):
        modules = [caller.frame.f_globals["__name__"] for caller in inspect.stack()]
        depths.append(1 + sum(module.startswith("widemargin") for module in modules))
        return smo(*arguments)

    monkeypatch.setattr(decomposition, "smo", counting)
    X, values = noisy(150, 4)
    wm.SVC().fit(X, values > 0)
    assert max(depths) <= 9
    assert sum(kind.__module__.startswith("widemargin") for kind in wm.SVC.__mro__) <= 4
