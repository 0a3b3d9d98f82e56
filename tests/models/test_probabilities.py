"""Probabilities are frequencies, and class weights act on the prediction."""

import numpy as np
import polars as pl
import pytest
from sklearn import svm
from sklearn.model_selection import cross_val_score

import widemargin as wm


def rare(n, seed, n_classes=2):
    """One row in twenty is of class 1."""
    rng = np.random.default_rng(seed)
    y = rng.choice(n_classes, n, p=[0.95, 0.05] if n_classes == 2 else [0.5, 0.05, 0.45])
    return rng.normal(size=(n, 3)) + np.eye(3)[y], y


def as_table(X, y):
    return pl.DataFrame(X).with_columns(y=y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_weights_keep_their_recall_and_probabilities_their_truth(n_classes):
    (X, y), (unseen, truth) = rare(1500, 0, n_classes), rare(5000, 1, n_classes)
    model = wm.SVC(class_weight="balanced", probability=True, random_state=0).fit(X, y)
    shares, found = model.predict_proba(unseen), model.predict(unseen)
    theirs = svm.SVC(class_weight="balanced").fit(X, y).predict(unseen)
    assert (found[truth == 1] == 1).mean() > (theirs[truth == 1] == 1).mean() - 0.1 > 0.4
    assert shares[:, 1].mean() == pytest.approx(0.05, abs=0.015)
    assert np.array_equal(found, (shares * model.class_weight_).argmax(axis=1))


@pytest.mark.parametrize("options", ["d.parquet", "d.parquet --kernel linear", ". --kernel linear"])
def test_the_same_for_a_table(run, options):
    as_table(*rare(3000, 0)).write_parquet("d.parquet")
    run(f"fit {options} --probability --class-weight balanced -o m")
    model, (unseen, truth) = wm.load("m"), rare(3000, 1)
    table = as_table(unseen.clip(-3, 3), truth)
    assert (model.predict(table)[truth == 1] == 1).mean() > 0.6
    assert model.predict_proba(table)[:, 1].mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_class_too_small_to_hold_out_keeps_its_boundary(kernel, class_weight):
    X = np.random.default_rng(0).normal(size=(103, 2))
    X[100:] += 2.5
    table, options = as_table(X, np.arange(103) >= 100), {"kernel": kernel, "C": 10}
    plain, calibrated = (
        wm.fit_table(table, probability=is_on, class_weight=class_weight, **options)
        for is_on in (False, True)
    )
    assert plain.predict(table).any()
    assert np.array_equal(calibrated.predict(table), plain.predict(table))


def test_a_search_scores_the_predictor_that_it_returns():
    X, y = rare(600, 0)
    X[y == 1] += 2
    options = {"probability": True, "random_state": 0}
    tuned = wm.SVCCV(Cs=[0.01], gammas=[0.1], **options).fit(X, y)
    assert tuned.best_score_ == cross_val_score(wm.SVC(C=0.01, gamma=0.1, **options), X, y).mean()
    assert tuned.best_score_ > cross_val_score(wm.SVC(C=0.01, gamma=0.1), X, y).mean() + 0.02
