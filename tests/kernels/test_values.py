"""Kernel values by every route that computes them, against scikit-learn's formulas."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from widemargin.data.rows import Rows
from widemargin.kernels.cache import ActiveKernel, KernelCache, fetch
from widemargin.kernels.cpu import CpuMatrix
from widemargin.kernels.functions import KINDS, Kernel
from widemargin.kernels.row_scaling import RowScaling
from widemargin.runtime.threads import Workers

N = 2100
RNG = np.random.default_rng(0)
ONE_HOT = np.hstack([np.eye(k)[RNG.integers(k, size=N)] for k in (2, 5, 13)])
FORMS = {
    "narrow": (RNG.standard_normal((N, 7)), False),
    "wide": (RNG.standard_normal((N, 130)), False),
    "one-hot": (ONE_HOT, True),
    "standardised one-hot": ((ONE_HOT - ONE_HOT.mean(0)) / ONE_HOT.std(0), True),
    "sparse": (sparse.random_array((N, 300), density=0.1, format="csr", rng=0), True),
    "sparse, with empty rows": (
        sparse.random_array((N, 9000), density=3e-4, format="csr", rng=0),
        True,
    ),
}
KERNELS = [("rbf", 3), ("linear", 3), ("sigmoid", 3), *(("poly", k) for k in (0, 1, 2, 3, 9))]


def matrix_of(X, kernel):
    scaling = RowScaling.choose(kernel, Rows(X), np.arange(X.shape[0]), may_shift=False)
    return CpuMatrix(scaling, Rows(X))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "degree"), KERNELS)
@pytest.mark.parametrize("form", FORMS)
def test_matrices_and_products(form, name, degree, precision):
    X, skips_zeros = FORMS[form]
    options = {"gamma": 0.3 / min(X.shape[1], 50), "degree": degree, "coef0": 0.5}
    matrix = matrix_of(X, Kernel(KINDS[name], **options))
    assert matrix.scaling.is_sparse == skips_zeros or name != "rbf"  # only it may be centred
    rng, whole = np.random.default_rng(1), matrix.row_block(np.arange(N), precision)
    for n_sources, n_targets in ((1, 1), (33, 3), (70, 129), (530, 300)):
        sources, targets = rng.integers(N, size=n_sources), rng.integers(N, size=n_targets)
        if name == "poly":  # scikit-learn refuses degree 0
            linear = pairwise_kernels(X[sources], X[targets], "linear")
            expected = (options["gamma"] * linear + 0.5) ** degree
        else:
            expected = pairwise_kernels(X[sources], X[targets], name, filter_params=True, **options)
        error = 300 * np.finfo(precision).eps * max(1, np.abs(expected).max())
        one, other, factors = (
            whole.restrict(sources),
            whole.restrict(targets),
            rng.random((2, n_sources)),
        )
        np.testing.assert_allclose(one.block(other), expected, rtol=0, atol=error)
        sums = one.product(factors, other)
        np.testing.assert_allclose(sums, factors @ expected, rtol=0, atol=error * n_sources)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("form", ["narrow", "one-hot"])
def test_rows_on_demand_are_those_of_the_matrix(form, name):
    matrix = matrix_of(FORMS[form][0], Kernel(KINDS[name], 0.1, 3, 1.0))
    row_block = matrix.row_block(np.arange(0, N, 7), np.float64)
    K, lazy = row_block.block(row_block), ActiveKernel(row_block, Workers()).on_demand()
    np.testing.assert_allclose(lazy.diagonal[: len(K)], K.diagonal(), atol=1e-13)
    for row in (299, 0, 64):
        np.testing.assert_allclose(lazy.store[fetch(lazy, row), : len(K)], K[row], atol=1e-13)


@pytest.mark.parametrize("width", [5, 130])
def test_rows_far_out_keep_their_distances_in_every_group(width):
    X = np.random.default_rng(2).standard_normal((200, width))
    X[::9] += 1e7
    row_block = matrix_of(X, Kernel(KINDS["rbf"], 1 / width)).row_block(np.arange(200), np.float64)
    K, factors = np.exp(-cdist(X, X, "sqeuclidean") / width), np.cos(np.arange(200.0))
    sums = row_block.product(factors, row_block, edges=np.array([0, 50, 50, 200]))
    expected = [factors[:50] @ K[:50], np.zeros(200), factors[50:] @ K[50:]]
    np.testing.assert_allclose(sums, expected, atol=1e-12)
    np.testing.assert_allclose(row_block.block(row_block), K, atol=1e-13)


def test_a_row_just_far_in_double_precision_counts_once_in_single():
    kernel = Kernel(KINDS["rbf"])
    rows = Rows(np.array([[8, 8, 1e-3]]) / kernel.row_scale)
    row_block = CpuMatrix(RowScaling(kernel, np.zeros(3)), rows).row_block(np.arange(1), np.float32)
    assert row_block.product(np.ones(1), row_block) == pytest.approx([1], abs=1e-4)


def test_a_small_cache_changes_no_value():
    row_block = matrix_of(FORMS["wide"][0], Kernel(KINDS["rbf"], 0.01)).row_block(
        np.arange(700), np.float64
    )
    K, rng = row_block.block(row_block), np.random.default_rng(3)
    with Workers(2) as workers:
        cache = KernelCache(row_block, workers, cache_bytes=8 * 700 * 300)
        for _ in range(4):
            places, repeated = np.sort(rng.permutation(700)[:350]), rng.integers(700, size=600)
            factors = rng.standard_normal(350)
            block = cache.block(repeated)
            np.testing.assert_allclose(block, K[np.ix_(repeated, repeated)], atol=1e-13)
            sums = cache.product(places, factors)
            np.testing.assert_allclose(sums, factors @ K[places], atol=1e-12)
