import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from saved_models import CODES, MIXED, MODELS, THREE, TWO, X
from scipy import sparse

import widemargin as wm
from widemargin.export import encoding, predictor
from widemargin.files.cells import parse_clocks, parse_dates
from widemargin.kernels.functions import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def exported(model, path):
    model.save(path := path / "model.onnx", format="onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def inputs_for(model, data):
    if not isinstance(model, wm.TableModel):
        return {"X": data.toarray() if sparse.issparse(data) else np.asarray(data, float)}
    given = {}
    for column in model.schema.numbers:
        cells = pl.Series(data[column.name])
        cells = parse_clocks(cells) if column.is_clock else cells
        cells = parse_dates(cells, day_first=False) if column.is_date else cells
        given[column.name] = cells.cast(float).to_numpy()
    for column in model.schema.texts:
        given[column.name] = np.array([cell or "" for cell in data[column.name]], object)
    return given | {own.name: np.array(data[own.name], float) for own in model.schema.vectors}


def assert_same(model, data, path, given=None):
    session = exported(model, path)
    names = [output.name.rstrip("_") for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, given or inputs_for(model, data)), strict=True))
    assert names[0] == "prediction"
    expected = model.predict(data)
    if "score" in found:
        assert found["prediction"].tolist() == expected.tolist()
        np.testing.assert_allclose(found["score"], model.decision_function(data), atol=1e-9)
    else:
        np.testing.assert_allclose(found["prediction"], expected, atol=1e-9)
    if "probability" in found:
        np.testing.assert_allclose(found["probability"], model.predict_proba(data), atol=1e-9)
    return found


@pytest.mark.parametrize("name", [name for name in MODELS if "precomputed" not in name])
def test_every_kind_of_model(name, tmp_path):
    make, data = MODELS[name]
    if isinstance(model := make(), wm.TableModel) and model.schema.free_texts:
        with pytest.raises(ValueError, match="free text, as in column 'note'"):
            model.save(tmp_path / "model", format="onnx")
        assert not list(tmp_path.iterdir())
    else:
        assert_same(model, data, tmp_path)


@pytest.mark.parametrize("kernel", KINDS)
def test_every_kernel(kernel, tmp_path):
    model = wm.SVC(kernel=kernel, coef0=0.5, decision_function_shape="ovo").fit(X, THREE)
    assert_same(model, np.vstack([X, X + 0.1, 0 * X]), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        wm.LinearSVC(probability=True, class_weight={"a": 4}),
        wm.LocalSVC(cell_size=50, kernel="linear"),
        wm.LocalSVC(cell_size=50, break_ties=True),
        wm.SVCCV(Cs=[3], gammas=[0.5], kernel="laplace", learn_scales=True),
    ],
)
@pytest.mark.parametrize("labels", [THREE, np.where(TWO, "a", "b")])
def test_rows_are_answered_in_blocks(labels, model, tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "MOST_ROWS", 7)
    assert_same(model.fit(X, labels), X * 1.1, tmp_path)


@pytest.mark.parametrize("kernel", ["rbf", "laplace"])
def test_rows_far_out_keep_their_digits(kernel, tmp_path):
    rows = X + 1e5 * (np.arange(60) % 3 == 0)[:, None]
    assert_same(wm.SVC(kernel=kernel, gamma=1).fit(rows, TWO), rows + 0.01, tmp_path)


def test_no_rows_give_no_answers(tmp_path):
    found = exported(wm.SVC().fit(X, THREE), tmp_path).run(None, {"X": X[:0]})
    assert [len(own) for own in found] == [0, 0]


def test_dates_times_vectors_and_a_threshold(tmp_path):
    data = {name: list(cells) for name, cells in MIXED.items() if name != "note"}
    data |= {"when": [None, *data["when"][1:]], "score": X[:, 1], "t0": X[:, 2] ** 2}
    model = wm.fit_table(data, "two", metric="f1")
    assert model.threshold is not None
    assert_same(model, data, tmp_path)


@pytest.mark.parametrize("task", ["regress", "anomaly"])
def test_markers_outliers_and_unseen_categories(task, tmp_path):
    data = CODES | {"x": np.append(1e6, CODES["x"][1:])}
    model = wm.fit_table(data, "value" if task == "regress" else None, task=task, missing=[-9])
    new = data | {"code": ["NA", "na", "n/a", "None", "zzz", ""] * 10, "x": data["x"][::-1] * 1.0}
    assert_same(model, new, tmp_path)


def test_categories_match_in_all_their_spellings(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "SIGNS_AT_ONCE", 20)
    known = ["New York", "Café", "m²", "12", "a+b (c)", "한국", "Straße", "x|y", None, "ÉCOLE"]
    model = wm.fit_table({"c": known * 20, "y": np.arange(200) % 10 * 1.5}, "y", task="regress")
    odd = [" new  york.", "NEW\u00a0YORK", "Cafe\u0301", "M2", "12.0", "１２", "école", "N/A", "?"]
    cells = [*known, *odd, "new", "york", "12.5", "aab (c)", "x", " ", "\u1112\u1161\u11ab국"]
    found = assert_same(model, {"c": cells}, tmp_path)
    assert len(np.unique(found["prediction"].round(6))) >= 8


def test_a_category_matches_its_own_spelling(tmp_path, capfd):
    known = ["İstanbul", "Iğdır", "Acme™", "Foo…", "½ pint", "oﬃce", "20℃", "don´t", "ｶﾞｽ", "ΟΔΟΣ"]
    known += [f"Some long product name number {n}" for n in range(140)]
    data = {"c": known * 4, "y": np.arange(600) % 150 * 1.5}
    model = wm.fit_table(data, "y", task="regress", kernel="linear", categorical=["c"])
    assert len(model.encoder.categories[0]) == 150
    assert_same(model, {"c": known}, tmp_path)
    assert "DFA" not in capfd.readouterr().err


def test_a_model_of_a_libsvm_file_has_one_input(tmp_path):
    def write(rows):
        lines = (" ".join(f"{k + 1}:{v}" for k, v in enumerate(row) if v) for row in rows)
        (path := tmp_path / "data").write_text(
            "".join(f"{y} {line}\n" for y, line in zip(TWO, lines, strict=True))
        )
        return path

    rows = np.column_stack([X[:, 0], np.zeros(60), X[:, 1:]])
    model = wm.fit_table(write(rows), scale=False)
    assert_same(model, write(rows + 0.2), tmp_path, {"X": rows + 0.2})


def test_a_precomputed_kernel_is_refused(tmp_path):
    with pytest.raises(ValueError, match="built-in kernel"):
        MODELS["svc-precomputed"][0]().save(tmp_path / "model", format="onnx")
