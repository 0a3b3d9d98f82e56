import os
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection as theirs
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, LeaveOneGroupOut, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin.estimators.refitting import Refitter

EXACT = {"tol": 1e-7}


def problem(n=60, d=4, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, d)) * rng.uniform(0.5, 2, d) + 1, np.arange(n) % max(n_classes, 2)
    X[:, 0] += y
    return X, np.array(list("cabd"))[y] if n_classes else X[:, 0] - X[:, 1] + rng.normal(size=n)


def scaled(model, **options):
    return make_pipeline(StandardScaler(**options), model)


@pytest.fixture
def alone(spy):
    return spy(Refitter, "fit_alone")


CLASSIFIERS = [
    wm.SVC(**EXACT),
    wm.SVC(kernel="linear", **EXACT),
    wm.SVC(kernel="linear", C=1e-3, **EXACT),  # with no free support vector
    wm.SVC(kernel="poly", coef0=1, gamma="auto", class_weight="balanced", **EXACT),
    wm.SVC(kernel="laplace", decision_function_shape="ovo", class_weight={"a": 3}, **EXACT),
    wm.NuSVC(nu=0.6, **EXACT),
    wm.LinearSVC(tol=1e-11),
    wm.LinearSVC(loss="hinge", intercept_scaling=2, tol=1e-11),
    wm.LinearSVC(fit_intercept=False, class_weight="balanced", tol=1e-11),
]
REGRESSORS = [
    wm.SVR(**EXACT),
    wm.SVR(kernel="linear", **EXACT),
    wm.NuSVR(**EXACT),
    wm.NuSVR(kernel="linear", **EXACT),
    wm.LinearSVR(epsilon=0.2, tol=1e-11),
    wm.LinearSVR(loss="squared_epsilon_insensitive", tol=1e-11),
]
CASES = [(model, k) for model in CLASSIFIERS for k in (2, 3)] + [(m, 0) for m in REGRESSORS]


def answers(model):
    return "decision_function" if is_classifier(model) else "predict"


@pytest.mark.parametrize(("model", "n_classes"), CASES, ids=repr)
@pytest.mark.parametrize(("d", "wrap"), [(4, clone), (4, scaled), (90, clone), (90, scaled)])
def test_each_folds_decision_values_are_those_of_a_fit_alone(model, n_classes, d, wrap, alone):
    (X, y), estimator, cv = problem(d=d, n_classes=n_classes), wrap(model), KFold(6)
    found = wm.cross_val_predict(estimator, X, y, cv=cv, method=answers(model))
    assert len(alone) < 6  # at this tolerance SMO may hand a fold over
    for train, test in cv.split(X):
        expected = getattr(clone(estimator).fit(X[train], y[train]), answers(model))(X[test])
        np.testing.assert_allclose(found[test], expected, atol=2e-4)


@pytest.mark.parametrize(("model", "n_classes"), CASES, ids=repr)
@pytest.mark.parametrize("d", [4, 90])
def test_each_targets_model_is_that_of_a_fit_alone(model, n_classes, d):
    X, y = problem(d=d, n_classes=n_classes)
    Y = np.column_stack([y, y[::-1]])
    for found, target in zip(wm.fit_each(model, X, Y), Y.T, strict=True):
        expected = clone(model).fit(X, target)
        np.testing.assert_allclose(
            *(getattr(own, answers(model))(X + 0.1) for own in (found, expected)), atol=2e-4
        )
        assert found.certificate_.status == "optimal"
        assert found.certificate_.dual_objective == pytest.approx(
            expected.certificate_.dual_objective, rel=1e-5
        )
        assert found.get_params() == model.get_params()


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplace"])
def test_leave_one_out_follows_each_folds_own_gamma(kernel, alone):
    X, y = problem(50)
    X -= 1
    X[7] *= 2  # leaving it out moves gamma by some percent
    model = wm.SVC(kernel=kernel, C=0.3, tol=1e-5)
    options = {"cv": LeaveOneOut(), "method": "decision_function"}
    found = wm.cross_val_predict(model, X, y, **options)
    assert not alone
    np.testing.assert_allclose(found, theirs.cross_val_predict(model, X, y, **options), atol=1e-4)


def test_the_results_are_scikit_learns_own_svms():
    from sklearn import svm

    X, y = problem(n_classes=3)
    options = {"cv": 5, "method": "decision_function"}
    expected = theirs.cross_val_predict(scaled(svm.SVC(**EXACT)), X, y, **options)
    found = wm.cross_val_predict(scaled(wm.SVC(**EXACT)), X, y, **options)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def n_support(model, X, y):
    return model[-1].n_support_.sum() + model.score(X, y) + y.index[0]


@pytest.mark.parametrize(
    ("scoring", "n_classes"),
    [
        *((name, 2) for name in (None, "balanced_accuracy", "roc_auc", "f1_macro", n_support)),
        *((name, 3) for name in ("accuracy", "balanced_accuracy", "matthews_corrcoef")),
        *((name, 0) for name in (None, "neg_root_mean_squared_error", "neg_mean_absolute_error")),
        *((name, 0) for name in ("neg_mean_squared_error", "explained_variance")),
    ],
)
def test_scores_are_scikit_learns(scoring, n_classes):
    X, y = problem(n_classes=n_classes)
    model, y = scaled((wm.SVC if n_classes else wm.SVR)(**EXACT)), pd.Series(y)
    options = {"scoring": scoring, "cv": ShuffleSplit(5, test_size=0.3, random_state=0)}
    expected = theirs.cross_val_score(model, X, y, **options)
    np.testing.assert_allclose(wm.cross_val_score(model, X, y, **options), expected, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        wm.LinearSVC(penalty="l1"),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.SVC(probability=True, random_state=0),
        wm.SVC(kernel=lambda a, b: a @ b.T),
        wm.HardMarginSVC(kernel="rbf"),
        wm.LocalSVC(),
        wm.TableClassifier(),
        wm.SVCCV(Cs=[1], gammas=[0.1], cv=2),
        LogisticRegression(),
        make_pipeline(MinMaxScaler(), wm.SVC()),
    ],
)
def test_other_estimators_give_the_same_results(model):
    X, y = problem(40)
    expected = theirs.cross_val_score(model, X[:, :2], y, cv=2)
    np.testing.assert_allclose(wm.cross_val_score(model, X[:, :2], y, cv=2), expected)
    assert wm.searchlight(model, X, y, [[0, 1]], cv=2) == pytest.approx(expected.mean())
    (found,) = wm.fit_each(model, X, y[:, None])
    assert (found.predict(X) == clone(model).fit(X, y).predict(X)).all()


@pytest.mark.parametrize("convert", [sparse.csr_array, pd.DataFrame, np.ndarray.tolist, np.float32])
@pytest.mark.parametrize("model", [wm.SVC(**EXACT), scaled(wm.LinearSVC(), with_mean=False)])
def test_any_form_of_data(convert, model, alone):
    X, y = problem(d=30)
    X[np.random.default_rng(0).random(X.shape) < 0.8] = X[:, 5] = 0
    expected = theirs.cross_val_score(model, X, y)
    np.testing.assert_allclose(wm.cross_val_score(model, convert(X), pd.Series(y)), expected)
    assert not alone


def test_a_precomputed_kernel_is_split_both_ways():
    X, y = problem(n_classes=3)
    for model in wm.SVC(kernel="precomputed", **EXACT), wm.HardMarginSVC(kernel="precomputed"):
        K = X @ X.T + np.eye(len(X))
        assert (wm.cross_val_predict(model, K, y) == theirs.cross_val_predict(model, K, y)).all()


def test_folds_may_repeat_rows_or_lack_a_class():
    X, y = problem(n_classes=3)
    every, model = np.arange(len(y)), wm.SVC(**EXACT)
    cv = [(np.append(every[:30], every[:9]), every[30:]), (y != "a", y == "a")] * 3
    np.testing.assert_allclose(*(m.cross_val_score(model, X, y, cv=cv) for m in (wm, theirs)))


def test_tasks_with_different_numbers_of_folds_share_a_matrix():
    X, y = problem()
    y[:2], model = "d", wm.SVC(gamma=0.1, **EXACT)
    options = {"cv": KFold(5), "n_permutations": 5, "n_jobs": 1}
    found, expected = (m.permutation_test_score(model, X, y, **options)[1] for m in (wm, theirs))
    np.testing.assert_allclose(found, expected)


@pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
@pytest.mark.parametrize("d", [4, 100])
@pytest.mark.parametrize("wrap", [clone, scaled])
@pytest.mark.parametrize("model", [wm.LinearSVC(), wm.SVC(kernel="linear", C=0.1)])
def test_one_huge_cell_does_not_drown_the_others(model, wrap, d):
    X, y = problem(40, d)
    X[7, 3] = 1e9 if isinstance(model, wm.LinearSVC) else 1e4
    options = {"method": "decision_function"}
    found, expected = (m.cross_val_predict(wrap(model), X, y, **options) for m in (wm, theirs))
    np.testing.assert_allclose(np.delete(found, 7), np.delete(expected, 7), atol=0.03)


def test_a_fit_that_fails_is_treated_as_scikit_learn_does():
    X, y = problem()
    cv = [(y == "a", y != "a"), (np.arange(40), np.arange(40, 60))]
    with pytest.warns(FitFailedWarning):
        assert np.isnan(wm.cross_val_score(wm.SVC(), X, y, cv=cv)).tolist() == [True, False]
    with pytest.raises(ValueError, match="greater than one"):
        wm.cross_val_score(wm.SVC(), X, y, cv=cv, error_score="raise")
    with pytest.raises(ValueError, match="nu is infeasible"):
        wm.cross_val_predict(wm.NuSVC(nu=0.9), X, np.arange(60) % 4 == 0)
    with pytest.raises(ValueError, match="only works for partitions"):
        wm.cross_val_predict(wm.SVC(), X, y, cv=ShuffleSplit(2))


@pytest.mark.parametrize("cv", [LeaveOneGroupOut(), 3])
@pytest.mark.parametrize("model", [wm.SVC(**EXACT), scaled(wm.SVC(kernel="linear", **EXACT))])
def test_permutations_are_scikit_learns(cv, model, alone):
    X, y = problem(n_classes=3)
    groups = None if cv == 3 else np.array(list("wxyz")).repeat(15)
    options = {"groups": groups, "cv": cv, "n_permutations": 8, "random_state": 5}
    found = wm.permutation_test_score(model, X, y, **options)
    for own, expected in zip(
        found, theirs.permutation_test_score(model, X, y, **options), strict=True
    ):
        np.testing.assert_array_equal(own, expected)
    assert not alone


@pytest.mark.parametrize("model", [wm.LinearSVC(tol=1e-10), scaled(wm.SVC(**EXACT))])
def test_a_searchlight_scores_each_subset(model, alone):
    (X, y), groups = problem(d=9), np.arange(60) // 12
    subsets, options = (
        [[0], [8, 1], [2, 3, 4], range(9)],
        {"groups": groups, "cv": LeaveOneGroupOut()},
    )
    expected = [theirs.cross_val_score(model, X[:, own], y, **options).mean() for own in subsets]
    matrix = sparse.lil_matrix([np.isin(range(9), own) for own in subsets])
    for given, n_jobs in (subsets, 1), (matrix, 3), (matrix.toarray() * 1, 2):
        found = wm.searchlight(model, X, y, given, n_jobs=n_jobs, **options)
        np.testing.assert_allclose(found, expected)
    assert not alone


def test_folds_and_subsets_may_be_spread_over_many_tasks(monkeypatch):
    X, y = problem()
    options = {"subsets": [[0, 1], [2], [1, 3]] * 6, "cv": 10}
    expected = wm.searchlight(wm.SVC(**EXACT), X, y, **options)
    monkeypatch.setattr("widemargin.estimators.refitting.TASK_ROWS", 500)
    np.testing.assert_allclose(wm.searchlight(wm.SVC(**EXACT), X, y, **options), expected)


@pytest.mark.parametrize(
    ("subsets", "message"),
    [
        ([[0], []], "Subset 1 must be a list of one or more"),
        ([[0, 9]], "Subset 0 does not index"),
        ([[0.5]], "Subset 0 does not index"),
        ([0, 1], "Subset 0 must be a list"),
        (sparse.eye(3), "subsets has 3 columns, but X has 4"),
    ],
)
def test_bad_subsets_are_named(subsets, message):
    with pytest.raises(ValueError, match=message):
        wm.searchlight(wm.SVC(), *problem(), subsets)


def test_fits_that_stop_short_are_reported_once():
    X, y = problem()
    with pytest.warns(ConvergenceWarning, match=r"10 of 10 fits .* subsets 0, 1\.") as caught:
        wm.searchlight(wm.SVC(max_iter=2), X, y, [[0], [1]])
    assert len(caught) == 1
    with pytest.warns(ConvergenceWarning, match="1 of 1 fits .* targets 0"):
        wm.fit_each(wm.SVC(max_iter=2), X, y[:, None])


def test_fit_each_gives_whole_pipelines(tmp_path):
    X, y = problem(n_classes=0)
    frame, Y = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame({"p": y, "q": -y})
    first, second = wm.fit_each(scaled(wm.SVR(**EXACT)), frame, Y)
    np.testing.assert_allclose(first.predict(frame), -second.predict(frame), atol=1e-5)
    assert first[0] is not second[0]
    second[-1].save(tmp_path / "model")
    np.testing.assert_array_equal(wm.load(tmp_path / "model").predict(X), second[-1].predict(X))
    with pytest.raises(ValueError, match="column 1 of Y"):
        wm.fit_each(wm.SVC(), X, np.column_stack([y > 0, y > 99]))


def test_progress_is_shown(capsys):
    wm.permutation_test_score(wm.SVC(), *problem(), n_permutations=3, verbose=1)
    assert "permutation_test_score: 100%" in capsys.readouterr().err


def test_ctrl_c_ends_every_thread():
    X, y = problem()
    wm.permutation_test_score(wm.SVC(), X, y, n_permutations=1)
    threads = threading.active_count()
    (timer := threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        wm.permutation_test_score(wm.SVC(), X, y, n_permutations=10**7, n_jobs=2)
    timer.join()
    assert threading.active_count() == threads
