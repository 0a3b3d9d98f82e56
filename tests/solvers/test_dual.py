import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_checks import kernel_matrix, violation
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.kernels.cache import KernelCache
from widemargin.solvers.dual import decomposition
from widemargin.solvers.dual.decomposition import Decomposition
from widemargin.solvers.dual.duplicates import Duplicates

pytestmark = pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def noisy(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + 0.4 * rng.standard_normal(n)


def check(model, X, values):
    y = values if isinstance(model, SVR | NuSVR) else values > np.median(values)
    model.fit(X, y)
    assert model.certificate_.status == "optimal"
    assert violation(model, X, y) <= 1.5 * model.tol
    scores = getattr(model, "decision_function", model.predict)(X)
    expected = kernel_matrix(model, X, X) @ model.dual_coef_.T + model.intercept_
    assert_allclose(scores, np.ravel(expected), atol=1e-10 * abs(model.dual_coef_).sum() + 1e-9)
    return model


@given(
    st.sampled_from(KINDS),
    st.sampled_from(["rbf", "linear", "poly"]),
    st.sampled_from([8, 60, 400, 900]),
    st.integers(1, 6),
    st.sampled_from([1e-3, 1e-6]),
    st.integers(0, 100),
)
def test_random_problems(kind, kernel, n, d, tol, seed):
    options = {"nu": 0.9} if kind is NuSVC else {}
    check(kind(kernel=kernel, tol=tol, coef0=1.0, **options), *noisy(n, d, seed))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3000, 8), (1500, 200)])
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_working_sets_and_the_kernel_cache(kind, shape, tol, spy):
    selections, cached = spy(decomposition, "select_working_set"), spy(KernelCache, "product")
    check(kind(tol=tol, cache_size=2), *noisy(*shape))
    assert selections or kind is OneClassSVM  # whose start leaves few rows to move
    assert bool(cached) == (shape[1] == 200)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shrinking", [True, False])
def test_shrinking_can_be_turned_off(kind, shrinking, spy):
    restrictions = spy(decomposition.ActiveKernel, "restrict")
    check(kind(shrinking=shrinking), *noisy(4000, 4))
    assert bool(restrictions) == shrinking


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_long_solve_works_on_a_share_of_the_rows_at_a_time(kind, spy):
    shares = spy(Decomposition, "_focus")
    check(kind(), *noisy(12_000, 12))
    assert shares


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
def test_large_c_takes_newton_steps(kind, tol, spy):
    steps = spy(decomposition, "_newton_step")
    check(kind(C=1e4, tol=tol), *noisy(1000, 4))
    assert steps


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("distance", [30, 1e4, 1e9, 1e30])
@pytest.mark.parametrize("n_far", [1, 20, 500])
def test_outliers_and_clusters_far_apart(n_far, distance, form):
    X, y = noisy(1000, 3)
    X[:n_far] += distance
    if form is sparse.csr_array:
        X = np.c_[X, np.zeros((1000, 300))]
    check(SVC(C=100, gamma=0.5, tol=1e-6 if n_far == 20 else 1e-3), form(X), y)


@pytest.mark.parametrize("gamma", [0, 1e-9, 1e-3, 1e3, 1e9])
def test_extreme_gamma(gamma):
    check(SVC(C=100, gamma=gamma), *noisy(1200, 2))


@pytest.mark.parametrize(
    "options", [{"kernel": "sigmoid"}, {"kernel": "poly", "degree": 9, "gamma": 0.05}]
)
def test_other_kernels(options):
    check(SVC(**options), *noisy(1500, 5))


@pytest.mark.parametrize("n", [2000, 4000])
@pytest.mark.parametrize(
    "model", [SVC(C=300), NuSVC(nu=0.7), SVR(C=0.3), NuSVR(), OneClassSVM()], ids=repr
)
def test_many_copies_of_few_rows(model, n, spy):
    (X, y), merged = noisy(n, 3), spy(Duplicates, "merged_problem")
    check(model, np.round(X), np.round(y))
    assert [len(problem.rows) < n / 2 for problem in merged] == [True] * (n == 4000)


def test_sparse_rows_that_stay_sparse():
    X = sparse.random_array((1500, 4000), density=0.004, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    model = check(SVC(), X, noisy(1500, 1)[1])
    assert_allclose(model.decision_function(X[:9].toarray()), model.decision_function(X[:9]))


def test_the_certificate_brackets_the_objective():
    X, values = noisy(2000, 5)
    signs = np.sign(values)
    model = SVC(C=50).fit(X, signs)
    scores, found = model.decision_function(X), model.certificate_
    square = model.dual_coef_[0] @ (scores - model.intercept_)[model.support_]
    assert found.primal_objective == pytest.approx(
        square / 2 + 50 * np.maximum(0, 1 - signs * scores).sum(), rel=1e-5
    )
    assert found.dual_objective == pytest.approx(
        np.abs(model.dual_coef_).sum() - square / 2, rel=1e-5
    )
    assert 0 <= found.gap < 1e-3 * found.primal_objective
    assert_allclose(model.signed_distance(X), scores / square**0.5, rtol=1e-4)
    assert model.margin_ == pytest.approx(square**-0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_iter": 10}, "iteration_limit"),
        ({"max_time": 1e-9}, "time_limit"),
        ({"tol": 1e-30}, "stalled"),
    ],
)
def test_a_solve_that_stops_short_says_so(options, status):
    X, values = noisy(1500, 5)
    with pytest.warns(ConvergenceWarning, match="terminated early"):
        model = SVC(**options).fit(X, values > 0)
    assert (model.certificate_.status, model.fit_status_) == (status, 1)
    assert model.certificate_.violation == pytest.approx(violation(model, X, values > 0), abs=1e-4)
