import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from widemargin import LocalSVC, LocalSVR
from widemargin.data.rows import Rows
from widemargin.training import local


def board(n, seed=0):
    """A chequered board of three classes, of which one is confined to a corner."""
    X = np.random.default_rng(seed).random((n, 2)) * 6
    y = np.where(X.max(axis=1) < 2, 2, X.astype(int).sum(axis=1) % 2)
    return X, np.array(["a", "b", "c"])[y], np.sin(2 * X[:, 0]) * np.cos(X[:, 1])


(X, Y, VALUES), (NEW, NEW_Y, NEW_VALUES) = board(3000), board(1000, 1)


def members(model, X):
    return dict(model._predictor().local_model.tree.cells(Rows(X), overlapping=True))


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([LocalSVC(cell_size=100, tol=1e-9), LocalSVR(cell_size=100, tol=1e-9)])
def test_scikit_learns_checks(estimator, check):
    if "n_iter" in str(check):  # which wants every pair of classes to meet in some cell
        estimator.set_params(cell_size=4000)
    check(estimator)


@pytest.mark.parametrize(("kind", "y"), [(LocalSVC, Y == "a"), (LocalSVR, VALUES)])
def test_each_cell_is_libsvm_s_model_of_its_rows(kind, y):
    weights, method = (
        1 + np.arange(3000) % 3,
        "predict" if kind is LocalSVR else "decision_function",
    )
    model = kind(cell_size=500, C=5, tol=1e-6).fit(X, y, weights)
    cells, homes, scores = members(model, X), model.apply(NEW), getattr(model, method)(NEW)
    assert len(cells) == model.n_cells_ > 6
    assert max(map(len, cells.values())) <= 500
    assert 1.2 < sum(map(len, cells.values())) / 3000 < 1.7
    for cell, index in cells.items():
        if len(set(y[index])) > 1:
            gamma = 1 / X[index].repeat(weights[index], axis=0).var(axis=0).sum()
            theirs = getattr(svm, kind.__name__[5:])(C=5, tol=1e-6, gamma=gamma)
            theirs.fit(X[index], y[index], weights[index])
            assert_allclose(
                scores[homes == cell], getattr(theirs, method)(NEW[homes == cell]), atol=2e-3
            )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_cells_that_lack_classes(kernel):
    model = LocalSVC(cell_size=100, C=100, kernel=kernel, probability=True, random_state=0).fit(
        X, Y
    )
    assert {1, 2}.issubset(len(set(Y[index])) for index in members(model, X).values())
    shares = model.predict_proba(NEW)
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(model.classes_[shares.argmax(axis=1)], model.predict(NEW))
    assert model.score(NEW, NEW_Y) > (0.94 if kernel == "rbf" else 0.7)
    assert log_loss(NEW_Y, shares) < (0.3 if kernel == "rbf" else 0.7)
    assert model.decision_function(NEW).shape == model.signed_distance(NEW).shape == (1000, 3)


def test_sparse_rows_threads_and_rows_without_weight_change_nothing():
    expected = LocalSVC(cell_size=500, tol=1e-7, n_jobs=1).fit(X, Y).decision_function(NEW)
    threaded = LocalSVC(cell_size=500, tol=1e-7, n_jobs=3).fit(X, Y)
    assert_array_equal(threaded.decision_function(NEW), expected)
    wide = [sparse.hstack([A, sparse.csr_array((len(A), 500))], "csr") for A in (X, NEW)]
    found = LocalSVC(cell_size=500, tol=1e-7).fit(wide[0], Y).decision_function(wide[1])
    assert_allclose(found, expected, atol=1e-4)
    padded = np.r_[X, NEW + 9], np.r_[Y, NEW_Y], np.arange(4000) < 3000
    assert_allclose(threaded.fit(*padded).decision_function(NEW), expected, atol=1e-4)


def test_balanced_weights_are_those_of_all_the_rows():
    balanced = LocalSVC(cell_size=500, class_weight="balanced").fit(X, Y)
    given = LocalSVC(cell_size=500, class_weight={k: 1000 / sum(k == Y) for k in "abc"}).fit(X, Y)
    assert_allclose(balanced.decision_function(NEW), given.decision_function(NEW), atol=1e-2)


def test_equal_rows_and_outliers_do_not_stop_the_tree():
    Z = np.r_[np.zeros((2000, 2)), X[:1000], [[1e9, 1e9]]]
    model = LocalSVR(cell_size=200).fit(Z, np.r_[np.zeros(2000), VALUES[:1001]])
    assert sorted(map(len, members(model, Z).values()))[-3] <= 200


def test_a_warm_start_and_a_time_limit():
    model = LocalSVC(cell_size=500, warm_start=True)
    assert model.fit(X, Y).n_iter_.sum() > 10 * model.fit(X, Y).n_iter_.sum()
    with pytest.warns(ConvergenceWarning, match="sample"):
        LocalSVC(cell_size=500, max_time=1e-9).fit(X, Y)


def test_what_a_local_model_lacks_is_refused(tmp_path):
    model = LocalSVC(cell_size=500).fit(X, Y == "a")
    assert not any(hasattr(model, name) for name in ("margin_", "coef_", "intercept_"))
    for export in (model.to_sklearn, lambda: model.save(tmp_path / "m", format="libsvm")):
        with pytest.raises(ValueError, match="each cell"):
            export()
    for options in ({"C": np.inf}, {"kernel": "precomputed"}, {"cell_size": 3}):
        with pytest.raises(ValueError, match="parameter of LocalSVC"):
            LocalSVC(**options).fit(X, Y)


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize(("kind", "y"), [(LocalSVC, Y), (LocalSVR, VALUES)])
def test_dask_gives_the_model_in_memory(kind, y, form, monkeypatch):
    monkeypatch.setattr(local, "TREE_ROWS", 900)
    store = sparse.csr_matrix if form == "sparse" else np.array
    chunks, weights = (
        da.from_array(X, ((700, 0, 1300, 1000), 2)).map_blocks(store),
        np.arange(3000) % 4,
    )
    expected, found = (kind(cell_size=400).fit(A, y, weights) for A in (store(X), chunks))
    assert expected.n_cells_ > 5
    assert_array_equal(found.support_, expected.support_)
    assert_array_equal(found.predict(NEW), expected.predict(NEW))
    assert_array_equal(found.predict(chunks).compute(), expected.predict(store(X)))


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(("kind", "y"), [(wm.SVCCV, Y), (wm.SVRCV, VALUES)])
def test_a_grid_is_scored_as_by_cells_fitted_one_at_a_time(kind, y):
    tuned = kind(cell_size=500, Cs=[1, 30], gammas=[2.0], cv=KFold(3)).fit(X, y)
    cells, homes = members(tuned.best_estimator_, X), tuned.best_estimator_.apply(X)
    answers, (train, test) = y.copy(), next(KFold(3).split(X))
    for cell, index in cells.items():
        kept, plain = np.intersect1d(index, train), getattr(svm, kind.__name__[:3])(C=30, gamma=2.0)
        is_pure = len(set(y[kept])) == 1
        answers[homes == cell] = (
            y[kept[0]] if is_pure else plain.fit(X[kept], y[kept]).predict(X[homes == cell])
        )
    expected = (
        np.mean((answers == y)[test])
        if kind is wm.SVCCV
        else 1 - np.mean((answers - y)[test] ** 2) / y[test].var()
    )
    assert tuned.cv_results_["split0_test_score"][1] == pytest.approx(expected, abs=3e-3)


def test_an_open_search_tries_a_sample_of_the_cells():
    tuned = wm.SVCCV(cell_size=100).fit(X, Y)
    assert isinstance(tuned.best_estimator_, LocalSVC)
    assert tuned.cv_results_["n_rows"].min() < tuned.cv_results_["n_rows"].max() == 2000
    assert tuned.score(NEW, NEW_Y) > 0.94


@pytest.mark.filterwarnings("ignore:The best")
def test_a_fold_may_hold_out_a_whole_cell():
    line = np.linspace(0, 10, 2000)[:, None]
    tuned = wm.SVRCV(cell_size=200).fit(line, line[:, 0] / 10)
    assert np.isfinite(tuned.cv_results_["mean_test_score"]).all()


def test_a_class_that_a_cell_lacks_is_rare_there_but_not_impossible():
    model = LocalSVC(cell_size=500, probability=True, random_state=0).fit(X, Y == "c")
    assert 1 / 501 <= model.predict_proba([[5.9, 5.9]])[0, 1] < 1 / 100
