"""Groups, time, test files and metrics: in memory and streamed."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics

import widemargin as wm
from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.training.validation import make_folds
from widemargin.tuning.metrics import METRICS, Answers, Scoring


def by_subject(n_subjects=40, n_each=8):
    """The columns tell who the subject is, and nothing else about the label."""
    rng, subjects = np.random.default_rng(0), np.arange(n_subjects).repeat(n_each)
    X = rng.normal(size=(n_subjects, 60))[subjects] + rng.normal(0, 0.2, (len(subjects), 60))
    return pd.DataFrame(X).add_prefix("x").assign(subject=subjects, y=subjects % 2)


def drifting(n=1500):
    """The rule turns round for the last fifth of the days."""
    rng = np.random.default_rng(0)
    days, x = rng.permutation(n), rng.normal(size=n)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"when": when, "x": x, "y": (x > 0) ^ (days >= 0.8 * n)})


def rare(n=1500, seed=0):
    X = (rng := np.random.default_rng(seed)).normal(size=(n, 3))
    labels = np.where(X[:, 0] + 1.5 * rng.normal(size=n) > 2.6, "late", "on time")
    return pd.DataFrame(X).add_prefix("x").assign(y=labels)


@pytest.mark.parametrize("tune", [False, True])
def test_a_group_column_is_no_feature_and_is_never_parted(tune):
    model = wm.fit_table(by_subject(), group="Subject", tune=tune)
    assert "subject" not in model.schema.names
    assert model.summary.evaluation.score < 0.7
    assert "in groups by 'subject'" in str(model)
    assert not model.summary.evaluation.cautions


@pytest.mark.parametrize("drop", [[], ["subject"]])
def test_a_likely_group_is_named_beside_the_score(drop):
    said = str(model := wm.fit_table(by_subject(), drop=drop)).split("\n")
    assert model.summary.evaluation.score > 0.95
    assert said[-2].startswith("Accuracy")
    assert said[-1].endswith("give --group subject.")


@pytest.mark.filterwarnings("ignore:Far outside")
def test_few_groups_are_each_left_out():
    frame = by_subject(9, 10).assign(y=lambda frame: frame["x0"] + frame["x1"].diff().fillna(0) > 0)
    right = [
        wm.fit_table(frame[frame["subject"] != k], drop="subject").predict(own) == own["y"]
        for k, own in frame.groupby("subject")
    ]
    assert wm.fit_table(frame, group="subject").summary.evaluation.score == np.mean(right)


def test_the_calibration_goes_by_groups():
    honest, leaky = (
        wm.fit_table(by_subject(60), probability=True, **own).predictor.calibration.slopes[0]
        for own in ({"group": "subject"}, {"drop": "subject"})
    )
    assert honest < leaky / 3


def test_time_holds_out_the_latest_rows():
    model = wm.fit_table(drifting(), time="when")
    assert model.summary.evaluation.score < 0.1
    assert "300 held-out rows, the latest by 'when'" in str(model)
    assert "give --time when" in str(wm.fit_table(drifting()))


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_search_by_time_never_trains_on_later_rows_or_a_held_out_group(has_groups):
    times, groups = (
        (rng := np.random.default_rng(0)).integers(0, 30, 500) * 1.0,
        rng.integers(0, 40, 500),
    )
    dataset = Dataset(
        Rows(times[:, None]), times, np.ones(500), None, groups if has_groups else None, times
    )
    folds = make_folds(dataset, 0)
    assert len(folds) == 3
    for train, test, _ in folds:
        assert times[train].max() < times[test].min()
        assert bool(set(groups[train]) & set(groups[test])) != has_groups


@pytest.mark.parametrize(
    ("frame", "words"),
    [(by_subject(150), "--group subject"), (drifting(), "--time when")],
    ids=["group", "time"],
)
def test_a_streamed_fit_is_split_alike(run, frame, words, tmp_path):
    (tmp_path / "parts").mkdir()
    for start in range(0, len(frame), 500):
        frame[start : start + 500].to_parquet(f"parts/{start}.parquet")
    said = json.loads(run(f"fit parts --cell-size 600 --tune --metric f1 {words} --json"))
    assert said["evaluation"]["method"].endswith(repr(words.split()[1]))
    assert said["score"] < 0.75
    assert "Accuracy" in run(f"fit parts --kernel linear --probability {words} --report r.html")


@pytest.mark.parametrize(
    ("metric", "measure"),
    [
        ("accuracy", lambda y, m, X: metrics.accuracy_score(y, m.predict(X))),
        ("Balanced accuracy", lambda y, m, X: metrics.balanced_accuracy_score(y, m.predict(X))),
        ("F1", lambda y, m, X: metrics.f1_score(y, m.predict(X), pos_label="late")),
        ("roc-auc", lambda y, m, X: metrics.roc_auc_score(y, m.decision_function(X))),
        (
            "average_precision",
            lambda y, m, X: metrics.average_precision_score(y == "late", -m.decision_function(X)),
        ),
        ("log_loss", lambda y, m, X: metrics.log_loss(y, m.predict_proba(X))),
    ],
)
def test_each_metric_is_scikit_learn_s_on_the_test_rows(metric, measure, tmp_path):
    test = rare(600, 1)
    wm.fit_table(rare(), metric=metric, test=test).save(tmp_path / "m")
    evaluation = (model := wm.load(tmp_path / "m")).summary.evaluation
    assert evaluation.score == pytest.approx(measure(test["y"], model, test))
    assert (model.summary.n_rows, evaluation.method) == (1500, "on 600 test rows")
    assert (model.threshold is None) == (metric == "log_loss")
    assert_array_equal(wm.to_sklearn(model).predict(test), model.predict(test))


@pytest.mark.parametrize("metric", ["f1", "roc_auc", "average_precision", "log_loss"])
def test_metrics_take_several_classes(metric):
    frame = rare(300).assign(y=lambda frame: np.digitize(frame["x0"], [-0.5, 0.5]))
    evaluation = wm.fit_table(frame, metric=metric, tune=True).summary.evaluation
    assert evaluation.score < 0.4 if metric == "log_loss" else evaluation.score > 0.9
    assert evaluation.importances[0][0] == "x0"


def test_the_mean_absolute_error_is_in_the_target_s_units():
    train, test = (rare(300, seed).assign(y=lambda f: 100 * f["x0"]) for seed in (0, 1))
    model = wm.fit_table(train, metric="mae", test=test, tune=True)
    expected = metrics.mean_absolute_error(test["y"], model.predict(test))
    assert model.summary.evaluation.score == pytest.approx(expected)


def test_the_test_rows_leave_the_model_as_it_is():
    test = rare(300, 1)
    one, other = (
        wm.fit_table(rare(400), tune=True, test=own) for own in (test, test[:99].assign(y="late"))
    )
    assert_array_equal(one.decision_function(test), other.decision_function(test))
    assert one.threshold == other.threshold


@pytest.mark.parametrize("options", [{}, {"tune": True}, {"kernel": "linear"}], ids=str)
def test_a_rare_class_is_still_predicted(options):
    model, test = wm.fit_table(rare(), **options), rare(3000, 1)
    assert "The metric is F1" in str(model)
    assert metrics.recall_score(test["y"], model.predict(test), pos_label="late") > 0.25


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1"])
def test_no_threshold_does_better(name, positive):
    scores = (rng := np.random.default_rng(0)).normal(size=60).round(1)
    truths, metric = (scores + rng.normal(size=60) > 0.5) * 1, METRICS[name]
    found = Scoring(metric, positive, True).threshold(Answers(truths, truths, scores))
    first, *others = (
        metric.measure(Answers(truths, (scores > cut) * 1), positive)
        for cut in (found, *np.unique(scores)[:-1])
    )
    assert first == pytest.approx(max(others))


def test_the_uncertainty_is_about_the_binomial_one():
    evaluation = wm.fit_table(
        rare(), class_weight="balanced", test=rare(2000, 1)
    ).summary.evaluation
    expected = 1.96 * np.sqrt(evaluation.score * (1 - evaluation.score) / 2000)
    assert evaluation.uncertainty == pytest.approx(expected, rel=0.4)


def test_importance_is_taken_on_rows_that_the_model_did_not_see():
    noise = rare(600).assign(y=np.random.default_rng(5).integers(0, 2, 600))
    model = wm.fit_table(noise, C=1000, gamma=30)
    assert model.score(noise) > 0.99
    assert model.summary.evaluation.importances[0][1] < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "gini"}, "metric must be one of"),
        ({"metric": "mae"}, "taken for classes"),
        ({"group": "y", "target": "y"}, "is the target"),
        ({"time": "word"}, "neither dates nor numbers"),
        ({"time": "same"}, "Too few rows differ in 'same'"),
        ({"group": "same"}, "Too few rows differ in 'same'"),
        ({"group": "gaps"}, "Row 1, column 'gaps': the group is missing"),
        ({"test": {"x0": [1]}}, "In the test data: There is no column"),
        ({"test": rare(9).drop(columns="y"), "drop": ["word", "gaps"]}, "none of the target's"),
        ({"task": "anomaly", "tune": True}, "tune does not apply"),
        ({"nu": 0.1}, "needs --task anomaly"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_choices_are_explained(options, message):
    frame = rare(60).assign(word=["a", "b"] * 30, same=1, gaps=[1, None, 2] * 20)
    with pytest.raises(ValueError, match=message):
        wm.fit_table(frame, **{"target": "y"} | options)


@pytest.mark.parametrize("source", ["normal.csv", "parts"])
def test_anomalies_get_a_flag_and_a_score(run, tmp_path, monkeypatch, source):
    monkeypatch.setattr("widemargin.tables.options.EXACT_ROWS", 1000)
    normal = rare().drop(columns="y") * [1, 1000, 0.001]
    normal.to_csv("normal.csv", index=False)
    (tmp_path / "parts").mkdir()
    normal.to_parquet("parts/0.parquet")
    pd.DataFrame({"x0": [0, 0], "x1": [0, 0], "x2": [0, 0.006]}).to_csv("new.csv", index=False)
    assert "Share flagged" in run(f"fit {source} --task anomaly --nu 0.1 -o m --report r.html")
    run("predict m new.csv -o out.csv")
    out, model = pd.read_csv("out.csv"), wm.load("m")
    assert out["anomaly"].tolist() == (out["score"] > 0).tolist() == [False, True]
    assert np.mean(model.predict(normal) < 0) == pytest.approx(0.1, abs=0.03)
    assert_array_equal(model.anomaly_score(normal) > 0, wm.to_sklearn(model).predict(normal) < 0)


def test_new_dates_and_new_texts_are_no_anomalies():
    frame = drifting().drop(columns="y").sort_values("when")
    assert np.mean(wm.fit_table(frame[:800], task="anomaly").predict(frame[800:]) < 0) < 0.1
    words = np.random.default_rng(0).integers(0, 3000, (300, 8)).tolist()
    texts = {"note": [" ".join(f"w{word}" for word in own) for own in words]}
    assert wm.fit_table(texts, task="anomaly").summary.evaluation.score < 0.15


def test_noise_in_a_few_groups_of_one_class_each_scores_at_chance():
    groups, scores = np.arange(160) // 8, []
    for seed in range(8):
        noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(160, 20)))
        model = wm.fit_table(noise.assign(g=groups, y=groups % 2), group="g")
        scores.append(model.summary.evaluation.score)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("cell_size", [None, 300])
def test_the_distance_is_from_the_tuned_threshold(cell_size):
    model = wm.fit_table(frame := rare(), metric="f1", cell_size=cell_size)
    assert_array_equal(model.signed_distance(frame) > 0, model.predict(frame) == "on time")


def test_held_out_rows_of_one_class_are_pointed_out():
    frame = rare(120).assign(t=np.arange(120), y=["p"] * 30 + ["n"] * 90)
    said = str(wm.fit_table(frame, "y", time="t", metric="roc_auc"))
    assert "ROC AUC undefined" in said
    assert "No scored row is of class 'p'" in said
