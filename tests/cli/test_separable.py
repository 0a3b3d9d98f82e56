import json
import subprocess
import sys

import numpy as np
import pytest
from hard_cases import CASES

from widemargin.cli.main import main
from widemargin.solvers.hard_margin import solve

APART = "x,y,kind\n0,0,no\n6,8,yes\n-3,0,no\n"
BANK = "balance,year,kind\n1000000,2020,a\n10000,2020,a\n1000020,2000,b\n"


@pytest.fixture
def run(tmp_path, said):
    def run(content, *options):
        (tmp_path / "data.csv").write_text(content)
        code = main(["separable", str(tmp_path / "data.csv"), *map(str, options)])
        return code, said()

    return run


def test_separable(run):
    code, output = run(APART, "--prove")
    assert code == 0
    assert "margin 5 (width 10)" in output
    assert "Proved" in output


def test_not_separable_names_rows_and_lines(run):
    code, output = run("x,kind\n0,a\n1,b\n2,a\n", "--json")
    witness = json.loads(output)["witness"]
    assert (code, witness["rows"], witness["lines"]) == (1, [0, 1, 2], [2, 3, 4])


def test_undecided(run, monkeypatch):
    monkeypatch.setattr(solve, "VERDICT_BUDGET", 0.0)
    case = CASES["hulls_touch"]()
    code, output = run("\n".join(",".join(map(repr, r)) for r in np.c_[case.X, case.y].tolist()))
    assert (code, "Undecided" in output) == (3, True)


def test_bad_input(run):
    assert run(APART, "--target", "kinds") == (
        2,
        "widemargin: There is no column 'kinds'. Did you mean 'kind'?\n",
    )
    assert main(["separable", "no such file"]) == 2


def test_raw_units_come_with_the_scale_finding(run):
    assert "Invisible: column 'year'" in run(BANK)[1]


def test_standardising_cannot_part_hulls_that_touch(run):
    assert run("x,y,c\n0,0,a\n12,9,a\n4,3,b\n7,0,b", "--scale", "standard")[0] == 1


def test_the_standardised_plane_is_given_in_the_units_of_the_file(run):
    report = json.loads(run(BANK, "--scale", "standard", "--json")[1])
    plane = report["hyperplane"]
    assert np.dot(plane["w"], [1000020, 2000]) + plane["b"] == pytest.approx(1)
    assert report["margin"] == pytest.approx(2.121320 / 2, rel=1e-6)


@pytest.mark.parametrize(
    "content",
    [APART, BANK, "x,k\n0,$a\n1,한$\n2,$a\n", "x,k\n0,a\n1,b\n", "1 1:1 5:2\n0 2:1\n0 3:1\n"],
)
def test_each_kind_of_picture_is_drawn(run, tmp_path, content):
    assert run(content, "--plot", tmp_path / "out.png")[0] < 2
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_pipe_works_and_scikit_learn_stays_unloaded():
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "separable", "-"]
    done = subprocess.run(command, input=APART, capture_output=True, text=True, check=True)
    assert "margin 5 " in done.stdout
    assert "sklearn" not in done.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "--help"]
    assert "numpy" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
