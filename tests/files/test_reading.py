import gzip

import pytest

from widemargin.files import source
from widemargin.files.atomic import replacing
from widemargin.files.table import Reading
from widemargin.tables.numeric import read_dataset

CLEAN = "size,mass,kind\n1.5,1200.5,a\n-2,30,b\n0.25,4,a\n7,8,b\n"
VALUES = [[1.5, 1200.5], [-2, 30], [0.25, 4], [7, 8]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "padded": CLEAN.replace(",", " , "),
    "quoted": CLEAN.replace(",a", ', "a"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Field survey\nspring,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-", "−"),
    "R's row labels": 'size mass kind\n"1" 1.5 1200.5 a\n"2" -2 30 b\n"3" .25 4 a\n"4" 7 8 b',
    "header as a comment": "# " + CLEAN.replace(",", " "),
    "remark": "# by hand, v1, 2020\nExported, 2024-01-02\n" + CLEAN,
    "years as names": CLEAN.replace("size,mass", "2019,2020"),
    "no header": CLEAN.partition("\n")[2],
    "pandas' row labels": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.split())),
}


@pytest.fixture
def read(tmp_path):
    def read(content, target=None, drop=(), **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(tmp_path / "data", target, drop, Reading(**options))

    return read


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_clean_result(read, spelling):
    data = read(SPELLINGS[spelling])
    assert data.rows.dense().tolist() == VALUES
    assert data.labels.tolist() == ["a", "b", "a", "b"]


@pytest.mark.parametrize(
    ("content", "options", "n_rows"),
    [
        ("True,False,a\nTrue,False,b\nFalse,True,a", {}, 3),
        ("0,1,0\n5.0,5.0,0\n0.5,1.5,1", {}, 2),
        ("0,1,0\n1,1,0\n0,0,1", {}, 3),
        (",0,1\n0,5.0,0.0\n1,2.0,1.0", {}, 2),
        ("7,8\n1,0\n0,1", {"header": True}, 2),
    ],
)
def test_a_first_row_of_numbers(read, content, options, n_rows):
    assert len(read(content, **options).rows) == n_rows


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("PAR1,y\n1,a\n2,b\n", ["a", "b"]),
        ("n\ttime\n1\t12:30\n2\t13:45\n", ["12:30", "13:45"]),
        ('x,y\n1, "said, ""hi"""\n2,b\n', ['said, "hi"', "b"]),
    ],
)
def test_text_that_looks_like_something_else(read, content, labels):
    assert read(content).labels.tolist() == labels


def test_rows_keep_their_lines(read):
    assert read('title\nx,y\n1,a\n\n2,"b\nc"\n3,a\n').lines.tolist() == [3, 5, 7]


def test_columns_are_chosen_whatever_their_case(read):
    data = read(CLEAN, target="MASS", drop=["Kind"])
    assert (data.rows.names, data.labels.tolist()) == (("size",), [1200.5, 30, 4, 8])


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_an_ambiguous_comma_is_settled_by_an_option(read, decimal, value):
    assert read("x;y\n1,234;a\n5;b\n", decimal=decimal).rows.dense()[0, 0] == value


def test_libsvm(read):
    data = read("# note\n1.2 1:0.5 3:2 # remark\n\n1.7\n+1.2 qid:4 3:1e-3 2:-1\n")
    assert data.rows.dense().tolist() == [[0.5, 0, 2], [0, 0, 0], [0, -1, 1e-3]]
    assert (data.labels.tolist(), data.lines.tolist()) == ([1.2, 1.7, 1.2], [2, 4, 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,a\nNaN,b\n", "Line 3, column 'x': the value is missing"),
        ("x,y\n1,a\n-inf,b\n", "Line 3, column 'x': '-inf' is not a finite"),
        ("x,y\n1,a\n2,b\nfew,b\n", "Line 4, column 'x': 'few'"),
        ("x,y\n1,a\n2,\n", "Line 3, column 'y': the label is missing"),
        ("x,y\n1,a\n2,b\n3,b,c\n", "Line 4 has more cells"),
        ("x,x,y\n1,2,a\n", "More than one column is named 'x'"),
        ("x;y\n1,234;a\n5;b\n", "Line 2, column 'x'.*--decimal"),
        ("x;y;z\n1.234;5;a\n2.500;6,5;b\n", "Line 3, column 'y'.*--decimal"),
        ("x,y\n1,1\n2,NaN\n3,1\n", "Line 3, column 'y': the label is missing"),
        ("1,None,a\n1,1,b\n2,2,a\n", "Line 1, column '2': the value is missing"),
        ("1,1O,0\n1,1,1\n2,2,0\n", "Line 1, column '2': '1O'"),
        ("1 1:1\n0 1:nan\n", "Line 2: '1:nan' has no finite"),
        ("1 1:1\n0 2\n", "Line 2: '2' "),
        ("1 1:1\nyes 1:2\n", "Line 2: the label 'yes'"),
        ("1 1:1\n0 2:1 2:3\n", "Line 2 gives the same index twice"),
        (f"1 {2**32 + 2}:1\n", "limit of 67,108,864"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
    ],
)
def test_bad_files_are_explained(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_the_size_limit_applies_after_unzipping(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit"):
        read(gzip.compress(CLEAN.encode() * 100))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with replacing(tmp_path / "out") as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
