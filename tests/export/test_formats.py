import json
import shutil
import subprocess

import numpy as np
import pytest
from saved_models import TABLE, TWO, VALUES, X
from sklearn.datasets import dump_svmlight_file

import widemargin as wm
from widemargin.cli.main import main

ROWS = np.vstack([X, np.zeros(3)])
TARGETS = {"two": np.append(TWO, 0) * 3 - 1, "flipped": 2 - 3 * np.append(TWO, 0)}
TARGETS |= {
    "three": np.array([7, 2, 4])[np.append(X.argmax(axis=1), 1)],
    "values": np.append(VALUES, 0),
}
needs_tools = pytest.mark.skipif(
    not shutil.which("liblinear-train"), reason="needs liblinear-tools"
)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(target):
    dump_svmlight_file(ROWS, TARGETS[target], "data", zero_based=False)
    return TARGETS[target]


def their_predictions(*options):
    command = ["liblinear-predict", *options, "data", "model", "out"]
    subprocess.run(command, check=True, capture_output=True)
    return np.loadtxt("out", skiprows=len(options) // 2)


@needs_tools
@pytest.mark.parametrize("bias", ["-1", "2"])
@pytest.mark.parametrize(
    ("solver", "target"),
    [(s, t) for s in "013457" for t in ("two", "flipped", "three")]
    + [(s, "values") for s in ("11", "13")],
)
def test_liblinears_models_predict_as_it_does(solver, target, bias):
    write(target)
    subprocess.run(["liblinear-train", "-q", "-s", solver, "-B", bias, "data", "model"], check=True)
    model = wm.load("model")
    np.testing.assert_allclose(model.predict(ROWS), their_predictions(), atol=1e-5)
    if solver == "0" and target != "three":
        shares = their_predictions("-b", "1")[:, 1:]
        np.testing.assert_allclose(np.sort(model.predict_proba(ROWS)), np.sort(shares), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (wm.LinearSVC(), "two"),
        (wm.LinearSVC(fit_intercept=False), "two"),
        (wm.LinearSVC(penalty="l1"), "three"),
        (wm.LinearSVC(multi_class="crammer_singer"), "two"),
        (wm.LinearSVC(probability=True, class_weight={2: 9}), "two"),
        (wm.SVC(kernel="linear"), "flipped"),
        (wm.LinearSVR(), "values"),
    ],
)
def test_our_models_in_liblinears_format(model, target):
    model.fit(ROWS, write(target)).save("model", format="liblinear")
    np.testing.assert_allclose(wm.load("model").predict(ROWS), model.predict(ROWS))
    if shutil.which("liblinear-predict"):
        np.testing.assert_allclose(their_predictions(), model.predict(ROWS), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nr_feature 3", "nr_feature 999999999999", "it has 4 weights"),
        ("label 2 -1", "label 2 2", "2 different numbers"),
        ("bias 1\n", "", "no bias line"),
        ("\nw\n", "\nw\nx", "not valid"),
        ("L2R_L2LOSS_SVC", "OTHER", "OTHER with 2 classes is not supported"),
    ],
)
def test_a_damaged_file_is_refused(old, new, message, tmp_path):
    wm.LinearSVC().fit(ROWS, TARGETS["two"]).save(path := tmp_path / "model", format="liblinear")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        wm.load(path)


@pytest.mark.parametrize(
    ("model", "message"),
    [(wm.SVC(), "for linear"), (wm.SVC(kernel="linear"), "vote by pairs")],
)
def test_what_liblinear_cannot_hold(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(ROWS, TARGETS["three"]).save("model", format="liblinear")


@pytest.mark.parametrize(
    ("options", "format", "target"),
    [
        ("--no-scale", "libsvm", "three"),
        ("--no-scale --metric f1", "libsvm", "two"),
        ("--no-scale --task regress", "libsvm", "values"),
        ("--kernel linear", "liblinear", "three"),
        ("--kernel linear", "liblinear", "values"),
    ],
)
def test_the_command_exports_a_model_of_plain_numbers(options, format, target, said):
    write(target)
    assert main(f"fit data -o fitted --quiet {options}".split()) == 0
    said()
    assert main(["export", "fitted", "-o", f"out.{format}", "--json"]) == 0
    assert json.loads(said())["format"] == format
    np.testing.assert_allclose(
        wm.load(f"out.{format}").predict(ROWS), wm.load("fitted").predict("data")
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o out.txt", "Name the format"),
        ("-o out.libsvm", "no place for a table model's encoding"),
        ("-o fitted --format onnx", "overwrite an input"),
    ],
)
def test_the_command_refuses(words, message, said):
    wm.fit_table(TABLE, "value").save("fitted")
    assert main(["export", "fitted", *words.split()]) == 2
    assert message in said()
