"""Files as people and other programs really write them."""

import bz2
import datetime
import io
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal
from xopen import xopen

import widemargin as wm
from widemargin.files.reader import read_whole
from widemargin.files.table import Reading

rng = np.random.default_rng(0)
N = 200
FRAME = pd.DataFrame({"a": rng.normal(size=N).round(3), "kind": rng.choice(["p q", "r, s"], N)})
FRAME["y"] = np.where(FRAME["a"] + (FRAME["kind"] == "p q") > 0.5, "yes", "no")
CLEAN = FRAME.to_csv(index=False)
ROWS = FRAME.to_numpy().tolist()


def zipped(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def zstd(data):
    with xopen(stream := io.BytesIO(), "wb", format="zst", threads=0) as packing:
        packing.write(data)
    return stream.getvalue()


def kinds(model):
    numbers = {
        column.name: "date" if column.is_date else "number" for column in model.schema.numbers
    }
    return numbers | {column.name: "text" for column in model.schema.texts}


ARFF = """% A comment, with 'quotes
@RELATION 'a survey'

@attribute a REAL % in metres
@attribute 'kind' { 'p q', "r, s"}
@Attribute\ty\t{no,yes}
@data
% more
"""
SPELLINGS = {
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd(CLEAN.encode()),
    "zip": zipped(**{"in/d.csv": CLEAN, "__MACOSX/in/._d.csv": "x"}),
    "ARFF": ARFF + "".join(f"{a}, '{kind}',{y}\n" for a, kind, y in ROWS),
    "sparse ARFF": ARFF
    + "".join(f"{{0 {a}, 1 '{kind}'" + ", 2 yes" * (y == "yes") + "}\n" for a, kind, y in ROWS),
    "lined up": "a    kind\ty\n" + "".join(f'{a:<9} "{kind}"\t{y}\n' for a, kind, y in ROWS),
    "lined up at random": " a kind y\n"
    + "".join(
        f"{a}{rng.choice([' ', chr(9), '  ' + chr(9)])}'{kind}'   {y} \n" for a, kind, y in ROWS
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_clean_model(file, spelling):
    path, clean = file(SPELLINGS[spelling]), wm.fit_table(FRAME)
    assert_array_equal(wm.fit_table(path).signed_distance(FRAME), clean.signed_distance(FRAME))
    assert_array_equal(clean.signed_distance(path), clean.signed_distance(FRAME))


def test_a_separator_may_be_named(file):
    path = file(FRAME.to_csv(index=False, sep=":"))
    assert_array_equal(
        wm.fit_table(path, separator=":").predict(FRAME), wm.fit_table(FRAME).predict(FRAME)
    )


def test_arff_types_hold(file):
    head = "@relation r\n@attribute n {1,2,none}\n@attribute s string\n@attribute d date\n"
    rows = (
        f"{['1', '2', 'none', '?'][k % 4]},0{k % 3},2024-01-{1 + k},{k % 2}" for k in range(9, 29)
    )
    model = wm.fit_table(file(head + "@attribute y {0,1}\n@data\n" + "\n".join(rows)))
    assert kinds(model) == {"n": "text", "s": "text", "d": "date"}
    assert model.encoder.categories[0] == ("", "1", "2", "none")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(a=CLEAN, b=CLEAN), "must hold one table, not .'a', 'b'"),
        (bz2.compress(CLEAN.encode())[:-20], "damaged or cut short"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'", "a NumPy file"),
        ('[{"a": 1, "y": 0}, {"a": 2, "y": 1}]', "JSON"),
        ("0,2 1:0.5 2:0.1\n1 1:0.2\n", "Line 1.*Multi-label"),
        ("1 1:0.2\n0,2 1:0.5 2:0.1\n", "Line 2.*Multi-label"),
        ("1 0:1 1:4 2:6 3:1\n1 0:2 1:6 2:18\n2 0:3 1:1 3:1\n", "precomputed kernel"),
        (ARFF + "1,'p q'\n", "Line 9 has 2 values"),
        ("x,y\n" + "".join(f"{k if k % 5 else '<3'},{k % 2}\n" for k in range(99)), "'<3' is not"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_is_not_read_is_named(file, content, message):
    with pytest.raises(ValueError, match=message):
        wm.fit_table(file(content))


def test_mixed_codes_are_text_and_here_an_id():
    tickets = [f"PC {k // 2}" if k % 8 < 2 else str(31000 + k * 3 // 4) for k in range(N)]
    model = wm.fit_table(FRAME.assign(ticket=tickets, doors=["2", "3", "4", "5more"] * 50), "y")
    assert kinds(model) == {"a": "number", "kind": "text", "doors": "text"}
    assert "'ticket': it looks like an ID" in str(model)


@pytest.mark.parametrize(
    "quoted", [['"Hi" he said', 'say "no'], ['"open', 'closed"'], ['"open', "x"]]
)
def test_stray_quotation_marks_between_tabs_are_text(run, quoted):
    messages = [*quoted, *(f"message, number {k}" for k in range(300))]
    messages = messages[100:] + messages[:100]
    Path("d").write_text(
        "".join(f"{'ham' if k % 3 else 'spam'}\t{m}\n" for k, m in enumerate(messages))
    )
    assert json.loads(run("fit d --target 1 --json --quiet"))["n_rows"] == 302


@pytest.mark.parametrize("flag", ["", "--no-header"])
def test_a_row_that_fits_the_columns_is_never_a_title(run, flag):
    rows = (f"{['red', 'blue'][k % 2]},{k % 7},{k % 5},{k % 3},{'ab'[k % 2]}\n" for k in range(40))
    Path("train").write_text("".join(rows))
    run("fit train -o m")
    Path("d").write_text("red,,,\nblue,1,,\nred,1,2,3\nblue,-2,3,4\nred,4,5,6\n")
    assert "Predicted 5 rows" in run(f"predict m d -o o.csv {flag}")
    Path("d").write_text("red,,,,a\n" + Path("train").read_text())
    assert "41 rows" in run(f"fit d {flag}")


def test_a_spreadsheet_s_errors_are_missing_values(file):
    text = CLEAN + "#DIV/0!,p q,yes\n#VALUE!,p q,no\n"
    assert "mean: 2." in str(wm.fit_table(file(text)))


@pytest.mark.parametrize("source", ["d.csv", "set"])
@pytest.mark.parametrize("placeholder", [-200, -999])
def test_a_placeholder_is_named_and_can_be_declared(run, placeholder, source):
    x = np.random.default_rng(0).uniform(5, 35, 1200).round(1)
    written = np.where(np.arange(1200) % 20, x, placeholder)
    table = pl.DataFrame({"x": written, "y": x + np.sin(np.arange(1200))})
    Path("set").mkdir()
    table.write_csv("d.csv"), table.write_parquet("set/d.parquet")
    assert f"give --missing {placeholder}" in run(f"fit {source} --kernel linear")
    said = run(f"fit {source} --kernel linear --missing {placeholder} -o m")
    assert ("mean: 60." in said, "--missing" in said) == (True, False)
    assert wm.load("m").score("d.csv") > 0.93


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["São Paulo", "crème", "niño"]),
        ("cp1252", ["Köln", "Zürich"]),
        ("cp949", ["남", "여"]),
        ("cp949", ["불합격", "합격"]),
        ("cp932", ["女性", "男性"]),
        ("cp1250", ["Gdańsk", "Łódź"]),
        ("utf-16-le", ["né", "sí"]),
    ],
)
def test_encodings(file, encoding, labels):
    text = "x,y\n" + "".join(f"{k / 7},{labels[k % len(labels)]}\n" for k in range(N))
    assert wm.fit_table(file(text.encode(encoding))).classes.tolist() == labels


def test_question_marks_are_ascii(file):
    model = wm.fit_table({"a": [1, 2, 8, 9], "b": [1, 1, 3, 4], "y": list("ppqq")})
    assert len(model.predict(file("a,b\n?,?\n"))) == 1


@pytest.mark.parametrize("zone", ["+00", "Z", " UTC", ".000+00:00", " +0000"])
def test_timestamps_with_a_zone(zone):
    stamps = pd.date_range("2024-01-05 10:00", periods=N, freq="h")
    model = wm.fit_table(FRAME.assign(at=stamps), "y")
    written = FRAME.assign(at=stamps.strftime(f"%Y-%m-%d %H:%M:%S{zone}"))
    assert wm.fit_table(written, "y").transform(written) == pytest.approx(model.transform(written))


@pytest.mark.parametrize("source", ["frame", "set/d.parquet", "set"])
def test_declared_types_hold(run, source):
    frame = FRAME.assign(
        zip=rng.choice(["01234", "90210"], N),
        grade=pd.Categorical(rng.choice([10, 20, 30], N)),
        cover=pd.Categorical(rng.choice(["None", "NA", None, "full"], N)),
    )
    frame = pd.concat([frame] * 6, ignore_index=True)
    Path("set").mkdir()
    frame.to_parquet("set/d.parquet")
    if source == "frame":
        wm.fit_table(frame, "y").save("m")
    else:
        run(f"fit {source} --target y --kernel linear -o m")
    model = wm.load("m")
    assert model.encoder.categories[1:] == (
        ("01234", "90210"),
        ("10", "20", "30"),
        ("", "full", "na", "none"),
    )


def test_typed_cells_of_a_workbook_stay_typed(file):
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        clock, span = (book.add_format({"num_format": f}) for f in ("hh:mm:ss", "[h]:mm:ss"))
        sheet.write_row(0, 0, ["x", "mixed", "at", "took", "y"])
        for k in range(1, 41):
            sheet.write_row(k, 0, [k + 0.125, "2,5" if k == 1 else "n/a" if k == 2 else k + 0.125])
            sheet.write_datetime(k, 2, datetime.time(8, k), clock)
            sheet.write_datetime(k, 3, datetime.timedelta(hours=20 + k), span)
            sheet.write(k, 4, "ab"[k % 2])
    path = file(stream.getvalue())
    for options in ({}, {"decimal": ","}):
        encoded = wm.fit_table(path, scale=False, **options).transform(path, **options)
        assert encoded[0].tolist() == [1.125, 2.5, 8 * 3600 + 60, 21 * 3600]
        assert encoded[2, 1] == 3.125


def write_folder(names, frame=FRAME):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(name)


def test_every_parquet_file_in_a_folder_counts(run):
    write_folder(
        f"v=1/set/{n}" for n in ("k=1/part-0.parquet", "k=2/000000_0", "k=3/df.parquet.gzip")
    )
    Path("v=1/set/README.md").write_text("About")
    facts = json.loads(run("fit v=1/set --target y --json --quiet"))
    assert facts["n_rows"] == 3 * N
    assert [column["name"] for column in facts["columns"]] == ["a", "k", "kind"]
    Path("v=1/set/k=2/more.csv").write_text(CLEAN)
    assert "more.csv is not Parquet" in run("fit v=1/set --target y", 2)


@pytest.mark.parametrize("source", ["set", "set/data/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_dead_files_is_refused(run, source, log, kind):
    write_folder(["set/data/0.parquet", f"set/{log}"])
    assert f"{kind} format" in run(f"fit {source}", 2)


def test_a_streamed_fit_sees_what_one_in_memory_does(run):
    frame = pd.concat([FRAME] * 3, ignore_index=True).assign(amount=np.arange(600.0))
    write_folder(["set/0.parquet"], frame)
    write_folder(["set/1.parquet"], frame.assign(y=frame["y"].str.upper()))
    assert "spellings of the same labels" in run("fit set --target y --kernel linear")
    write_folder(["set/2.parquet"], frame[:1].assign(amount=2 * frame["amount"].sum()))
    assert "total of the rows above" in run("fit set --kernel linear", 2)


@pytest.mark.parametrize(
    ("head", "cell", "separator", "names"),
    [
        ("Survey of farms\nkind\tx\ty\n", "farm", "\t", ["kind", "x", "y"]),
        ("net pay;x;y\n", "1 100", ";", ["net pay", "x", "y"]),
        ("net pay\tx\ty\n", "1 100", "\t", ["net pay", "x", "y"]),
        ("", "Jan  1 2020", ",", ["1", "2", "3"]),
        ("My data,,\n", "farm", ",", ["1", "2", "3"]),
        ("Sales\ndept,x,y\n", "Sales", ",", ["dept", "x", "y"]),
        ("note;x;y\n", '"one; a; b\ntwo"', ";", ["note", "x", "y"]),
        ("note,x,y\n", '"Big" Joe', ",", ["note", "x", "y"]),
        ('note,x,y\n5" nail,0,a\n', '"a, b"', ",", ["note", "x", "y"]),
        ('"note"\t"x"\t"y"\n"open\t0\t"a"\n', '"p"', "\t", ["note", "x", "y"]),
    ],
)
def test_layouts_that_look_like_others(file, head, cell, separator, names):
    body = "".join(f"{cell}{separator}{k}{separator}{'ab'[k % 2]}\n" for k in range(40))
    table = read_whole(file(head + body), Reading())
    assert list(table.columns) == names
    assert (
        table.columns[names[0]][-40:].to_list()
        == [cell.strip('"') if cell[-1] == '"' else cell] * 40
    )
    assert set(table.columns[names[-1]]) == {"a", "b"}


def test_a_header_may_be_one_of_its_column_s_words(file):
    rows = (f"{['spam', 'ham'][k % 2]},{'SML'[k % 3]},{'pq'[k % 2]}\n" for k in range(60))
    assert wm.fit_table(file("spam,size,class\n" + "".join(rows))).classes.tolist() == ["p", "q"]


@pytest.mark.parametrize("name", ["Price (€)", "£", "10–20", "à pied"])
def test_a_lone_sign_is_cp1252(file, name):
    text = CLEAN.replace("a,", f"{name},", 1)
    assert wm.fit_table(file(text.encode("cp1252"))).schema.names[0] == name


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (["V45", "E885", "V10"] * 10, "text"),
        (["12A", "14B", "3C"] * 10, "text"),
        (["7k", "8k", "9k"] * 10, None),
        (["1O", "2O", "l5"] * 3, None),
    ],
)
def test_codes_among_numbers_are_told_from_mistakes(words, kind):
    frame = FRAME.assign(code=[*words, *(str(250 + k % 30) for k in range(N - len(words)))])
    if kind:
        assert kinds(wm.fit_table(frame, "y"))["code"] == kind
    else:
        with pytest.raises(ValueError, match="is not a finite number"):
            wm.fit_table(frame, "y")


def test_a_rare_flag_in_a_long_table_is_no_placeholder():
    table = {"x": (x := np.sin(np.arange(30_000))), "flag": np.arange(30_000) == 1, "y": x > 0}
    assert "--missing" not in str(wm.fit_table(table, kernel="linear"))


def test_a_folder_s_keys_neither_hide_columns_nor_get_lost(run):
    write_folder(f"a=3/set/my%20k={value}/0.parquet" for value in ("u", "v%2Fw"))
    columns = json.loads(run("fit a=3/set --target y --json --quiet"))["columns"]
    assert [column["name"] for column in columns] == ["a", "kind", "my k"]
    assert (columns[0]["mean"] < 1, columns[2]["categories"]) == (True, ["u", "v/w"])


def test_an_arff_date_follows_its_declared_format(file):
    head = "@relation r\n@attribute d date 'dd-MM-yyyy'\n@attribute y {a,b}\n@data\n"
    path = file(head + "01-02-1970,a\n02-03-1970,b\n")
    assert wm.fit_table(path, scale=False).transform(path).tolist() == [[31], [60]]


@pytest.mark.parametrize("encoding", ["cp1250", "cp950", "koi8-r"])
def test_a_model_s_code_page_settles_that_of_new_files_unless_they_are_unicode(file, encoding):
    text = b"A\xf1o,y\n1,a\n2,a\n8,b\n9,b\n".decode(encoding)
    model = wm.fit_table(file(text.encode(encoding)), encoding=encoding)
    for written in (encoding, "utf-8"):
        assert model.predict(file(text.encode(written))).tolist() == list("aabb")


@pytest.mark.parametrize("text", [CLEAN.replace("\n", "\n-,,\n", 1), f"```csv\n{CLEAN}```\n"])
def test_rules_and_fences_are_no_rows(file, text):
    model = wm.fit_table(FRAME)
    assert_array_equal(model.predict(file(text)), model.predict(FRAME))


def test_a_row_of_totals_gets_no_prediction(file):
    model, table = wm.fit_table(frame := FRAME.assign(a=FRAME["a"] + 5)), frame.to_csv(index=False)
    path = file(f"{table}{frame['a'].sum()},Total,yes\n")
    for job in (model.predict, wm.fit_table):
        with pytest.raises(ValueError, match=r"Line 202.*total of the rows above"):
            job(path)


@pytest.mark.parametrize("options", ["", "--kernel linear"], ids=["in memory", "streamed"])
def test_totals_of_signed_features_are_no_class(run, options):
    frame = pd.concat([FRAME.assign(b=np.arange(N) % 7)] * 6)
    write_folder(["set/0.parquet"], frame)
    write_folder(["set/1.parquet"], frame[:1].assign(a=frame["a"].sum(), b=np.nan, y="Total"))
    Path("set/predictions.csv").write_text(CLEAN)  # which is no part of the table
    assert "total of the rows above" in run(f"fit set --target y {options}", 2)
