"""The examples in the manual and the docstrings run, and print what they show."""

import doctest
import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import widemargin
from widemargin.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>>" in path.read_text()
]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize("page", pages_with("pycon"))
def test_python_examples(page):
    test = doctest.DocTestParser().get_doctest(
        "\n".join(blocks(page, "pycon")), {}, page.name, "", 0
    )
    assert doctest.DocTestRunner(optionflags=FLAGS).run(test).failed == 0


@pytest.mark.parametrize("page", pages_with("console"))
def test_command_examples(page, said):
    for example in "".join(blocks(page, "console")).split("$ widemargin ")[1:]:
        command, _, shown = example.partition("\n")
        code, printed = main(shlex.split(command)), said()
        assert code == 0, printed
        assert doctest.OutputChecker().check_output(shown, printed, FLAGS), printed


def test_the_searchlight_on_nilearns_objects():
    import nibabel
    from sklearn.model_selection import LeaveOneGroupOut

    labels, volumes = np.arange(40) % 2, np.random.default_rng(0).normal(size=(6, 2, 2, 40))
    volumes[0] += 3 * labels
    mask, images = (
        nibabel.Nifti1Image(v, np.diag([3, 3, 3, 1])) for v in (volumes[..., 0] ** 0, volumes)
    )
    names = {"mask": mask, "images": images, "labels": labels, "runs": np.arange(40) // 10}
    names |= {"np": np, "wm": widemargin, "LeaveOneGroupOut": LeaveOneGroupOut}
    exec(blocks(ROOT / "docs/many-fits.md", "python")[0], names)
    accuracy = nibabel.load("accuracy.nii.gz").get_fdata()
    assert accuracy[0].min() > 0.9 > accuracy[3:].max()


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module):
    assert doctest.testmod(importlib.import_module(module), optionflags=FLAGS).failed == 0


def test_the_tutorial_pictures(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pictures", "."])
    for script in (ROOT / "examples").glob("*_pictures.py"):
        runpy.run_path(script)
    assert {path.name for path in Path().glob("*.png")} == set(
        re.findall(r"images/(.*)\)", (ROOT / "docs" / "tutorial.md").read_text())
    )


def test_the_demo(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo", "out.png"])
    runpy.run_path(ROOT / "examples" / "breast_cancer.py")
    assert "margin 4.137136843e-05" in capsys.readouterr().out
    assert Path("out.png").stat().st_size > 10_000


def test_the_api_reference_is_current():
    page = runpy.run_path(ROOT / "docs" / "make_api.py")["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "run: make api"
