"""What a report and a model file give away about single rows."""

import base64
import re

import numpy as np
import pytest

import widemargin as wm

rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, 1200)).round(5)


def report(table, folder, **options):
    wm.write_report(wm.fit_table(table), table, folder / "r.html", **options)
    page = (folder / "r.html").read_text(encoding="utf-8")
    pictures = map(base64.b64decode, re.findall(r'base64,([^"]*)', page))
    return re.sub(r'base64,[^"]*', "", page), b"".join(pictures).decode()


@pytest.mark.parametrize("y", [A + B + rng.normal(size=1200) > 0, A * B], ids=["classes", "values"])
def test_a_report_holds_no_row_s_values_unless_asked(y, tmp_path):
    table = {"a": np.append(A[:-1], 987654321), "b": B, "y": y}
    for show_cells in (False, True):
        page, picture = report(table, tmp_path, show_cells=show_cells)
        cells = set(re.findall(r"<td>([-\d.]{7,})</td>", page)) & set(map(str, B.tolist()))
        assert bool(cells) == ("987654321" in page) == (picture.count("<use") > 1000) == show_cells


@pytest.mark.parametrize("n_people", [300, 700])
def test_a_linear_model_names_nobody(n_people, tmp_path):
    emails = [f"user{k % n_people}@example.org" for k in range(1200)]
    table = {"a": A, "email": ["shared@example.org"] * 50 + emails[50:], "y": A > 0}
    (model := wm.fit_table(table, kernel="linear")).save(tmp_path / "m")
    assert b"user" not in (tmp_path / "m").read_bytes()
    assert model.encoder.categories == (("shared@example.org",),)
    assert model.score(table) > 0.99  # and with no warning of unknown categories


@pytest.mark.parametrize("n_each", [4, 8, 11])
def test_rare_categories_that_bear_on_the_target_are_learned(n_each):
    stores = np.arange(300 * n_each) % 300
    y = rng.normal(size=300)[stores] + 0.3 * (x := rng.normal(size=len(stores)))
    table = {"store": [f"s{k}" for k in stores], "x": x, "y": y}
    assert wm.fit_table(table, kernel="linear").summary.evaluation.score > 0.9
    table["store"] = [f"s{k}@example.org" for k in stores]
    assert len(wm.fit_table(table, kernel="linear").encoder.categories[0]) == 300 * (n_each > 10)


def test_copies_of_rows_do_not_make_names_worth_keeping():
    table = {"name": [f"person {k}" for k in range(300)] * 3, "a": np.tile(A[:300], 3)}
    assert wm.fit_table(table | {"y": np.tile(B[:300] > 0, 3)}).encoder.categories == ((),)


def test_a_few_rare_categories_that_stand_out_are_learned():
    kinds = np.array(["up"] * 6 + ["down"] * 5 + ["usual"] * 589)
    y = A[:600] + 10 * (kinds == "up") - 10 * (kinds == "down") + B[:600] / 5
    model = wm.fit_table({"kind": kinds, "a": A[:600], "y": y}, kernel="linear")
    assert model.encoder.categories == (("down", "up", "usual"),)
