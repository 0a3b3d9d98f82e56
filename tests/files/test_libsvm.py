"""LIBSVM's indices, exports that answer as the model does, and the recipe from `svm-train`."""

import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

import widemargin as wm

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs libsvm-tools")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

ZERO_BASED = """svm_type c_svc
kernel_type linear
nr_class 2
total_sv 2
rho 0
label 1 -1
nr_sv 1 1
SV
1 0:1 1:1
-1 2:1
"""
rng = np.random.default_rng(0)
X, UNSEEN = rng.normal(size=(300, 4)), rng.normal(size=(1000, 4))
VALUES = 5 * X[:, 0] + 3 * rng.normal(size=300)
TWO, SEVEN = (VALUES > 3) * 1, rng.permutation(7)[rng.integers(0, 7, 300)]


def dump(name, X, y=None, zero_based=False):
    dump_svmlight_file(X, np.zeros(len(X)) if y is None else y, name, zero_based=zero_based)


def ours(run, words):
    run(f"predict {words} -o o.csv")
    return np.loadtxt("o.csv", skiprows=1, delimiter=",", usecols=0)


def libsvm(command):
    subprocess.run(command.replace(" ", " -q ", 1).split(), check=True)


def theirs(model, data, flags=""):
    libsvm(f"svm-predict {flags} {data} {model} out")
    return np.loadtxt("out", skiprows=1 if flags else 0, usecols=0)


def test_indices_match_literally_and_survive_a_save(run):
    Path("m").write_text(ZERO_BASED)
    Path("d").write_text("1 1:1\n-1 2:1\n")
    wm.load("m").save("ours")
    wm.load("ours").save("again", "libsvm")
    assert [ours(run, f"{name} d").tolist() for name in ("m", "ours", "again")] == [[1, -1]] * 3
    assert " 0:1.0 1:1.0" in Path("again").read_text()


def test_an_estimator_s_index_base_is_settled_by_its_width_or_asked_for(run):
    (model := wm.SVC().fit(X, TWO)).save("m")
    for base in (0, 1):
        dump("d", UNSEEN, zero_based=not base)
        assert_array_equal(ours(run, "m d"), model.predict(UNSEEN))
    dump("d", hollow := UNSEEN * [0, 1, 1, 1], zero_based=True)
    assert "--index-base 0 or --index-base 1" in run("predict m d", 2)
    assert_array_equal(ours(run, "m d --index-base 0"), model.predict(hollow))
    dump("d", UNSEEN, zero_based=True)
    assert "Line 1 uses index 0" in run("predict m d --index-base 1", 2)


@pytest.mark.parametrize("place", [0, 5], ids=["index 0", "beyond"])
def test_indices_that_an_rbf_model_lacks_count_in_its_distances(run, place):
    (model := wm.OneClassSVM(nu=0.1, gamma=0.2).fit(X)).save("m", "libsvm")
    wider = np.pad(UNSEEN, ((0, 0), (1, 1)))
    wider[:, place] = rng.normal(size=1000) * 2
    dump("d", wider, zero_based=True)
    expected = wm.OneClassSVM(nu=0.1, gamma=0.2).fit(np.pad(X, ((0, 0), (1, 1)))).predict(wider)
    assert (expected != model.predict(UNSEEN)).mean() > 0.3
    assert_array_equal(ours(run, "m d"), expected)


@needs_libsvm
@pytest.mark.parametrize("flags", ["-t 0", "-t 2", "-b 1"])
def test_tied_votes_go_libsvm_s_way_through_every_export(run, flags):
    dump("train", X, SEVEN), dump("d", UNSEEN)
    libsvm(f"svm-train {flags} train m")
    expected, model = theirs("m", "d"), wm.load("m")
    model.save("ours"), wm.load("ours").save("again", "libsvm")
    assert_array_equal(model.predict(UNSEEN), expected)
    assert_array_equal(model.to_sklearn().predict(UNSEEN), expected)
    assert_array_equal(theirs("again", "d"), expected)
    assert_array_equal(ours(run, "ours d"), expected)
    if flags == "-b 1":
        assert (ours(run, "m d --probability") == theirs("m", "d", "-b 1")).mean() > 0.99


@pytest.mark.parametrize("class_weight", [None, {1: 4}])
def test_a_decision_by_probability_is_exported(run, class_weight):
    model = wm.SVC(C=0.05, probability=True, class_weight=class_weight, random_state=0).fit(X, TWO)
    expected = model.predict(UNSEEN)
    assert (expected != (model.decision_function(UNSEEN) > 0)).any()
    model.save("m", "libsvm")
    for other in (wm.load("m"), pickle.loads(pickle.dumps(model.to_sklearn()))):
        assert_array_equal(other.predict(UNSEEN), expected)
        assert other.predict_proba(UNSEEN) == pytest.approx(model.predict_proba(UNSEEN), abs=6e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_table_s_probabilities_are_exported(kernel, n_classes):
    table = {"a": X[:, 0], "b": X[:, 1], "y": np.digitize(VALUES, [3, -3][: n_classes - 1][::-1])}
    model = wm.fit_table(table, kernel=kernel, probability=True)
    pipeline = wm.to_sklearn(model)
    assert (pipeline.predict(table) == model.predict(table)).mean() > 0.99
    assert pipeline.predict_proba(table) == pytest.approx(model.predict_proba(table), abs=6e-3)


def test_a_sparse_table_is_exported():
    table = {"x": X[:, 0], "kind": [f"k{n % 25}" for n in range(300)], "y": TWO}
    model = wm.fit_table(table)
    assert_array_equal(wm.to_sklearn(model).predict(table), model.predict(table))


def test_the_fitted_kernel_is_exported_whatever_was_set_since():
    model = wm.SVC(kernel="poly", degree=2).fit(X, TWO).set_params(kernel="rbf", degree=5)
    assert_array_equal(model.to_sklearn().predict(UNSEEN), model.predict(UNSEEN))


@pytest.mark.parametrize(
    ("options", "offset", "message"),
    [
        ({"break_ties": True}, 0, "break_ties=False"),
        ({"probability": True, "class_weight": {0: 3}}, 0, "class weight × probability"),
        ({"kernel": "linear"}, 1.7e9, "far from the origin"),
    ],
)
def test_what_libsvm_would_answer_otherwise_is_refused(run, options, offset, message):
    with pytest.raises(ValueError, match=message):
        wm.SVC(**options).fit(X + offset, SEVEN).save("m", "libsvm")
    assert not Path("m").exists()


@needs_libsvm
@pytest.mark.parametrize(
    ("flags", "options", "y"),
    [
        ("", "", TWO),
        ("-c 8 -g 0.7", "-C 8 --gamma 0.7", SEVEN),
        ("-t 0", "--kernel linear", TWO),
        ("-t 0", "--kernel linear", np.digitize(VALUES, [-3, 3])),
        ("-t 1 -d 2 -r 1", "--kernel poly --degree 2 --coef0 1", TWO),
        ("-t 3 -r -1", "--kernel sigmoid --coef0 -1", TWO),
        ("-w1 5", "--class-weight 1=5", TWO),
        ("-b 1", "--probability", TWO),
        ("-s 3 -p 2", "--task regress --epsilon 2", VALUES),
        ("-s 3 -t 0", "--task regress --kernel linear", VALUES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_manual_s_recipe_gives_svm_train_s_model(run, flags, options, y):
    spread = np.eye(12)[[0, 1, 5, 11]]  # some indices are skipped, and new rows use one of them
    dump("train", X @ spread, y), dump("d", UNSEEN @ spread + 0.7 * np.eye(12)[3])
    libsvm(f"svm-train -e 1e-5 {flags} train theirs")
    run(f"fit train --no-scale --gamma auto {options} -o m")
    found, expected = ours(run, "m d"), theirs("theirs", "d", flags * (flags == "-b 1"))
    assert np.isclose(found, expected, atol=0.02).mean() > (0.98 if flags == "-b 1" else 0.996)


def test_a_pipeline_counts_the_indices_that_its_table_model_does(run):
    dump("train", X, TWO), dump("d", np.hstack([UNSEEN, 2 * UNSEEN[:, :1]])), dump("same", UNSEEN)
    pipeline = wm.to_sklearn(model := wm.fit_table("train", scale=False))
    for name in ("d", "same"):
        assert_array_equal(pipeline.predict(name), model.predict(name))
