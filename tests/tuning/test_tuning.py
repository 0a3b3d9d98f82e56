import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification, make_friedman1, make_regression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, SVCCV, SVR, SVRCV, load
from widemargin.tuning import search

pytestmark = pytest.mark.filterwarnings("ignore:The best .* is at the edge")
CS, GAMMAS = [0.3, 3.0, 100.0], [0.005, 0.05, 0.5]


def classes(n=300, k=2):
    return make_classification(
        n, 6, n_informative=4, n_classes=k, weights=[0.7 / k] * (k - 1), flip_y=0.05, random_state=0
    )


def assert_matches_grid_search(ours, peer, X, y, tolerance, **fit):
    grid = {"C": CS} | ({} if peer.kernel == "linear" else {"gamma": GAMMAS})
    theirs = GridSearchCV(peer, grid, cv=ours.cv, scoring=ours.scoring).fit(X, y, **fit)
    ours.set_params(Cs=CS, gammas=GAMMAS).fit(X, y, **fit)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("mean_test_score", "std_test_score"):
        assert ours.cv_results_[key] == pytest.approx(theirs.cv_results_[key], abs=tolerance)
    assert ours.best_score_ == ours.cv_results_["mean_test_score"].max()
    assert ours.cv_results_["rank_test_score"][ours.best_index_] == 1


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.parametrize(
    "options",
    [{}, {"class_weight": "balanced"}, {"kernel": "linear"}, {"kernel": "poly", "coef0": 1.0}],
    ids=str,
)
def test_classification_scores_are_grid_search_s(n_classes, scoring, options):
    X, y = classes(k=n_classes)
    ours = SVCCV(scoring=scoring, **options)
    # With every row at its bound, rounding picks LIBSVM's intercept from a range.
    peer = (SVC if "class_weight" in options else svm.SVC)(**options)
    assert_matches_grid_search(ours, peer, X / 2, np.array(list("dcba"))[y], 0.01)


@pytest.mark.parametrize("cache_size", [200, 0.01], ids=["stored", "computed"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_regression_scores_are_grid_search_s(cache_size, store):
    X, y = make_friedman1(300, noise=1, random_state=0)
    ours = SVRCV(epsilon=0.5, cache_size=cache_size)
    assert_matches_grid_search(ours, svm.SVR(epsilon=0.5), store(X), y, 1e-3)


def test_splitters_groups_and_scores_that_need_decisions():
    X, y = classes()
    ours = SVCCV(cv=GroupKFold(3), scoring="roc_auc")
    assert_matches_grid_search(ours, svm.SVC(), X, y, 1e-3, groups=np.arange(300) // 7)
    ours = SVCCV(cv=ShuffleSplit(4, test_size=0.3, train_size=0.4, random_state=0))
    assert_matches_grid_search(ours, svm.SVC(), X, y, 0.004)


def test_a_scorer_may_ask_for_anything_of_the_estimator():
    X, y = classes()
    ours = SVCCV(cv=2, scoring=lambda model, X, y: -len(model.support_))
    assert_matches_grid_search(ours, svm.SVC(), X, y, 2)
    tuned = SVCCV(Cs=[1], gammas=[0.1], scoring="neg_log_loss", probability=True).fit(X, y)
    assert -0.5 < tuned.best_score_ < 0
    assert tuned.predict_proba(X).shape == (300, 2)


def test_the_best_setting_is_fitted_to_all_the_rows():
    X, y = classes()
    tuned = SVCCV().fit(X, y)
    plain = SVC(**tuned.best_params_).fit(X, y)
    assert np.array_equal(tuned.decision_function(X), plain.decision_function(X))


def test_the_range_follows_the_units_of_the_data():
    X, y = make_friedman1(200, noise=1, random_state=0)
    small, large = SVRCV().fit(X, y), SVRCV(epsilon=100).fit(1e3 * X, 1e3 * y)
    assert large.best_score_ == pytest.approx(small.best_score_, abs=1e-3)
    assert large.best_params_["gamma"] == pytest.approx(small.best_params_["gamma"] / 1e6)


def test_the_search_widens_when_the_best_is_on_an_edge():
    x = np.random.default_rng(0).uniform(0, 60, (600, 1))
    tuned = SVCCV().fit(x, np.floor(x[:, 0]) % 2)
    assert tuned.best_params_["gamma"] > 16 * 4 / x.var()
    assert tuned.best_score_ > 0.9


def test_a_given_grid_says_when_its_best_is_on_an_edge():
    with pytest.warns(UserWarning, match="best C, 0.3, is at the edge"):
        SVCCV(Cs=[0.003, 0.03, 0.3], gammas=[0.2]).fit(*classes())


def test_poor_settings_are_dropped_on_a_sample(monkeypatch):
    X, y = load_digits(return_X_y=True)
    whole = SVCCV().fit(scale(X), y)
    monkeypatch.setattr(search, "FIRST_ROWS", 400)
    staged = SVCCV().fit(scale(X), y)
    sizes = staged.cv_results_["n_rows"]
    assert (sizes == len(y)).sum() == search.FINALISTS < (sizes < len(y)).sum()
    assert sizes[staged.best_index_] == len(y)
    assert staged.best_score_ > whole.best_score_ - 0.005


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_classes_that_a_fold_lacks():
    X, y = classes(100)
    y[:2] = 2, 3
    assert SVCCV(Cs=[1], gammas=[0.1]).fit(X, y).best_score_ > 0.6


def test_results_do_not_depend_on_the_threads():
    one, many = (SVCCV(n_jobs=n).fit(*classes(k=3)).cv_results_["mean_test_score"] for n in (1, 2))
    assert np.array_equal(one, many)


def test_a_time_limit_ends_the_search_and_says_so():
    with pytest.warns(UserWarning, match="stopped short|terminated early") as caught:
        SVCCV(max_time=1e-6).fit(*classes())
    assert any("stopped short" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("options", [{"Cs": []}, {"Cs": 5}, {"gammas": [0]}, {"kernel": "what"}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SVCCV(**options).fit(*classes())


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        SVCCV(Cs=[1, 10], gammas=[0.1], cv=2, tol=1e-9),
        SVRCV(Cs=[1, 10], gammas=[0.1], cv=2, tol=1e-9),
    ]
)
def test_scikit_learn_s_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*(stopped short|terminated early)")  # tol is 1e-9 of 1e6
@pytest.mark.parametrize("size", [1e-6, 1e-3, 1, 1e3, 1e6])
@pytest.mark.parametrize(("C", "gamma"), [(1e6, 1e-6), (1e3, 1e-3), (1, 0.1)])
def test_regression_scores_are_cross_val_score_s_at_any_size_of_target(size, C, gamma):
    X, y = make_regression(2000, 10, noise=40, random_state=0)
    y, options = size * y / y.std(), {"epsilon": size / 10}
    tuned = SVRCV(Cs=[C * size], gammas=[gamma], cv=3, **options).fit(X, y)
    expected = cross_val_score(SVR(C=C * size, gamma=gamma, **options), X, y, cv=3).mean()
    assert 0.85 < tuned.best_score_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("C", [1, 1e3, 1e7])
@pytest.mark.parametrize("gamma", [1e-10, 1e-8, 1e-4])
def test_classification_scores_are_cross_val_score_s_where_the_kernel_is_flat(C, gamma):
    X = np.random.default_rng(0).normal(size=(2000, 10))
    y = (scores := X[:, 0] + X[:, 1]) > np.sort(scores)[999]
    tuned = SVCCV(Cs=[C], gammas=[gamma], cv=4).fit(X, y)
    expected = cross_val_score(SVC(C=C, gamma=gamma), X, y, cv=4).mean()
    assert 0.9 < tuned.best_score_ == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "lost", [{"cv": GroupKFold(3)}, {"scoring": get_scorer("f1")}], ids=["cv", "scoring"]
)
def test_a_loaded_search_will_not_refit_without_what_could_not_be_saved(lost, tmp_path):
    (X, y), groups = classes(), np.arange(300) // 7
    tuned = SVCCV(Cs=range(1, 3), gammas=[0.1], **lost).fit(X, y, groups=groups)
    tuned.save(tmp_path / "m")
    load(tmp_path / "m").save(tmp_path / "m")
    loaded = clone(load(tmp_path / "m"))
    with pytest.raises(ValueError, match=f"'{next(iter(lost))}' parameter .* was an object"):
        loaded.fit(X, y, groups=groups)
    assert loaded.set_params(**lost).fit(X, y, groups=groups).best_score_ == tuned.best_score_
