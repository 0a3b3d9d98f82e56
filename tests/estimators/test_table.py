"""`TableClassifier` and `TableRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score

import widemargin as wm

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"size": rng.normal(50, 9, 200), "ink": rng.choice(["r", "g"], 200), "target": rng.random(200)}
)
VALUES = X["size"] * np.where(X["ink"] == "r", 1, 1.2)
X.loc[[3, 9], "size"] = np.nan
LABELS = pd.Series(np.where(VALUES > 55, "large", "small"))


@pytest.mark.parametrize("options", [{}, {"tune": True}, {"metric": "f1"}], ids=str)
def test_the_classifier_is_fit_table_s_model(options):
    estimator = wm.TableClassifier(**options).fit(X, LABELS)
    model = wm.fit_table(X.assign(y=LABELS), **options)
    assert_array_equal(estimator.predict(X), model.predict(X))
    assert_allclose(estimator.model_.decision_function(X), model.decision_function(X))
    assert_array_equal(estimator.decision_function(X) > 0, estimator.predict(X) == "small")


def test_the_regressor_is_fit_table_s_model_even_of_few_values():
    y = VALUES.round(-1)
    expected = wm.fit_table(X.assign(y=y), task="regress").predict(X)
    assert_allclose(wm.TableRegressor().fit(X, y).predict(X), expected)


def test_scikit_learn_s_tools_take_them():
    assert cross_val_score(wm.TableClassifier(), X, LABELS, scoring="roc_auc").mean() > 0.95
    search = GridSearchCV(wm.TableRegressor(), {"C": [0.001, 10]}, cv=3).fit(X, VALUES)
    assert search.best_params_ == {"C": 10}
    falls = permutation_importance(search.best_estimator_, X, VALUES, random_state=0)
    assert falls.importances_mean.argsort().tolist() == [2, 1, 0]


def test_labels_stay_as_they_are_given(tmp_path):
    y = np.array(["NA", "na", "1"])[np.digitize(VALUES, [50, 60])]
    estimator = wm.TableClassifier(probability=True, class_weight={"NA": 2}).fit(X, y)
    assert estimator.classes_.tolist() == ["1", "NA", "na"]
    assert_allclose(estimator.predict_proba(X).sum(axis=1), 1)
    estimator.save(tmp_path / "m")
    for copy in (wm.load(tmp_path / "m"), pickle.loads(pickle.dumps(estimator))):
        assert_array_equal(copy.predict(X), estimator.predict(X))


def test_arrays_go_by_position_and_groups_are_no_feature():
    numbers = X[["size", "target"]].to_numpy()
    estimator = wm.TableRegressor(tune=True).fit(numbers, VALUES, groups=np.arange(200) // 20)
    assert estimator.model_.schema.names == ["x0", "x1"]
    with pytest.raises(ValueError, match="expecting 2 features"):
        estimator.predict(numbers[:, :1])


def test_markers_of_missing_values_apply_to_the_features_alone():
    estimator = wm.TableClassifier(missing=[0, 1]).fit(X, LABELS, groups=np.arange(200) % 9)
    assert estimator.score(X, LABELS) > 0.9
    with pytest.raises(ValueError, match="not in class_weight"):
        wm.TableClassifier(class_weight={"lrage": 5}).fit(X, LABELS)
