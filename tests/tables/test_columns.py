"""Free text, vectors, timestamps and times of day."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

import widemargin as wm

WORDS = {
    "English": ("the parcel came on a day with my order and box", "excellent", "terrible"),
    "Korean": (
        "배송이 어제 상품을 오늘 포장도 가격은 색상이 주문한 받았는데",
        "좋아요",
        "별로예요",
    ),
}


def reviews(language="English", n=300):
    rng, (filler, good, bad) = np.random.default_rng(0), WORDS[language]
    y = rng.random(n) < 0.5
    texts = [
        " ".join([*rng.choice(filler.split(), 5), f"{good if is_good else bad}{k}"])
        for k, is_good in enumerate(y)
    ]
    return pd.DataFrame({"review": texts, "y": y})


def embedded(n=400):
    vectors = (rng := np.random.default_rng(0)).normal(size=(n, 24)) * np.linspace(2, 0.1, 24)
    return pd.DataFrame({"v": list(vectors), "x": rng.normal(size=n), "y": vectors[:, 0] > 0})


@pytest.mark.parametrize("language", WORDS)
def test_free_text_is_learned_from_parts_of_words(language, tmp_path):
    frame = reviews(language)
    (model := wm.fit_table(frame)).save(tmp_path / "m")
    assert model.summary.evaluation.score > 0.97
    assert_array_equal(wm.load(tmp_path / "m").predict(frame), frame["y"])
    assert WORDS[language][1].encode() not in (tmp_path / "m").read_bytes()
    assert len(model.predict({"review": [None, "", "zzz"]})) == 3


def test_free_text_beside_numbers_keeps_the_kernel():
    x = np.random.default_rng(1).uniform(-1, 1, 300)
    frame = reviews().assign(x=x, y=lambda frame: frame["y"] & (np.abs(x) < 0.6))
    assert wm.fit_table(frame, "y", tune=True).summary.evaluation.score > 0.9


def test_names_are_no_free_text_unless_the_user_says_so():
    names = [f"Lee, {'Mr' if k % 2 else 'Ms'}. Jo N{k}" for k in range(80)]
    table = {"name": names, "x": np.sin(np.arange(80)), "y": np.arange(80) % 2}
    assert wm.fit_table(table).schema.names == ["x"]
    assert wm.fit_table(table, text="name", C=10).summary.evaluation.score > 0.9


def test_vectors_are_one_block_with_one_scale_however_they_are_stored(tmp_path):
    frame = embedded()
    encoded, vectors = wm.fit_table(frame).transform(frame), np.stack(frame["v"])
    assert_allclose(
        encoded[:, 1:], (vectors - vectors.mean(axis=0)) / vectors.var(axis=0).sum() ** 0.5
    )
    frame.to_parquet(parquet := tmp_path / "d.parquet")
    frame.assign(v=frame["v"].map(np.ndarray.tolist)).to_csv(csv := tmp_path / "d.csv")
    columns = {"v": vectors, "x": frame["x"].to_numpy(), "y": frame["y"].to_numpy()}
    for data in (parquet, csv, columns, pl.DataFrame(columns)):
        assert_allclose(wm.fit_table(data).transform(data), encoded)
    scales = wm.fit_table(frame, tune=True, kernel="laplace").predictor.scales
    assert np.ptp(scales.factors[scales.columns > 0]) < 1e-12


def test_a_vector_may_be_missing_but_not_of_another_length():
    model = wm.fit_table(embedded())
    assert not model.transform({"v": [None, np.ones(24)], "x": [0, 0]})[0, 1:].any()
    with pytest.raises(ValueError, match="Row 1, column 'v': this is not a vector of 24"):
        model.predict({"v": [np.ones(24), np.ones(3)], "x": [0, 0]})


def test_text_and_vectors_are_streamed(run, tmp_path):
    frame = embedded(1200).assign(review=reviews(n=1200)["review"])
    frame["y"] = frame.pop("y") & reviews(n=1200)["y"]
    (tmp_path / "parts").mkdir()
    for start in (0, 600):
        frame[start : start + 600].to_parquet(f"parts/{start}.parquet")
    said = json.loads(run("fit parts --kernel linear -o m --report r.html --json"))
    assert said["score"] > 0.85
    assert "free text" in run("inspect m")
    assert "Accuracy 9" in run("predict m parts -o out.csv")


@pytest.mark.parametrize("part", ["hour", "day_of_week", "month"])
def test_a_timestamp_gives_the_hour_weekday_and_season(part):
    minutes = np.random.default_rng(0).integers(0, 4 * 365 * 1440, 1200)
    when = pd.Timestamp("2019-01-01") + pd.to_timedelta(minutes, "min")
    y = np.isin(
        getattr(when, part),
        {"hour": [21, 22, 23, 0, 1, 2, 3, 4], "day_of_week": [5, 6], "month": [11, 12, 1, 2]}[part],
    )
    model = wm.fit_table(
        {"when": when.strftime("%Y-%m-%d %H:%M"), "y": y}, kernel="linear", time="when"
    )
    assert model.summary.evaluation.score > 0.95


def test_a_time_of_day_is_the_same_in_every_spelling(tmp_path):
    minutes = np.random.default_rng(0).integers(0, 1440, 200)
    clocks, y = [datetime.time(*divmod(m, 60)) for m in minutes], np.abs(minutes - 720) > 480
    with xlsxwriter.Workbook(sheet := tmp_path / "d.xlsx") as book:
        page, form = book.add_worksheet(), book.add_format({"num_format": "hh:mm"})
        page.write_row(0, 0, ["at", "y"])
        page.write_column(1, 0, clocks, form)
        page.write_column(1, 1, y.tolist())
    tables = [
        {"at": [f"{at:{form}}" for at in clocks], "y": y} for form in ("%H:%M", "%I:%M %p", "%T")
    ]
    model = wm.fit_table(tables[0], kernel="linear")
    assert model.summary.evaluation.score > 0.95  # so midnight is no end
    for data in (*tables, {"at": clocks, "y": y}, sheet):
        assert_allclose(wm.fit_table(data).transform(data), model.transform(tables[0]), atol=1e-6)


def test_that_a_number_is_missing_can_be_learned_from():
    x = np.random.default_rng(0).normal(size=200)
    table = {"x": np.where(y := np.arange(200) % 3 == 0, np.nan, x), "y": y}
    assert wm.fit_table(table).summary.evaluation.score == 1


def test_a_fold_may_have_no_text_at_all():
    table = {"note": ["hello there you"] + [None] * 39, "y": [0, 1] * 20}
    assert wm.fit_table(table, text="note").summary.evaluation.score <= 0.55
