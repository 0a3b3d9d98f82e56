import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_checks import dense, violation
from linear_checks import MODELS, as_program, check, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, SVR, LinearSVC, LinearSVR, l1_min_c, max_margin
from widemargin.solvers.crammer_singer import newton as crammer_singer_newton
from widemargin.solvers.crammer_singer import solve as crammer_singer
from widemargin.solvers.linear import l1, solve, warm_start

INTERCEPTS = {"free": {}, "penalised": {"intercept_scaling": 3.0}, "none": {"fit_intercept": False}}


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("name", MODELS)
def test_raw_columns_against_an_outside_solver(name, intercept):
    X, _ = load_breast_cancer(return_X_y=True)
    check(name, X[:, 1:], X[:, 0], **INTERCEPTS[intercept])


@given(
    st.sampled_from(list(MODELS)),
    st.sampled_from(list(INTERCEPTS)),
    st.integers(6, 80),
    st.integers(1, 30),
    st.sampled_from([1e-3, 1.0, 1e3]),
    st.sampled_from([1e-4, 1e-7]),
    st.integers(0, 100),
)
def test_random_problems(name, intercept, n, d, C, tol, seed):
    X, values = noisy(n, d, seed)
    check(name, X * np.logspace(-1, 2, d) + 3, values, C=C, tol=tol, **INTERCEPTS[intercept])


@pytest.mark.parametrize("intercept", ["free", "penalised"])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("n", "d", "density"), [(300, 3000, 0.004), (500, 120, 0.03), (80, 400, 1.0)]
)
def test_wide_and_sparse_data(n, d, density, name, intercept):
    check(name, *noisy(n, d, density=density), **INTERCEPTS[intercept])


@pytest.mark.parametrize("intercept", INTERCEPTS)
def test_crammer_singer_on_raw_digits(intercept):
    model = LinearSVC(multi_class="crammer_singer", **INTERCEPTS[intercept])
    assert model.fit(*load_digits(return_X_y=True)).certificate_.status == "optimal"


@pytest.mark.parametrize("intercept", ["free", "penalised"])
def test_crammer_singer_with_most_rows_far_from_every_margin(intercept, spy):
    near = spy(crammer_singer_newton, "_near_rows")
    X, values = noisy(900, 4)
    check("crammer singer", X, X.sum(axis=1) + 0.02 * values, C=30.0, **INTERCEPTS[intercept])
    assert min(map(len, near)) < crammer_singer_newton.NEAR_SHARE * 900


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("name", MODELS)
def test_far_more_columns_than_rows(name, intercept, spy):
    starts = spy(crammer_singer if name == "crammer singer" else solve, "from_row_space")
    X, values = noisy(30, 200)
    X[7], X[8] = X[0], X[1] + X[2]
    check(name, (X * np.logspace(-3, 3, 200) + 5).astype("f4"), values, **INTERCEPTS[intercept])
    assert any(starts) == (name != "l1")


@pytest.mark.parametrize("noise", [0.0, 0.05, 1.0])
@pytest.mark.parametrize("name", ["hinge", "squared hinge", "l1"])
def test_a_start_from_fewer_rows_ends_at_the_same_optimum(name, noise, monkeypatch, spy):
    starts = spy(l1 if name == "l1" else solve, "from_fewer_rows")
    monkeypatch.setattr(warm_start, "TALL_ROWS", 0)
    monkeypatch.setattr(warm_start, "SAMPLE_ROWS", 0)
    X, values = noisy(1300, 3)
    check(name, X, X.sum(axis=1) + noise * values, C=10.0)
    assert starts[-1] is not None


def test_a_low_max_iter_is_all_spent_on_the_data_itself():
    X, values = noisy(50_000, 3)
    with pytest.warns(ConvergenceWarning):
        assert LinearSVC(loss="hinge", max_iter=3).fit(X, values > 0).n_iter_ == 3


def awkward_problems(rng):
    def labels(n, k):
        return rng.integers(0, k, n)

    joint, hinge = {"multi_class": "crammer_singer"}, {"loss": "hinge"}
    y = labels(300, 3)
    yield joint, rng.normal(size=(300, 100)) * 1e-5, y, (y != 1) * 1.0
    wide = sparse.csr_array(rng.normal(size=(60, 400)))
    yield joint | {"C": 1e6}, wide, labels(60, 2), 10 ** rng.uniform(-8, 3, 60)
    yield joint | {"C": 1e-4}, rng.normal(size=(2000, 20)), np.r_[1:5, [0] * 1996], None
    yield hinge, rng.normal(size=(120, 900)) * 1e4, labels(120, 2), None
    y = labels(41_000, 3)
    yield {"C": 1e-4}, rng.normal(size=(41_000, 2)), y, (y != 1) * 1.0


@pytest.mark.parametrize("seed", range(3))
def test_awkward_problems_end_well_within_max_iter(seed):
    for options, X, y, weights in awkward_problems(np.random.default_rng(seed)):
        model = LinearSVC(**options).fit(X, y, weights)
        assert (model.certificate_.status, model.n_iter_ < 300) == ("optimal", True), options


def test_wide_data_on_which_coordinate_descent_crawls(spy):
    epochs, steps = spy(solve, "coordinate_descent"), spy(solve, "newton")
    X, values = noisy(300, 3000, density=0.004)
    check("hinge", sparse.hstack([X, 1e3 * noisy(300, 2)[0]], format="csr"), values)
    assert len(epochs) == len(steps) == 1


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_growing_c_tends_to_the_hard_margin(loss):
    X, y = load_iris(return_X_y=True)
    hard = max_margin(X, y == 0).hyperplane
    planes = [
        LinearSVC(loss=loss, C=C, tol=1e-6).fit(X, y == 0).hyperplane_ for C in (0.1, 1e4, 1e9)
    ]
    misses = [np.abs(plane.w - hard.w).max() for plane in planes]
    assert misses[0] > 0.1
    assert max(misses[1:]) < 2e-3


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", MODELS)
def test_a_shift_only_moves_the_plane(name, form):
    (kind, options), (X, y) = MODELS[name], load_wine(return_X_y=True)
    plain, moved = (kind(**options, tol=1e-7).fit(form(X + shift), y) for shift in (0, 1e7))
    assert moved.certificate_.primal_objective == pytest.approx(
        plain.certificate_.primal_objective, rel=1e-5
    )
    assert_allclose(moved.predict(form(X + 1e7)), plain.predict(form(X)), atol=1e-2)


@pytest.mark.parametrize("name", MODELS)
def test_a_number_for_intercept_scaling_is_scikit_learns_objective(name):
    (kind, options), (X, y) = MODELS[name], load_iris(return_X_y=True)
    options = options | {"intercept_scaling": 2, "C": 0.1, "max_iter": 10**6, "tol": 1e-9}
    options |= {"class_weight": {0: 3, 1: 0.5, 2: 1}} if kind is LinearSVC else {}
    ours, theirs = (made(**options).fit(X, y) for made in (kind, getattr(svm, kind.__name__)))
    assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=5e-3)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LinearSVC("l1"),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVR(),
    ]
)
def test_scikit_learns_checks(estimator, check):
    if "sample_weight_equivalence" in str(check):
        estimator.set_params(tol=1e-15)
    check(estimator)


@pytest.mark.parametrize("intercept", INTERCEPTS)
def test_l1_min_c_is_where_the_first_weight_appears(intercept):
    (X, y), options = load_iris(return_X_y=True), INTERCEPTS[intercept]
    least = l1_min_c(X, y, **options)
    below, above = (
        LinearSVC("l1", C=least * factor, tol=1e-9, **options).fit(X, y) for factor in (0.99, 1.01)
    )
    assert (below.coef_.any(), above.coef_.any()) == (False, True)


@pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize(("d", "density", "scale"), [(20, 1.0, 1), (5, 1.0, 100), (3000, 0.004, 1)])
def test_the_linear_kernel_keeps_its_dual_coefficients(kind, tol, d, density, scale):
    X, values = noisy(1500, d, density=density)
    X, y = X * scale, values > 0 if kind is SVC else values
    model = kind(kernel="linear", tol=tol).fit(X, y)
    assert violation(model, X, y) <= 1.5 * tol
    assert_allclose(dense(model.dual_coef_ @ model.support_vectors_), dense(model.coef_), atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_threads_and_warm_starts_change_nothing(name):
    (kind, options), (X, values) = MODELS[name], noisy(20_000, 30)
    y = np.searchsorted([-2, 2], values)
    one, many = (
        kind(**options, n_jobs=n_jobs, warm_start=True).fit(np.float32(X), y) for n_jobs in (1, 5)
    )
    assert_array_equal(one.coef_, many.coef_)
    many.fit(np.float32(X), y)
    assert many.n_iter_ < one.n_iter_
    assert many.certificate_.primal_objective == pytest.approx(
        one.certificate_.primal_objective, rel=1e-4
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 1}, "iteration_limit"), ({"max_time": 1e-9}, "time_limit")]
)
def test_a_solve_that_stops_short_says_so(name, limit, status):
    (kind, options), (X, y) = MODELS[name], load_diabetes(return_X_y=True, scaled=False)
    with pytest.warns(ConvergenceWarning):
        model = kind(**options, **limit, tol=1e-9).fit(X, (y > 100) * 1.0)
    assert model.certificate_.status == status
    assert model.certificate_.gap > 0


def test_the_l1_optimum_at_a_huge_c():
    X = np.random.default_rng(0).normal(size=(120, 300))
    y = (X[:, :5].sum(axis=1) > 0) * 1
    model = LinearSVC(penalty="l1", C=1e6).fit(X, y)
    signed = np.column_stack([X, -X, np.ones(120)]) * (2 * y - 1)[:, None]
    limits = [(0, None)] * 600 + [(None, None)]
    hard = linprog(np.append(np.ones(600), 0), -signed, -np.ones(120), bounds=limits)
    assert np.abs(model.coef_).sum() == pytest.approx(hard.fun, rel=2e-4)


@pytest.mark.parametrize("name", ["hinge", "crammer singer", "insensitive"])
@pytest.mark.parametrize("seed", range(4))
def test_the_optimum_with_extreme_weights(name, seed):
    rng, (kind, options) = np.random.default_rng(seed), MODELS[name]
    X = sparse.csc_array(100 * rng.normal(size=(60, 30)) * (rng.random((60, 30)) < 0.05))
    y, weights = np.arange(60) % (2 if name == "hinge" else 5), 10 ** rng.uniform(-6, 6, 60)
    model = kind(**options).fit(X, y, weights)
    theta, penalties, A, _, h = as_program(model, X, y)
    losses = np.maximum(h - A @ theta, 0).reshape(-1, 60).max(axis=0)
    objective = penalties @ theta**2 / 2 + weights @ losses
    assert objective == pytest.approx(model.certificate_.dual_objective, rel=2e-4)
