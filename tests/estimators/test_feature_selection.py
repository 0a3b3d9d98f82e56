import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import feature_selection as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin.estimators.refitting import Refitter

LINEAR = {"kernel": "linear", "tol": 1e-8}


def problem(n_classes, n=24, d=40):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(n, d)) * rng.uniform(0.5, 2, d), np.arange(n) % max(n_classes, 2)
    X[:, :3] += y[:, None]
    X[:, [7, 9]] = 0  # whose weights tie
    return X, y if n_classes else X[:, :3].sum(axis=1)


@pytest.mark.parametrize(
    ("model", "n_classes", "options"),
    [
        (wm.SVC(**LINEAR), 2, {"n_features_to_select": 2}),
        (wm.SVC(**LINEAR), 3, {"step": 3}),
        (wm.NuSVC(**LINEAR), 2, {"step": 0.2, "n_features_to_select": 0.3}),
        (wm.NuSVR(**LINEAR), 0, {"step": 4, "n_features_to_select": 3}),
        (wm.LinearSVC(tol=1e-12), 3, {"step": 2, "n_features_to_select": 3}),
        (wm.LinearSVR(tol=1e-12, fit_intercept=False), 0, {"step": 5}),
        (
            make_pipeline(StandardScaler(), wm.SVC(**LINEAR)),
            2,
            {"importance_getter": "named_steps.svc.coef_", "step": 2},
        ),
    ],
)
def test_the_ranking_is_that_of_fits_alone(model, n_classes, options, spy):
    (X, y), alone = problem(n_classes), spy(Refitter, "fit_alone")
    found, expected = (module.RFE(model, **options).fit(X, y) for module in (wm, theirs))
    assert found.ranking_.tolist() == expected.ranking_.tolist()
    assert found.n_features_ == expected.n_features_
    np.testing.assert_array_equal(found.predict(X), expected.predict(X))
    assert len(alone) < 8


@pytest.mark.parametrize("convert", [sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    "model", [wm.SVC(**LINEAR), wm.LinearSVC(penalty="l1", tol=1e-9), LogisticRegression()]
)
def test_other_data_and_estimators(convert, model):
    X, y = problem(2)
    found, expected = (m.RFE(model, step=7).fit(convert(X), y) for m in (wm, theirs))
    assert found.ranking_.tolist() == expected.ranking_.tolist()


@pytest.mark.parametrize(
    ("model", "n_classes", "scoring"),
    [
        (wm.SVC(**LINEAR), 3, None),
        (wm.LinearSVC(tol=1e-12), 2, "f1"),
        (wm.SVR(**LINEAR), 0, None),
        (wm.LinearSVC(multi_class="crammer_singer"), 2, None),
    ],
)
def test_cross_validation_chooses_as_scikit_learn_does(model, n_classes, scoring):
    X, y = problem(n_classes)
    options = {"step": 6, "cv": GroupKFold(3), "scoring": scoring, "min_features_to_select": 2}
    found, expected = (
        module.RFECV(model, **options).fit(X, y, groups=np.arange(24) // 6)
        for module in (wm, theirs)
    )
    assert found.ranking_.tolist() == expected.ranking_.tolist()
    for name, values in expected.cv_results_.items():
        np.testing.assert_allclose(found.cv_results_[name], values, atol=1e-5, err_msg=name)


def test_fits_that_stop_short_are_reported():
    with pytest.warns(ConvergenceWarning) as caught:
        wm.RFE(wm.SVC(kernel="linear", max_iter=1), step=10).fit(*problem(2))
    assert "2 of 3 fits" in str(caught[0].message)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    selector = wm.RFE(wm.LinearSVC())
    failed = [
        {r["check_name"] for r in check_estimator(own, on_fail=None) if r["status"] == "failed"}
        for own in (selector, theirs.RFE(wm.LinearSVC()))
    ]
    assert failed[0] <= failed[1]
