import datetime
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from widemargin import SVC, SVR, NotSeparableError, fit_table, write_report
from widemargin.files.cells import parse_dates

rng = np.random.default_rng(0)
N = 120
FRAME = pd.DataFrame(
    {
        "고객번호": rng.permutation(N) * 7 + 1000,
        "소득": np.round(rng.normal(40_000, 9000, N), 2),
        "비율": np.round(rng.random(N), 3),
        "지역": rng.choice(["서울특별시", "부산광역시", "제주 서귀포"], N),
    }
)
FRAME["결과"] = np.where((FRAME["비율"] > 0.5) ^ (FRAME["지역"] == "부산광역시"), "승인", "거절")
FRAME.loc[[3, 50], "소득"], FRAME.loc[7, "지역"] = np.nan, None
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def workbook(rows, sheets=("data",)):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as book:
        for sheet in map(book.add_worksheet, sheets):
            for place, row in enumerate(rows):
                sheet.write_row(place, 1, [None if pd.isna(cell) else cell for cell in row])
    return stream.getvalue()


def parquet(frame):
    pl.DataFrame(
        {k: [None if pd.isna(c) else c for c in v] for k, v in frame.items()}
    ).write_parquet(stream := io.BytesIO())
    return stream.getvalue()


SHEET = [["2024년 대출 심사"], [], list(FRAME), *FRAME.to_numpy().tolist()]
SPELLINGS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and blank rows": f"대출 심사\n\n{HEADER}\n,,,,\n" + BODY.replace("\n", "\n\n"),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "#N/A": FRAME.to_csv(index=False, na_rep="#N/A"),
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "padded": CLEAN.replace(",", " ,  "),
    "currency": FRAME.assign(소득=FRAME["소득"].map("₩{:,.2f}".format, "ignore")).to_csv(
        index=False
    ),
    "row labels": FRAME.to_csv(),
    "Excel's Unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "CP949": CLEAN.encode("cp949"),
    "Parquet": parquet(FRAME),
    "xlsx": workbook(SHEET),
}


@pytest.fixture(scope="module")
def model():
    return fit_table(FRAME, C=10)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_frame_s_model(model, file, spelling):
    path, expected = file(SPELLINGS[spelling]), model.signed_distance(FRAME)
    again = fit_table(path, C=10)
    assert [line for line in str(again).split("\n") if "cp949" not in line] == str(model).split(
        "\n"
    )
    assert np.array_equal(again.signed_distance(FRAME), expected)
    assert np.array_equal(model.signed_distance(path), expected)


@pytest.mark.filterwarnings("ignore::widemargin.ScaleWarning")
def test_the_model_is_an_svc_on_the_encoding_one_would_write_by_hand(model):
    numbers = FRAME[["소득", "비율"]]
    numbers = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    X = np.hstack([numbers, pd.get_dummies(FRAME["지역"].fillna(""))])
    assert model.transform(FRAME) == pytest.approx(X)
    plain = SVC(C=10).fit(X, FRAME["결과"])
    assert model.signed_distance(FRAME) == pytest.approx(plain.signed_distance(X), abs=1e-4)
    assert "Left out column '고객번호': it looks like an ID" in str(model)
    assert model.summary.evaluation.score > 0.9


def test_a_regression_target_is_standardised():
    x = rng.normal(size=80)
    y = 5e6 + 1e4 * np.sin(x)
    found = fit_table({"x": x, "y": y}).predict({"x": x})
    z = ((x - x.mean()) / x.std())[:, None]
    expected = SVR().fit(z, (y - y.mean()) / y.std()).predict(z) * y.std() + y.mean()
    assert found == pytest.approx(expected, abs=20)


@pytest.mark.parametrize("n_rows", [150, 1200])
def test_the_score_is_honest_on_noise(n_rows):
    noise = {f"x{n}": rng.normal(size=n_rows) for n in range(30)}
    fitted = fit_table(noise | {"y": rng.integers(0, 2, n_rows)}, C=100, tune=True)
    assert fitted.summary.evaluation.score < 0.62


def test_columns_match_by_name_and_one_row_is_enough(model):
    moved = FRAME[["지역", "비율", "소득"]].assign(extra=1)
    assert np.array_equal(model.predict(moved), model.predict(FRAME))
    assert model.signed_distance(moved[9:10]) == pytest.approx(model.signed_distance(FRAME)[9])
    with pytest.raises(ValueError, match="no column '소득'"):
        model.predict(moved.drop(columns="소득"))


def test_oddities_in_new_data_are_reported(model):
    with pytest.warns(
        UserWarning, match="'지역' has categories .* does not know, in 120 rows: '대구'"
    ):
        model.predict(FRAME.assign(지역="대구"))
    with pytest.warns(
        UserWarning, match="Far outside .* 1 row, the first at row 4, in column '비율'"
    ):
        model.predict(FRAME.assign(비율=np.where(np.arange(N) == 4, 50, 0.5)))
    with pytest.warns(UserWarning, match="only by a full stop"):
        assert model.score(FRAME.assign(결과=FRAME["결과"] + ".")) == model.score(FRAME)


@pytest.mark.parametrize(
    ("target", "classes"),
    [
        (["yes", "No", "YES", "No", "yes", "no"], ["No", "yes"]),
        (["no", "no", "no.", "ｎｏ", "yes", "yes"], ["no", "yes"]),
        (["a", "A", "a", "A", "b", "b"], ["A", "a", "b"]),
        ([True, False] * 3, [False, True]),
        (["1", "02"] * 3, ["02", "1"]),
        ([1.2, 1.7] * 3, [1.2, 1.7]),
        ([3, 1, 2] * 2, [1, 2, 3]),
        ([2**53, 2**53 + 1] * 3, [str(2**53), str(2**53 + 1)]),
        (pd.Categorical([10, 20, 30, 40, 50, 60]), [10, 20, 30, 40, 50, 60]),
        (pd.Series([True, False] * 3, dtype=object), [False, True]),
        (["Aa", "AA", "other"] * 2, ["AA", "Aa", "other"]),
        (["hid", "hId", "hEd"] * 2, ["hEd", "hId", "hid"]),
        ([3, 14, 15, 92, 65, 35], None),
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.1], None),
    ],
)
def test_the_task_follows_the_target(target, classes):
    found = fit_table({"x": [1.5, 2, 4, 3, 7, 5], "y": target}).classes
    assert (found if found is None else found.tolist()) == classes


@pytest.mark.parametrize(
    ("name", "cells", "is_kept"),
    [
        ("row", np.arange(1, 41), False),
        ("customerId", rng.permutation(40) * 3, False),
        ("email", [f"u{n}@example.org" for n in range(40)], False),
        ("blank", [None] * 40, False),
        ("year", np.arange(1980, 2020), True),
        ("same", [7] * 40, False),
        ("mass", [f"{n / 7:.2f} kg" for n in range(40)], True),
        ("month", pd.period_range("2020-01", periods=40, freq="M"), True),
        ("paid", rng.permutation(40) * 3, True),
        ("store_id", np.arange(40) % 4, True),
        ("day", pd.date_range("2020-01-01", periods=40), True),
        ("^a*$", pd.Categorical(np.arange(40) % 3), True),
    ],
)
def test_identifiers_are_left_out(name, cells, is_kept):
    table = pd.DataFrame({name: cells, "x": rng.normal(size=40), "y": ["a", "b"] * 20})
    assert (name in fit_table(table).schema.names) == is_kept
    assert name in fit_table(table, keep=name).schema.names or name == "blank"


@pytest.mark.parametrize(
    ("text", "day_first"),
    [
        ("2024-03-02", False),
        ("2024/3/2", True),
        ("2024. 3. 2.", False),
        ("2024년 3월 2일", False),
        ("02.03.2024", True),
        ("3/2/24", False),
        ("2 Mar 2024", False),
        ("02-MAR-24", False),
        ("March 2, 2024", True),
        ("2024-03-02T09:00:00+09:00", False),
        ("3/2/2024 12:00 AM", False),
        ("3/2/2024 0:00 AM", False),
        ("2024-03-01 24:00", False),
    ],
)
def test_date_spellings(text, day_first):
    days = (datetime.date(2024, 3, 2) - datetime.date(1970, 1, 1)).days
    assert parse_dates(pl.Series([text, "1.2.10"]), day_first=day_first).to_list() == [days, None]


@pytest.mark.parametrize(
    ("content", "choices", "message"),
    [
        ("x,y\n1,a\n2,b\nfew,b\n", {}, "Line 4, column 'x': 'few' is not a finite number"),
        ("x,y\n1,a\ninf,b\n3,b\n", {}, "Line 3, column 'x': 'inf'"),
        ("x,y\n1,0.5\n2,1.5\n3,tall\n4,7\n", {}, "Line 4, column 'y': 'tall'"),
        ("x,y\n1,0\n2,1\n3,l\n4,1\n", {}, "Line 4, column 'y': 'l'"),
        ("x,y\n1,a\n2,a\n", {}, "only one class"),
        ("x,y\n1,a\n2,\n3,b\n", {}, "Line 3, column 'y': the label is missing"),
        ("x,y\n01/02/2024,a\n03/02/2024,b\n", {}, "Line 2, column 'x'.*--day-first"),
        ("x,y\n2024-01-02,a\n2024-01-03,b\nsoon,b\n", {}, "'soon' is not a date"),
        ("x,y\n,a\n,b\n", {}, "no column to learn from"),
        ("x;y\n500;a\n2.500;b\n", {}, "Line 3, column 'x'.*--decimal"),
        ("x,y\n1,200,a\n", {}, "Line 2 has more cells"),
        (workbook([["a", "y"], [1.125, "p"], ["1,234", "q"]]), {}, "in doubt"),
        ("1 1:1\n0 1:nan\n", {}, "Line 2"),
        (CLEAN, {"target": "비율", "hard": True}, "regression"),
        (CLEAN, {"class_weight": {"몰라": 2}}, "no class '몰라'"),
        (CLEAN, {"C": -1}, "C must be"),
        (CLEAN, {"encoding": "ascii"}, "cannot be read as ascii"),
        (CLEAN, {"encoding": "zlib"}, "cannot be read as zlib"),
        (SPELLINGS["Parquet"][:-30], {}, "Parquet file is damaged"),
        (SPELLINGS["xlsx"][:-30], {}, "not a readable workbook"),
        (workbook(SHEET, ["one", "two"]), {}, "'one', 'two'.*--sheet"),
        (workbook([[1] * 9000, *[[]] * 9000, [1]]), {}, "limit of 67,108,864 cells"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_bad_input_is_explained(file, content, choices, message):
    with pytest.raises(ValueError, match=message):
        fit_table(file(content), **choices)


@pytest.mark.parametrize(
    ("train", "new", "expected"),
    [
        ("x;y\n2,5;lo\n3,5;lo\n2.400;hi\n2.600;hi\n", "x\n2.500\n3,1\n", ["hi", "lo"]),
        ('x,y\n2.5,lo\n3.5,lo\n"2,400",hi\n"2,600",hi\n', 'x,z\n"2,500",1\n', ["hi"]),
        ("floor area,y\n1,lo\n2,lo\n8,hi\n9,hi\n", "Floor Area\n8\n", ["hi"]),
        ("2019,2020,y\n1,1,lo\n2,2,lo\n8,8,hi\n9,9,hi\n", "2019,2020\n8,8\n", ["hi"]),
        ("red,S,a\nblue,L,b\nred,L,a\nblue,S,b\n" * 2, "red,S\nblue,S\nred,S\n", ["a", "b", "a"]),
        ('x,y\n15" lid,a\ncase,b\n15" lid,a\ncase,b\n', 'x\n15" lid\n', ["a"]),
        (SPELLINGS["CP949"], "소득,비율,지역\n40000,0.9,서울특별시\n".encode("cp949"), ["승인"]),
    ],
    ids=["mark", "thousands", "one column", "years", "no header", "inches", "CP949"],
)
def test_the_training_file_settles_doubts_about_a_short_one(file, train, new, expected):
    assert fit_table(file(train), C=10).predict(file(new)).tolist() == expected


def test_a_stray_word_may_be_declared_a_category(file):
    fitted = fit_table(file("x,y\n2,a\n3,b\n4,a\n5more,b\n"), categorical=["X"])
    assert fitted.encoder.categories == (("2", "3", "4", "5more"),)


def test_sparse_stays_sparse_and_gets_a_linear_model(file):
    words = rng.integers(3, 10**7, (400, 8))
    lines = [
        f"{n % 2} {1 + n % 2}:1 " + " ".join(f"{w}:1" for w in set(words[n])) for n in range(400)
    ]
    fitted = fit_table(path := file("\n".join(lines)), probability=True)
    assert fitted.transform(path).nnz == 400 * 9
    assert "linear, as the data is wide and sparse" in str(fitted)
    assert fitted.summary.evaluation.score == 1
    assert fitted.predict_proba(path)[:2].argmax(axis=1).tolist() == [0, 1]


def test_class_weights_move_the_boundary():
    table = {"x": rng.normal(size=200), "y": np.where(np.arange(200) < 30, "rare", "usual")}
    plain, weighted = (fit_table(table, class_weight={"Rare": w}).predict(table) for w in (1, 50))
    assert (plain == "rare").mean() < 0.05 < 0.8 < (weighted == "rare").mean()


def test_the_hard_margin_is_exact_or_refused():
    assert "hard margin 5;" in str(
        fit_table({"a": [0, 6], "b": [0, 8], "y": [0, 1]}, hard=True, scale=False)
    )
    with pytest.raises(NotSeparableError):
        fit_table({"x": [0, 1, 2], "y": [0, 1, 0]}, hard=True)


@pytest.mark.parametrize(
    "choices",
    [
        {"tune": True},
        {"target": "비율"},
        {"drop": ["지역"]},
        {"target": "kinds", "kernel": "linear"},
    ],
    ids=str,
)
def test_the_report_is_offline_and_keeps_text_as_text(choices, tmp_path):
    hostile = '<script>alert("$x$")</script>'
    frame = FRAME.rename(columns={"소득": hostile}).replace("승인", "<b>승인")
    if choices.get("target") == "kinds":
        frame["kinds"] = ["<b>승인", "둘", "셋"] * 40
    write_report(fit_table(frame, **choices), frame, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert not any(text in page for text in ("<script", "<b>", "http:", "https:"))
    assert all(text in page for text in ("&lt;script&gt;alert", "비율", "Certificate", "image/svg"))


def incomes(n=1500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"income": rng.normal(36_000, 9000, n).round(), "age": rng.random(n)})
    return frame.assign(rich=frame["income"] > 36_000)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("rows", [[3], [0, 700, 1499], range(0, 1500, 40)], ids=len)
def test_placeholders_do_not_flatten_a_column(rows, kernel):
    clean, dirty = incomes(), incomes()
    dirty.loc[list(rows), "income"] = 999_999_999 - np.arange(len(rows))
    model = fit_table(dirty, kernel=kernel)
    assert min(model.score(clean), model.summary.evaluation.score) > 0.9
    assert "very far from the rest, reaching 999999999" in str(model)


def test_a_placeholder_does_not_set_the_target_s_scale():
    clean, dirty = (incomes().drop(columns="rich").eval("y = 2 * income") for _ in range(2))
    dirty.loc[5, "y"] = -999_999_999
    assert fit_table(dirty).score(clean) > 0.95


def test_a_long_tail_is_standardised_as_it_is():
    frame = incomes().assign(income=np.random.default_rng(0).lognormal(0, 1.5, 1500))
    encoded = fit_table(frame).transform(frame)
    assert encoded.std(axis=0) == pytest.approx([1, 1])


def test_a_row_of_totals_is_named():
    frame = incomes(50).drop(columns="rich")
    with pytest.raises(ValueError, match="total of the rows above"):
        fit_table(pd.concat([frame, frame.sum().to_frame().T]))


def test_remarks_on_free_text_and_on_a_neglected_class():
    texts = {"review": [f"review {n}" for n in range(200)], "y": ["a"] * 196 + ["b"] * 4}
    said = str(fit_table(texts))
    assert "If it is free text, give --text review" in said
    assert "is 50.00%. --metric balanced_accuracy" in said


def test_a_column_that_every_row_lacks_is_named():
    with pytest.warns(UserWarning, match="Every row lacks 'income'"):
        fit_table(incomes()).predict(incomes(20).assign(income=np.nan))


def test_labels_in_place_of_the_target_s_name():
    with pytest.raises(TypeError, match="must name a column"):
        fit_table(incomes(), incomes()["rich"])


def test_files_joined_end_to_end(tmp_path):
    (path := tmp_path / "both.csv").write_text(incomes(40).to_csv(index=False) * 2)
    assert (fit_table(path).summary.n_rows, len(fit_table(path).classes)) == (80, 2)


@pytest.mark.parametrize("label", ["Gië Révî-Boçfülé", "Viso 👨‍🎨 ✅"])
def test_utf_8_is_never_taken_for_a_code_page(label, tmp_path):
    frame = incomes(200).assign(rich=lambda frame: np.where(frame["rich"], label, "0"))
    frame.to_csv(path := tmp_path / "d.csv", index=False)
    assert fit_table(path).classes.tolist() == ["0", label]


def test_none_is_refused_where_it_is_no_default_and_an_endless_time_is_no_limit():
    table = {"x": [1, 2, 3, 7, 8, 9], "y": list("aaabbb")}
    assert fit_table(table, max_time=np.inf).predictor.certificate.status == "optimal"
    for name in ("seed", "degree"):
        with pytest.raises(ValueError, match=f"{name} must be"):
            fit_table(table, **{name: None})
