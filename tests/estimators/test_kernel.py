import pickle
import signal
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, ScaleWarning
from widemargin.models import predictor
from widemargin.models.kernel import KernelModel
from widemargin.solvers.settings import Method
from widemargin.training import family

X, y = make_classification(300, 6, n_informative=4, n_classes=4, random_state=0)
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), SVC(kernel="precomputed")])
def test_scikit_learns_checks(estimator, check):
    if "sample_weight_equivalence" in str(check):
        estimator.set_params(tol=1e-12)
        if isinstance(estimator, NuSVC):  # these checks' classes are too uneven for the default
            estimator.set_params(nu=0.3)
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_the_defaults_are_scikit_learns(name):
    ours, theirs = getattr(widemargin, name)().get_params(), getattr(svm, name)().get_params()
    theirs |= {"probability": False} if "probability" in theirs else {}
    assert ours.items() >= theirs.items()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("labels", [y, y > 1], ids=["four classes", "two"])
@pytest.mark.parametrize("name", NAMES)
def test_the_model_is_scikit_learns(name, labels, kernel):
    options = {"kernel": kernel, "tol": 1e-7} | ({"nu": 0.8} if "Nu" in name else {})
    targets = labels + X[:, 0] ** 2 if "SVR" in name else labels
    ours, theirs = (
        getattr(module, name)(**options).fit(X + 1, targets) for module in (widemargin, svm)
    )
    method = "predict" if "SVR" in name else "decision_function"
    expected = getattr(theirs, method)(X)
    assert_allclose(getattr(ours, method)(X), expected, atol=1e-3 * np.abs(expected).max())
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-3, atol=1e-3)
    assert ours.shape_fit_ == theirs.shape_fit_
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    if kernel == "linear":
        assert_allclose(ours.coef_, theirs.coef_, rtol=1e-3, atol=1e-3)
    if kernel == "rbf":
        for attribute in ("support_", "n_support_", "support_vectors_", "dual_coef_"):
            assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-2)
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize("form", [sparse.csc_matrix, np.asfortranarray, pd.DataFrame, np.float32])
def test_every_form_of_input_gives_the_same_model(form):
    rounded = np.float32(X).astype(float)
    model, plain = SVC(tol=1e-8).fit(form(rounded), y), SVC(tol=1e-8).fit(rounded, y)
    assert_allclose(
        model.decision_function(form(rounded)), plain.decision_function(rounded), atol=1e-6
    )
    assert_array_equal(plain.predict(sparse.csr_array(rounded)), plain.predict(rounded))
    assert sparse.issparse(model.dual_coef_) == (form is sparse.csc_matrix)


@pytest.mark.parametrize("cache_size", [200, 0.1])
def test_precomputed_and_callable_kernels(cache_size):
    X, y = make_classification(700, 6, random_state=0)
    options = {"tol": 1e-8, "cache_size": cache_size}
    expected = SVC(gamma=1 / 6, **options).fit(X, y).decision_function(X[:20])
    by_table = SVC(kernel="precomputed", **options).fit(rbf_kernel(X), y)
    assert_allclose(by_table.decision_function(rbf_kernel(X[:20], X)), expected, atol=1e-6)
    by_call = SVC(kernel=rbf_kernel, **options).fit(X.tolist(), y)
    assert_allclose(by_call.decision_function(X[:20]), expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_features", [12, 200])
def test_results_do_not_depend_on_the_threads(n_classes, n_features):
    X, y = make_classification(
        4000, n_features, n_informative=6, n_classes=n_classes, random_state=0
    )
    one, many = (SVC(n_jobs=n_jobs, cache_size=8).fit(X, y) for n_jobs in (1, 7))
    assert_array_equal(one.dual_coef_, many.dual_coef_)
    assert_array_equal(one.decision_function(X), many.decision_function(X))
    assert_array_equal(many.predict(X), many.set_params(n_jobs=1).predict(X))
    if n_classes == 2:
        assert_array_equal(many.predict(X), many.decision_function(X) > 0)


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM()], ids=NAMES)
def test_a_warm_start_saves_iterations_and_changes_nothing(model):
    cold = model.set_params(tol=1e-8, warm_start=False).fit(X, y).n_iter_
    assert np.sum(model.set_params(warm_start=True).fit(X, y).n_iter_) < np.sum(cold) / 10
    changed = {"nu": 0.3} if hasattr(model, "nu") else {"C": 0.3}
    warm = model.set_params(**changed).fit(X, y).certificate_
    fresh = model.set_params(warm_start=False).fit(X, y).certificate_
    assert warm.dual_objective == pytest.approx(fresh.dual_objective)


@pytest.mark.filterwarnings("ignore:The `probability` parameter")
@pytest.mark.parametrize("n_classes", [2, 10])
def test_probabilities_are_as_good_as_scikit_learns(n_classes):
    X, digits = load_digits(return_X_y=True)
    y = digits if n_classes == 10 else digits == 8
    # The random folds alone move either loss by 2%, so each is a mean over several.
    losses = np.zeros(2)
    for seed in range(6):
        theirs, ours = (
            kind(probability=True, random_state=seed).fit(X[::2], y[::2]) for kind in (svm.SVC, SVC)
        )
        probabilities = pickle.loads(pickle.dumps(ours)).predict_proba(X[1::2])
        losses += [log_loss(y[1::2], p) for p in (probabilities, theirs.predict_proba(X[1::2]))]
    assert losses[0] <= 1.02 * losses[1]
    assert_array_equal(ours.predict(X[1::2]), ours.classes_[probabilities.argmax(axis=1)])


def test_a_search_over_a_pipeline():
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1e-3, 1]}, cv=3)
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95


def test_verbose_shows_a_bar(capsys):
    SVC(verbose=True).fit(X, y)
    assert "SVC: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("n_classes", [2, 3])
def test_ctrl_c_ends_a_fit_and_its_threads(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60_000, 10)), rng.integers(0, n_classes, 60_000)
    SVC(C=1e3).fit(X[:3000], y[:3000] > 0)  # compile first
    threads, timer = (
        set(threading.enumerate()),
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]),
    )
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        SVC(C=1e3).fit(X, y)
    timer.join()
    assert set(threading.enumerate()) <= threads


def test_a_swamping_column_is_named():
    with pytest.warns(ScaleWarning, match="column 'income'"):
        SVC().fit(pd.DataFrame({"age": X[:, 0], "income": 1e4 * X[:, 1]}), y)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (SVC(C=0), (X, y), "'C' parameter of SVC must be a number above 0"),
        (NuSVR(C=np.inf), (X, y), "'C' parameter of NuSVR must be a finite"),
        (SVC(kernel="gauss"), (X, y), "'kernel' parameter"),
        (NuSVC(), (X[:12], np.arange(12) < 2), r"largest feasible nu is 0\.333333\."),
        (SVC(), (np.where(X > 4, np.nan, X), y), r"NaN in row \d+, column \d"),
        (SVC(), (X, y[:9]), "300 rows but y has 9"),
        (SVC(), (X, y, y == 0), "same class"),
        (SVC(kernel="precomputed"), (X, y), "square"),
        (SVC(kernel="poly", gamma=1e200), (X, y), "overflow"),
    ],
)
def test_bad_input_is_named(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("kind", [SVC, partial(NuSVC, nu=0.2)])
def test_many_small_pairs_are_solved_as_one_at_a_time(kind, kernel, spy, force):
    batches = spy(family, "solve_stored")
    rng = np.random.default_rng(3)
    y = rng.choice(15, 700, p=[0.015, *[0.985 / 14] * 14])
    X, weights = (
        2 * rng.normal(size=(15, 6))[y] + rng.normal(size=(700, 6)),
        rng.integers(0, 3, 700),
    )
    options = {"kernel": kernel, "tol": 1e-7, "probability": True, "random_state": 0}
    batched = kind(**options, decision_function_shape="ovo").fit(X, y, weights)
    assert batches
    batches.clear()
    force(Method.SMO)
    single = kind(**options, decision_function_shape="ovo").fit(X, y, weights)
    assert not batches
    assert batched.decision_function(X) == pytest.approx(single.decision_function(X), abs=1e-4)
    assert batched.certificate_.primal_objective == pytest.approx(
        single.certificate_.primal_objective
    )
    assert np.abs(batched.predict_proba(X) - single.predict_proba(X)).mean() < 0.02


def test_classes_too_small_to_hold_out_keep_their_votes():
    rng = np.random.default_rng(0)
    centres, y, truth = (
        rng.normal(size=(30, 64)),
        np.repeat(range(30), [1, 2, 3, 5, 10] * 6),
        np.arange(300) % 30,
    )
    X, unseen = (centres[codes] + rng.normal(size=(len(codes), 64)) for codes in (y, truth))
    plain, model = SVC(C=10).fit(X, y), SVC(C=10, probability=True, random_state=0).fit(X, y)
    assert model.score(unseen, truth) > plain.score(unseen, truth) - 0.03
    assert log_loss(truth, model.predict_proba(unseen)) < 2  # scikit-learn's is 2.8


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_many_rows_are_answered_a_block_at_a_time(method, monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 6
    answer = getattr(SVC(probability=True).fit(X, y), method)
    whole, sizes, score = answer(X), [], KernelModel.scores

    def noting(model, rows, *rest, **options):
        sizes.append(len(rows))
        return score(model, rows, *rest, **options)

    monkeypatch.setattr(predictor, "SCORES_AT_ONCE", 15 * 100)
    monkeypatch.setattr(KernelModel, "scores", noting)
    assert answer(X) == pytest.approx(whole)
    assert sizes == [100, 100, 100]
