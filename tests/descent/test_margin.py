import math

import numpy as np
import pytest
from hard_cases import CASES
from scipy import optimize, sparse
from sklearn.datasets import load_iris

from widemargin import margin_descent, max_margin

X, SPECIES = load_iris(return_X_y=True)
y, EXACT = SPECIES == 0, 0.8175557692888209


@pytest.mark.parametrize(
    ("rule", "shortfalls"), [("normalised", (5.6e-3, 7.3e-4)), ("momentum", (2.6e-5, 2.0e-7))]
)
def test_the_euclidean_margin_is_approached_at_the_known_rates(rule, shortfalls):
    run = margin_descent(X, y, rule, 10_000)
    assert 1 - run.margins[[999, 9999]] / EXACT == pytest.approx(shortfalls, rel=0.03)
    assert run.hyperplane.margin(X, y) == pytest.approx(run.margin)


def test_plain_descent_is_slower_and_the_default_is_within_1e_4():
    assert 0 < margin_descent(X, y, "plain").margin < margin_descent(X, y, "normalised").margin
    for form in (X, sparse.csr_array(X + 1e6), sparse.csr_array(X - X[0])):
        assert EXACT - 1e-4 < margin_descent(form, y).margin <= EXACT


def test_sign_descent_reaches_the_max_norm_margin():
    run = margin_descent(X, y, "sign", norm=math.inf)
    assert run.margin == pytest.approx(1.35) == max_margin(X, y, norm=math.inf).margin
    assert run.hyperplane.margin(X, y) / EXACT == pytest.approx(0.85, abs=0.03)


def test_overlapping_classes_keep_a_negative_margin():
    assert (margin_descent(X, SPECIES == 2).margins < 0).all()
    with pytest.raises(ValueError, match="same mean"):
        margin_descent([[0], [1], [2]], [0, 1, 0])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("norm", [1, math.inf])
def test_other_norms_match_one_linear_program_on_all_rows(norm, fit_intercept):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3000, 8))
    signs = np.sign(rows @ rng.standard_normal(8))
    Z, ones = signs[:, None] * rows, np.ones((3000, 1))
    # Maximise m subject to Z(w₊ - w₋) + yb ≥ m and a unit ball.
    A = np.hstack([-Z, Z, -signs[:, None] * fit_intercept, ones])
    ball = np.r_[np.full(16, norm == 1), 0, 0]
    ranges = [(0, 1)] * 16 + [(None, None)] * 2
    best = optimize.linprog(-np.eye(18)[-1], np.vstack([A, ball]), np.eye(3001)[-1], bounds=ranges)
    result = max_margin(rows, signs, fit_intercept, norm=norm)
    assert result.margin == pytest.approx(-best.fun, rel=1e-6)
    assert 1 / np.linalg.norm(result.hyperplane.w, norm) == pytest.approx(result.margin)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("norm", [1, math.inf])
def test_other_norms_on_the_hard_cases(name, norm):
    case = CASES[name]()
    result = max_margin(case.X, case.y, norm=norm)
    assert result.separable is case.separable
    if result.certificate.status == "stalled":  # finer than HiGHS resolves, and the result says so
        assert name == "margin_1e_9"
        assert 0 < result.bounds.lower < result.bounds.upper
    elif case.separable:
        plane = result.hyperplane
        achieved = plane.margin(case.X, case.y) * plane.norm / np.linalg.norm(plane.w, norm)
        assert achieved == pytest.approx(result.bounds.upper, rel=1e-6, abs=0)
