import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import pdist

from widemargin import Hyperplane, diagnose_scale, standardize

PLANE = Hyperplane([3, 4], -25)
ACCOUNTS = pd.DataFrame({"balance": [1_000_000, 10_000, 1_000_020], "year": [2020, 2020, 2000]})


def test_one_point():
    assert PLANE.unit_normal.tolist() == [0.6, 0.8]
    assert PLANE.signed_distance([6, 8]) == 5
    assert PLANE.signed_distance([0, 0]) == -5
    assert PLANE.distance(np.zeros(2)) == 5
    assert PLANE.project((6, 8)).tolist() == PLANE.project([0, 0]).tolist() == [3, 4]


@pytest.mark.parametrize(
    "form", [list, np.array, sparse.csr_matrix, sparse.coo_array, pd.DataFrame]
)
def test_many_points(form):
    X = form([[6, 8], [0, 0], [3, 4]])
    assert PLANE.signed_distance(X).tolist() == [5, -5, 0]
    assert PLANE.project(X).tolist() == [[3, 4]] * 3


def test_margin_is_negative_when_a_row_is_on_the_wrong_side():
    assert PLANE.margin([[6, 8], [0, 0]], ["yes", "no"]) == 5
    assert PLANE.margin([[6, 8], [0, 0]], [0, 1]) == -5
    assert PLANE.margin([[0, 0]], [-1]) == 5


def test_distance_survives_cancellation_and_extreme_normals():
    assert Hyperplane([1, 1, 1], 0).signed_distance([1e17, 3**0.5, -1e17]) == pytest.approx(1)
    assert Hyperplane([3e200, 4e200]).distance([3, 4]) == pytest.approx(5)


def test_a_plane_is_a_value():
    assert pickle.loads(pickle.dumps(PLANE)) == PLANE != Hyperplane([3, 4])
    with pytest.raises(ValueError, match="read-only"):
        PLANE.w[0] = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hyperplane([0, 0], 1), "normal w is zero"),
        (lambda: Hyperplane([1, np.nan]), "position 1"),
        (lambda: Hyperplane([1], np.inf), "intercept"),
        (lambda: PLANE.distance([1, 2, 3]), "2 dimensions, but the points have 3"),
        (lambda: PLANE.project([[1, 2], [np.inf, 0]]), "infinity in row 1, column 0"),
        (lambda: standardize(ACCOUNTS)[1].transform(ACCOUNTS.iloc[:, ::-1]), "same order"),
        (lambda: standardize([[1, 2], [3, np.nan]]), "NaN in row 1, column 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_standardising_evens_out_the_bank_accounts():
    assert_allclose(pdist(ACCOUNTS)[:2], [990_000, 28.284271], rtol=1e-7)
    Z, scaling = standardize(ACCOUNTS)
    assert_allclose(pdist(Z)[:2], [2.121299, 2.121320], atol=1e-6)
    assert_allclose(scaling.inverse_transform(Z), ACCOUNTS)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_extreme_units_standardise_alike(factor):
    assert_allclose(standardize(ACCOUNTS * factor)[0], standardize(ACCOUNTS)[0])


def test_the_year_is_invisible():
    diagnosis = diagnose_scale(ACCOUNTS.assign(branch=0.1))
    assert diagnosis.shares[1] == pytest.approx(4.1e-10, rel=0.01)
    assert (diagnosis.dominant, diagnosis.invisible) == (("balance",), ("year",))
    assert diagnosis.constant == ("branch",)
    assert "Standardise" in diagnosis.advice


def test_even_columns_raise_no_finding():
    X = np.random.default_rng(0).standard_normal((200, 30)) * np.linspace(1, 3, 30)
    assert diagnose_scale(X).findings == diagnose_scale(X[:, :1]).findings == []


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_plane_converts_to_the_original_units(form):
    X = np.array([[0, 5, 1e4], [2, 5, 0], [7, 5, 3e4], [0, 5, 0]])
    Z, scaling = standardize(form(X))
    assert sparse.issparse(Z) == (form is sparse.csr_array)
    assert_allclose(sparse.csr_array(Z).toarray().std(axis=0), [1, 0, 1])
    plane = Hyperplane([1, -2, 3], 0.5)
    original = scaling.to_original(plane)
    assert_allclose(X @ original.w + original.b, Z @ plane.w + plane.b)
