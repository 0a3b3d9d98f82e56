import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from saved_models import FILES, X

from widemargin import SVC, fit_table, load, write_report
from widemargin.cli.main import main
from widemargin.files import reader, source


def write_table(labels, n=60):
    rows = (
        f'{n},{n % len(labels) + 0.3 * np.sin(n)},"two\nlines {n % 2}",{labels[n % len(labels)]}'
        for n in range(n)
    )
    Path("d.csv").write_text("\n".join(["id,x,note,y", *rows]), encoding="utf-8")


def read_output():
    return list(csv.DictReader(io.StringIO(Path("o.csv").read_text(encoding="utf-8"))))


def test_fit_predict_inspect(run):
    write_table(["낮음", "중간", "높음"])
    assert "Classification of 'y' into 3" in run("fit d.csv -o m --probability --report r.html")
    said = run("predict m d.csv -o o.csv --probability --distance --copy id")
    assert "Accuracy 100.00% on the 60" in said
    first = read_output()[0]
    assert list(first) == [
        "id",
        "prediction",
        *(f"probability_{c}" for c in load("m").classes),
        "distance",
    ]
    assert (first["prediction"], float(first["probability_낮음"]) > 0.8) == ("낮음", True)
    assert "'note'  text    2 categories" in run("inspect m")
    facts = json.loads(run("inspect m --json"))
    assert facts == json.loads(run("fit d.csv --probability --json --quiet"))
    assert (facts["score"], facts["left_out"][0]["column"]) == (1.0, "id")


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (["-1", "+1"], ["-1", "+1"]),
        (["1.20", "007"], ["1.20", "007"]),
        (["=1+1", "@x", "-5", "-"], ["'=1+1", "'@x", "-5", "-"]),
    ],
)
def test_numbers_are_unchanged_and_text_stays_text(run, labels, written):
    write_table(labels)
    run("fit d.csv -o m")
    run("predict m d.csv -o o.csv")
    assert [row["prediction"] for row in read_output()[: len(labels)]] == written


@pytest.mark.parametrize("kind", ["csv", "utf-16", "parquet", "libsvm"])
def test_streaming_changes_nothing(run, monkeypatch, kind):
    write_table(["a", "b"], 300)
    if kind == "utf-16":
        Path("d.csv").write_text(Path("d.csv").read_text(), encoding=kind)
    elif kind == "parquet":
        pl.read_csv("d.csv").write_parquet("d.csv")
    elif kind == "libsvm":
        Path("d.csv").write_text("".join(f"{n % 7 * n} 1:{n} {2 + n % 9}:1\n" for n in range(300)))
    run("fit d.csv -o m")
    whole, expected = run("predict m d.csv -o o.csv"), read_output()
    monkeypatch.setattr(source, "BLOCK_BYTES", 700)
    monkeypatch.setattr(reader, "PART_CELLS", 100)
    assert run("predict m d.csv -o o.csv") == whole
    if kind == "libsvm":
        expected = pytest.approx([float(row["prediction"]) for row in expected])
        assert [float(row["prediction"]) for row in read_output()] == expected
    else:
        assert read_output() == expected


def test_a_late_error_names_its_line_and_leaves_the_old_output(run, monkeypatch):
    write_table(["a", "b"], 300)
    run("fit d.csv -o m")
    Path("d.csv").write_text(Path("d.csv").read_text() + "\n1,many,b,a")
    Path("o.csv").write_text("old")
    monkeypatch.setattr(source, "BLOCK_BYTES", 700)
    assert "Line 602, column 'x': 'many'" in run("predict m d.csv -o o.csv", 2)
    assert Path("o.csv").read_text() == "old"


def test_labels_never_seen_give_a_reason_and_no_score(run):
    write_table(["a", "b"])
    run("fit d.csv -o m")
    write_table(["c", "d"])
    said = run("predict m d.csv -o o.csv")
    assert "never saw the labels 'c', 'd'" in said
    assert "%" not in said


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit d.csv --target nope -o m", 2, "no column 'nope'"),
        ("fit missing.csv -o m", 2, "No such file"),
        ("fit d.csv -o d.csv", 2, "overwrite"),
        ("fit d.csv -o m --report no/r.html", 2, "folder does not exist"),
        ("fit d.csv -o m --hard --tune", 2, "hard margin has no C"),
        ("fit d.csv -o m --hard --drop x", 1, "not separable, as lines"),
        ("predict d.csv d.csv", 2, "not a widemargin"),
        ("predict m d.csv --probability", 2, "no probabilities"),
        ("predict m d.csv -o m", 2, "overwrite"),
    ],
)
def test_a_failure_leaves_the_model_untouched(run, command, code, message):
    write_table(["a", "b", "c"])
    run("fit d.csv -o m")
    before = Path("m").read_bytes()
    assert message in run(command, code)
    assert Path("m").read_bytes() == before


@pytest.mark.parametrize("form", ["widemargin", "libsvm"])
@pytest.mark.parametrize("data", ["1 1:0.9\n0 2:-0.9 7:1\n", "a,b,c\n0.9,0,0\n0,-0.9,0\n"])
def test_an_estimator_s_file_predicts_too(run, form, data):
    SVC().fit(X, X[:, 0] + X[:, 1] > 0).save("m", form)
    Path("d").write_text(data)
    run("predict m d -o o.csv")
    assert [row["prediction"] in ("True", "1") for row in read_output()] == [True, False]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_kind_of_model_can_be_inspected(run, path):
    assert json.loads(run(f"inspect {path} --json"))["n_features"] >= 3
    assert "optimal" in run(f"inspect {path}")


def test_training_from_a_pipe_imports_no_scikit_learn(tmp_path):
    script = (
        "import sys; from widemargin.cli.main import main;"
        "assert main('fit - -o m --tune'.split()) == 0 and 'sklearn' not in sys.modules"
    )
    data = b"1.2 1:1\n1.7 1:5\n1.2 1:2\n1.7 1:6\n"
    subprocess.run([sys.executable, "-c", script], input=data, cwd=tmp_path, check=True)
    assert load(tmp_path / "m").predict({"x": [1.5, 5.5]}).tolist() == [1.2, 1.7]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit a.csv -c 2", "There is no option -c"),
        ("fit a.csv a.model", "To name an output, use -o"),
        ("fit a.csv b.csv", "only Parquet files can be combined"),
        ("fit a.csv -o b.csv", "b.csv looks like data"),
        ("predict m a.csv -o out.xlsx", "written as CSV"),
    ],
)
def test_slips_on_the_command_line(words, message, tmp_path, monkeypatch, said):
    monkeypatch.chdir(tmp_path)
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("x,y\n0,a\n1,b\n")
    assert main(words.split()) == 2
    assert message in said()
    assert (tmp_path / "b.csv").read_text() == "x,y\n0,a\n1,b\n"


def test_raw_output_is_for_programs(run):
    write_table(["+ve", "-ve"])
    run("fit d.csv -o m")
    for flag, written in (("", ["'+ve", "'-ve"]), ("--raw", ["+ve", "-ve"])):
        run(f"predict m d.csv -o o.csv {flag}")
        assert [row["prediction"] for row in read_output()[:2]] == written


def shell(command):
    words = ["sh", "-c", f"{sys.executable} -m widemargin {command}"]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("output", ["/dev/stdout >> all.csv", "/dev/fd/3 3>> all.csv"])
def test_a_file_that_the_shell_opened_is_appended_to(run, output):
    write_table(["a", "b"])
    run("fit d.csv -o m")
    Path("all.csv").write_text("old\n")
    assert shell(f"predict m d.csv -o {output}").returncode == 0
    assert Path("all.csv").read_text().split() == ["old", "prediction", *["a", "b"] * 30]


@pytest.mark.parametrize(
    "command", ["predict m - -o d < d", "predict m d >> d", "fit /dev/stdin --report d < d"]
)
def test_an_input_is_never_the_output(run, command):
    write_table(["a", "b"])
    run("fit d.csv -o m")
    before = Path("d.csv").rename("d").read_text()
    done = shell(command)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert Path("d").read_text() == before


def test_python_does_not_overwrite_data_either(run):
    write_table(["a", "b"])
    model, before = fit_table("d.csv"), Path("d.csv").read_text()
    Path("d").write_text(before)
    for write in (
        lambda: write_report(model, "d", "./d"),
        lambda: write_report(model, "d", "d.csv"),
        lambda: model.save("d.csv"),
        lambda: SVC().fit([[0], [1]], [0, 1]).save("d.csv"),
    ):
        with pytest.raises(ValueError, match="would overwrite"):
            write()
    assert Path("d").read_text() == Path("d.csv").read_text() == before


def test_compile_reaches_every_solver(run, spy):
    from widemargin.solvers.linear import hessian

    products = spy(hessian, "_add_products")
    assert "The compiled code is under" in run("compile")
    assert products
