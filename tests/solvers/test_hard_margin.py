import numpy as np
import pandas as pd
import pytest
from hard_cases import CASES
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.datasets import load_breast_cancer, load_iris

from widemargin import max_margin
from widemargin.solvers.hard_margin import solve


def check_evidence(result, X, y, tolerance=1e-8):
    """Recompute the optimality conditions, or the witness, with plain NumPy."""
    X, signs = sparse.csr_array(X).toarray().astype(float), np.where(y == np.max(y), 1, -1)
    X = X - (centre := X.mean(axis=0) * result.fit_intercept)
    evidence = result if result.separable else result.witness
    rows, weights = result.support if result.separable else evidence.rows, evidence.weights
    groups = (signs[rows] > 0) & result.fit_intercept
    assert weights.min() >= 0
    assert_allclose(np.bincount(groups, weights), 1)
    v = (weights * signs[rows]) @ X[rows] / (1 + result.fit_intercept)
    if not result.separable:
        assert result.separable is False
        assert len(rows) <= X.shape[1] + 1 + result.fit_intercept
        assert (np.abs(v) <= 1e-11 * np.abs(X).max(axis=0)).all()
        return
    w = result.hyperplane.w
    scores = signs * (X @ w + (result.hyperplane.b + centre @ w))
    assert scores.min() >= 1 - tolerance
    assert_allclose(scores[rows], 1, rtol=tolerance)
    assert np.linalg.norm(v) == pytest.approx(result.margin, rel=tolerance)
    assert result.bounds.lower <= result.margin <= result.bounds.upper


def is_separable_by_linear_program(X, y, fit_intercept):
    A = np.where(y, -1, 1)[:, None] * np.c_[X, np.full(len(y), float(fit_intercept))]
    return optimize.linprog(np.zeros(A.shape[1]), A, -np.ones(len(y)), bounds=(None, None)).success


def planted(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    scores = X @ rng.standard_normal(d)
    return X, scores > np.median(scores)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name):
    case = CASES[name]()
    result = max_margin(case.X, case.y)
    assert result.separable is case.separable
    assert result.prove(case.X, case.y)
    check_evidence(result, case.X, case.y, tolerance=1e-6)
    if case.separable:
        assert result.margin == pytest.approx(case.margin, rel=1e-9, abs=0)
        assert result.hyperplane.margin(case.X, case.y) >= case.margin * (1 - 1e-6)
        assert result.bounds.lower <= case.margin <= result.bounds.upper


def test_two_points():
    result = max_margin([[0, 0], [6, 8]], ["no", "yes"])
    assert (result.margin, result.width) == pytest.approx((5, 10))
    assert_allclose([*result.hyperplane.w, result.hyperplane.b], [0.12, 0.16, -1])
    assert result.nearest_points.tolist() == [[0, 0], [6, 8]]


def test_iris():
    X, y = load_iris(return_X_y=True)
    assert max_margin(X, y == 0).margin == pytest.approx(0.8175557692888209, rel=1e-13)


def test_raw_breast_cancer():
    result = max_margin(*load_breast_cancer(return_X_y=True, as_frame=True))
    assert result.margin == pytest.approx(4.1371368425453056e-05, rel=1e-10, abs=0)
    assert len(result.support) == 31


def test_the_middle_row_is_the_mean_of_the_others():
    witness = max_margin([[0], [1], [2]], ["a", "b", "a"]).witness
    assert witness.rows.tolist() == [0, 1, 2]
    assert_allclose(witness.weights, [0.5, 1, 0.5])


def test_a_gap_that_a_large_c_misses():
    result = max_margin(np.c_[[-1, 0, 1e-4, 2e-4, 1]], [0, 0, 0, 1, 1])
    assert_allclose([*result.hyperplane.w, result.hyperplane.b, result.margin], [2e4, -3, 5e-5])


@st.composite
def problems(draw):
    """Small integers, so that ties, duplicates and touching hulls are common."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, d = draw(st.integers(2, 40)), draw(st.integers(1, 6))
    X = rng.integers(-3, 4, (n, d)).astype(float)
    y = X @ rng.standard_normal(d) + draw(st.sampled_from([0, 2])) * rng.standard_normal(n) > 0.1
    assume(0 < y.sum() < n)
    return X, y, rng


@given(problems(), st.booleans(), st.sampled_from([np.array, sparse.csr_array]))
def test_the_verdict_agrees_with_a_linear_program(problem, fit_intercept, form):
    X, y, _ = problem
    result = max_margin(form(X), y, fit_intercept)
    assert result.separable == is_separable_by_linear_program(X, y, fit_intercept)
    assert result.prove(form(X), y)
    check_evidence(result, X, y)


@given(problems())
def test_symmetries(problem):
    X, y, rng = problem
    margin = max_margin(X, y).margin
    order = rng.permutation(np.r_[0 : len(y), rng.integers(0, len(y), 20)])
    assert max_margin(X[order], y[order]).margin == pytest.approx(margin)
    assert max_margin(X, ~y).margin == pytest.approx(margin)
    assert max_margin(X + rng.integers(-(10**8), 10**8, X.shape[1]), y).margin == pytest.approx(
        margin
    )
    for factor in (2.0**-800, 3.0, 2.0**800):
        scaled = max_margin(X * factor, y).margin
        assert (scaled and scaled / factor) == pytest.approx(margin)
    if margin:  # rounding a rotation may part hulls that just touch
        rotation = np.linalg.qr(rng.normal(size=(X.shape[1],) * 2)).Q
        assert max_margin(X @ rotation, y).margin == pytest.approx(margin)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(60_000, 20), (3_000, 150), (500, 300), (400, 900)])
def test_each_route_through_the_search(shape, fit_intercept):
    X, y = planted(*shape)
    check_evidence(max_margin(X, y, fit_intercept), X, y)
    y = np.random.default_rng(1).permutation(y)
    check_evidence(max_margin(X, y, fit_intercept), X, y)


def test_wide_sparse_data_with_a_large_support():
    X = sparse.random_array((1500, 6000), density=0.003, format="csr", rng=0)
    y = np.arange(1500) % 3 == 0
    X, y = sparse.vstack([X, X[:50]]), np.r_[y, y[:50]]
    result = max_margin(X, y)
    assert len(result.support) > 1000
    check_evidence(result, X, y)


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, np.int16, sparse.csr_array])
def test_large_data_is_read_in_place_and_left_alone(form):
    X = np.round(planted(60_000, 20)[0] * 100)
    y, given_X = X[:, :5].sum(axis=1) > 0, form(X)
    assert max_margin(given_X, y).margin == pytest.approx(0.5 / 5**0.5)
    assert (sparse.csr_array(given_X).toarray() == X).all()


def test_columns_of_wildly_different_scale():
    X, y = planted(300, 12)
    result = max_margin(X * np.logspace(0, 16, 12), y)
    assert result.hyperplane.margin(X * np.logspace(0, 16, 12), y) >= result.bounds.upper * 0.999999


def test_a_column_that_is_the_rounded_sum_of_the_others():
    X, y = planted(600, 40)
    X, y = np.c_[X, X.sum(axis=1)], np.random.default_rng(1).permutation(y)
    result = max_margin(X, y)
    assert result.separable is False
    assert result.prove(X, y)


def test_overlap_on_mostly_zero_columns_needs_no_exact_arithmetic(monkeypatch):
    monkeypatch.setattr(solve, "VERDICT_BUDGET", 0.0)
    X, y = planted(200, 12)
    X[:, 6:] = np.abs(X[:, 6:]) * (X[:, 6:] > 1) * y[:, None]  # only one class has these
    y = y ^ ((np.arange(200) % 4 == 0) & ~X[:, 6:].any(axis=1))
    result = max_margin(X, y)
    assert result.separable is False
    assert result.prove(X, y)


def test_classes_one_float_apart():
    X, y = [[0.0], [1.0], [np.nextafter(1, 2)], [2.0]], [0, 0, 1, 1]
    result = max_margin(X, y)
    assert result.margin == pytest.approx(2.0**-53, rel=1e-12, abs=0)
    assert result.prove(X, y)


def test_undecided_when_exact_arithmetic_is_out_of_reach(monkeypatch):
    monkeypatch.setattr(solve, "VERDICT_BUDGET", 0.0)
    case = CASES["hulls_touch"]()
    result = max_margin(case.X, case.y)
    assert (result.separable, result.margin, result.certificate.status) == (None, None, "stalled")
    assert 0 <= result.bounds.upper < 1e-12
    assert not result.prove(case.X, case.y)


def test_a_time_limit_leaves_true_bounds():
    X, y = planted(3000, 100)
    cut_short = max_margin(X, y, max_time=1e-9)
    assert cut_short.certificate.status == "time_limit"
    assert cut_short.bounds.lower <= max_margin(X, y).margin <= cut_short.bounds.upper


def test_a_proof_fails_on_other_data():
    X, y = planted(50, 3)
    flipped = y ^ (np.arange(50) % 5 == 0)
    assert "not on its side" in str(max_margin(X, y).prove(X, flipped))
    assert not max_margin(X, y).prove(X, ~y)
    assert not max_margin(X, flipped).prove(X, y)
    assert not max_margin(X, y).prove(X[:, :2], y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 1], [2, np.nan]], [0, 1], "NaN in row 1, column 1"),
        (sparse.csr_array([[0, 1], [-np.inf, 0]]), [0, 1], "infinity in row 1, column 0"),
        (pd.DataFrame({"age": [1, None]}), [0, 1], "NaN in row 1, column 'age'"),
        (pd.DataFrame({"age": [1, "old"]}), [0, 1], "row 1, column 'age' is 'old'"),
        ([[0], [1]], [0, np.nan], "y contains NaN in row 1"),
        ([[0], [1], [2]], pd.array(["a", None, "b"]), "y contains .* in row 1"),
        ([[0], [1]], ["a", np.nan], "y contains NaN in row 1"),
        ([[0], [1]], ["a", "a"], "only one class, 'a'"),
        ([[0], [1], [2]], [1, 2, 3], "there are 3: 1, 2, 3"),
        ([[0], [1]], [0, 1, 1], "2 rows but y has 3"),
        ([0, 1], [0, 1], "reshape"),
        ([[0], [1, 2]], [0, 1], "differ in length"),
        (np.empty((0, 2)), [], "empty"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        max_margin(X, y)


@pytest.mark.parametrize("separable", [True, False])
def test_nan_is_found_in_a_row_that_the_search_has_no_use_for(separable):
    X, y = planted(60_000, 20)
    X[43_210, 7] = np.nan
    with pytest.raises(ValueError, match="NaN in row 43210, column 7"):
        max_margin(X, y if separable else np.sort(y))
