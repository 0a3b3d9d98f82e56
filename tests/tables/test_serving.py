"""Records, contributions, and weights in the file's own units."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from saved_models import CODES, MIXED, MODELS, TABLE, THREE, TWO, VALUES, X
from scipy import sparse

import widemargin as wm
from widemargin.cli.main import main
from widemargin.tables import model as table_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TABLES = [name for name in MODELS if name.startswith("table")]


def records_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("name", TABLES)
def test_records_get_the_tables_answers(name):
    make, data = MODELS[name]
    model, records = make(), records_of(data)[:12]
    expected = model.predict(data)[:12].tolist()
    assert model.predict(records).tolist() == pytest.approx(expected)
    assert [model.predict(record).item() for record in records] == pytest.approx(expected)


def test_plain_records_need_no_table(spy):
    model, reads = wm.fit_table(CODES, "value", missing=[-9]), spy(table_model, "read_whole")
    numbers = [0.5, 1, True, None, np.nan, -9, "-9", "0.25", "NA", " ", np.float32(2), "$1"]
    for x, code in zip(numbers, itertools.cycle(["NA", " none ", None, "p", "new", 3, np.nan])):
        found = model.predict(record := {"x": x, "code": code, "extra": {"a": 1}})
        assert not reads
        assert found == pytest.approx(model.predict({"x": [x], "code": [code]}))
        reads.clear()
    assert pickle.loads(pickle.dumps(model)).predict(pd.Series(record)) == pytest.approx(found)


def test_records_are_checked_as_tables_are():
    model, record = wm.fit_table(TABLE, "value"), records_of(TABLE)[0]
    with pytest.warns(UserWarning, match="does not know, in 1 row: 'New'"):
        model.predict(record | {"kind": "New"})
    with pytest.warns(UserWarning, match="Far outside"):
        model.predict(record | {"x": 1e3})
    for data, message in [
        (record | {"x": "many"}, "column 'x': 'many' is not a finite number"),
        (record | {"x": np.inf}, "not a finite number"),
        ({"when": record["when"], "kind": "a"}, "There is no column 'x'"),
        ([], "one or more records"),
        ([[1, 2]], "one or more records"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(data)
    lacking = {name.upper(): value for name, value in record.items() if name != "x"}
    found = model.predict([lacking | {"X": None}, lacking])
    assert found[0] == found[1]


@pytest.mark.parametrize("name", [name for name in MODELS if "precomputed" not in name])
def test_contributions_add_up(name):
    make, data = MODELS[name]
    model = make()
    rows = {k: v[:4] for k, v in data.items()} if isinstance(data, dict) else data[:4]
    found = model.explain(rows)
    assert found.values.shape == (4, len(found.columns))
    np.testing.assert_allclose(found.values.sum(axis=1), found.scores - found.baselines, atol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_linear_models_contributions_are_weight_times_value(convert):
    model = wm.LinearSVC().fit(X, THREE)
    found, codes = model.explain(convert(X)), model.decision_function(X).argmax(axis=1)
    np.testing.assert_allclose(sparse.csr_array(found.values).toarray(), model.coef_[codes] * X)
    np.testing.assert_allclose(found.scores, model.decision_function(X).max(axis=1))
    np.testing.assert_allclose(model.explain(X, X[0]).values, model.coef_[codes] * (X - X[0]))


def test_a_baseline_with_names_must_have_them_in_order():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = wm.SVC().fit(frame, TWO)
    for row in frame[:1], frame.iloc[0], X[0]:
        assert not model.explain(frame[:1], row).values.any()
    for row in frame[list("cba")][:1], frame.iloc[0][::-1]:
        with pytest.raises(ValueError, match="in the same order"):
            model.explain(frame[:1], row)


def test_a_kernels_contributions_are_shapley_values():
    rows = np.hstack([X, X[::-1]])
    model = wm.SVR(kernel="poly", degree=2, coef0=1).fit(rows, VALUES * rows[:, 4])
    row, base, exact = rows[0], rows.mean(axis=0), np.zeros(6)
    for order in itertools.permutations(range(6)):
        path = model.predict(np.where(np.argsort(order) < np.arange(7)[:, None], row, base))
        exact[list(order)] += np.diff(path) / 720
    np.testing.assert_allclose(model.explain([row], base).values[0], exact, atol=1e-12)


def test_a_tables_contributions_are_by_column_and_in_the_targets_units():
    data = {"a": X[:, 0] * 50 + 7, "b": THREE, "y": 1000 * X[:, 0] + 300 * (THREE == "a") + 5}
    model = wm.fit_table(data, "y", kernel="linear", epsilon=0, C=100)
    found = model.explain(data)
    assert found.columns == ["a", "b"]
    np.testing.assert_allclose(found.scores, model.predict(data))
    np.testing.assert_allclose(found.baselines, data["y"].mean(), atol=1)
    np.testing.assert_allclose(found.values[:, 0], 1000 * (X[:, 0] - X[:, 0].mean()), atol=1)


def test_the_baseline_is_a_typical_row_or_the_one_given():
    gains = np.where(np.arange(600) % 10, 0, np.arange(600) * 20.0)
    data = {
        "gain": gains,
        "x": np.sin(np.arange(600)),
        "y": np.sin(np.arange(600)) + (gains > 3000),
    }
    model, record = wm.fit_table(data, "y", tune=True), {"gain": 0, "x": 0.9}
    assert model.explain(record).values[0, 0] == pytest.approx(0, abs=1e-9)
    assert model.explain(record, record | {"gain": pd.NA}).values[0, 1] == 0


def test_the_commands_show_weights_scales_and_contributions(tmp_path, said):
    data = pd.DataFrame({"a": X[:, 0] * 50 + 7, "b": THREE, "y": VALUES * 100})
    data.to_csv(source := tmp_path / "data.csv", index=False)
    (model := wm.fit_table(data, "y", kernel="linear")).save(path := str(tmp_path / "model"))
    main(["inspect", path, "--json"])
    (plane,) = json.loads(said())["planes"]
    weights = plane["weights"]
    by_hand = plane["intercept"] + weights["a"] * data.a + ("b = " + data.b).map(weights)
    np.testing.assert_allclose(by_hand, model.predict(data))
    main(["inspect", path])
    assert f"{weights['a']:.6g}" in said()

    main(["predict", path, str(source), "--explain", "-o", out := str(tmp_path / "out.csv")])
    found = pd.read_csv(out)
    np.testing.assert_allclose(
        found.baseline + found.contribution_a + found.contribution_b, found.prediction
    )

    wm.fit_table({"noise": X[:, 2], **MIXED}, "two", tune=True, drop=["note", "vector"]).save(path)
    said()
    main(["inspect", path])
    assert "Learned scales" in said()


@pytest.mark.parametrize("labels", [TWO, THREE])
def test_linear_probabilities(labels, tmp_path):
    assert not hasattr(wm.LinearSVC(), "predict_proba")
    model = wm.LinearSVC(probability=True, random_state=0).fit(X, labels)
    shares = model.predict_proba(X)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (model.classes_[shares.argmax(axis=1)] == model.predict(X)).all()
    assert shares[labels[:, None] == model.classes_].mean() > 0.75
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(wm.load(tmp_path / "model").predict_proba(X), shares)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(X), shares, atol=0.01)
