import datetime
import hashlib
import json
import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from saved_models import FILES, FIXTURES, MODELS, THREE, TWO, VALUES, X, outputs
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import widemargin as wm
from widemargin.files.model_file import SIGNATURE, VERSION

BODY = len(SIGNATURE) + 4 + 32
needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="needs libsvm-tools")


def assert_close(found, expected, tolerance=1e-9):
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, atol=tolerance)
        else:
            assert found[name].tolist() == list(values)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same_bit_for_bit(name, tmp_path):
    fit, data = MODELS[name]
    wm.save(model := fit(), tmp_path / "m")
    loaded = wm.load(tmp_path / "m")
    assert (type(loaded), str(loaded)) == (type(model), str(model))
    for method, values in outputs(model, data).items():
        again = getattr(loaded, method)(data)
        assert again.dtype == values.dtype
        assert np.array_equal(again, values)
    assert {key for key in vars(model) if key[0] != "_"} <= set(vars(loaded))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_format_version_still_opens(path, tmp_path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    wm.load(path).save(tmp_path / "migrated")
    for model in map(wm.load, (path, tmp_path / "migrated")):
        assert_close(outputs(model, MODELS[path.stem][1]), expected)


def test_every_format_version_has_fixtures():
    assert {path.parent.name for path in FILES} == {f"version-{n + 1}" for n in range(VERSION)}
    assert {path.stem for path in FILES if path.parent.name == f"version-{VERSION}"} == set(MODELS)


def test_version_1_s_probabilities_ignore_its_class_weights():
    model = wm.load(FIXTURES / "version-1/svc.model")
    model.class_weight_ = np.array([1.0, 100.0, 1.0])
    assert np.array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])


def test_names_are_kept(tmp_path):
    frame = pd.DataFrame(X, columns=["키", "b", "c"])
    wm.SVCCV(Cs=[1], gammas=[1], cv=KFold(2)).fit(frame, TWO).save(tmp_path / "m")
    loaded = wm.load(tmp_path / "m")
    assert loaded.feature_names_in_.tolist() == ["키", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame[["b", "c", "키"]])


def test_what_cannot_be_saved(tmp_path):
    for model, error, message in [
        (wm.SVC(), NotFittedError, "not fitted"),
        (wm.SVC(kernel=lambda a, b: a @ b.T).fit(X, TWO), ValueError, "callable kernel"),
        (svm.SVC(), TypeError, "widemargin's models"),
    ]:
        with pytest.raises(error, match=message):
            wm.save(model, tmp_path / "m")
    with pytest.raises(ValueError, match="whole numbers"):
        wm.SVC().fit(X, THREE).save(tmp_path / "m", "libsvm")
    assert not list(tmp_path.iterdir())


def resealed(data):
    return data[: BODY - 32] + hashlib.sha256(data[BODY:]).digest() + data[BODY:]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged or cut short"),
        (lambda data: data[:20], "damaged or cut short"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged or cut short"),
        (lambda data: data + b"\n", "damaged or cut short"),
        (lambda data: b"", "not a widemargin"),
        (lambda data: pickle.dumps(svm.SVC()), "not a widemargin"),
        (lambda data: SIGNATURE + b"\x09\0\0\0" + data[BODY - 32 :], "version 9.*Upgrade"),
        (lambda data: resealed(data.replace(b"n_columns\x03", b"n_columns\x04")), "do not fit"),
        (lambda data: resealed(data.replace(b"<f8", b"<i8")), "not valid"),
        (lambda data: resealed(data.replace(b"<f8", b"|O8")), "not valid"),
        (lambda data: resealed(data.replace(b"\xa3SVC", b"\xa3abs")), "no valid abs"),
        (lambda data: resealed(data[:BODY] + b"\x81\xa5model" + b"\x91" * 10**6), "not valid"),
    ],
)
def test_a_bad_file_is_refused(spoil, message, tmp_path):
    (tmp_path / "m").write_bytes(spoil((FIXTURES / "version-1/svc.model").read_bytes()))
    with pytest.raises(ValueError, match=message):
        wm.load(tmp_path / "m")


NOT_EXPORTED = {
    "svc-weighted-probabilities",
    "svc-tanimoto",
    "local-svc",
    "local-svr-cv",
    "svr-cv-scales",
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", sorted(set(MODELS) - NOT_EXPORTED))
def test_scikit_learn_computes_the_same(name):
    fit, data = MODELS[name]
    theirs, expected = wm.to_sklearn(model := fit()), outputs(model, data)
    assert type(theirs).__module__.startswith("sklearn.")
    found = outputs(pickle.loads(pickle.dumps(theirs)), data)
    if "predict_proba" in expected:  # scikit-learn couples the pairs more roughly
        np.testing.assert_allclose(found["predict_proba"], expected.pop("predict_proba"), atol=5e-3)
    assert_close(found, expected)


def libsvm_predicts(folder, y, *flags):
    dump_svmlight_file(X, y, str(folder / "data"), zero_based=False)
    subprocess.run(["svm-predict", "-q", *flags, "data", "m", "out"], cwd=folder, check=True)
    return np.loadtxt(folder / "out", skiprows=len(flags) // 2)


FOUR = np.array([7, -2, 30, 1])[2 * TWO + (X[:, 2] > 0)]
EXPORTS = {
    "two classes": (wm.SVC(kernel="linear"), TWO),
    "four classes": (wm.NuSVC(nu=0.3, kernel="poly", coef0=0.5), FOUR),
    "hard": (wm.HardMarginSVC(kernel="rbf"), FOUR),
    "values": (wm.SVR(), VALUES),
    "outliers": (wm.OneClassSVM(kernel="sigmoid", gamma=0.01, coef0=0.1), TWO),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_libsvm_s_format_gives_the_model_back(name, tmp_path):
    model = EXPORTS[name][0].fit(X, EXPORTS[name][1])
    model.save(tmp_path / "m", "libsvm")
    loaded = wm.load(tmp_path / "m")
    assert np.array_equal(loaded.support_vectors_.toarray(), model.support_vectors_)
    assert_close(outputs(loaded, X), outputs(model, X))
    if name in ("two classes", "four classes"):
        assert loaded.margin_ == pytest.approx(model.margin_, rel=1e-6)


@needs_libsvm
@pytest.mark.parametrize("name", EXPORTS)
def test_libsvm_reads_ours(name, tmp_path):
    model, y = EXPORTS[name]
    model.fit(X, y).save(tmp_path / "m", "libsvm")
    assert libsvm_predicts(tmp_path, y) == pytest.approx(model.predict(X), abs=1e-12)


@needs_libsvm
@pytest.mark.parametrize("y", [TWO, FOUR], ids=["two", "four"])
def test_libsvm_reads_our_probabilities(y, tmp_path):
    model = wm.SVC(probability=True, random_state=0).fit(X, y)
    model.save(tmp_path / "m", "libsvm")
    theirs = libsvm_predicts(tmp_path, y, "-b", "1")[:, 1:]
    np.testing.assert_allclose(theirs, model.predict_proba(X), atol=5e-3)


@needs_libsvm
@pytest.mark.parametrize(
    ("flags", "y"),
    [
        ("-t 0", TWO),
        ("-t 2", 1 - TWO),
        ("-t 0", FOUR),
        ("-s 1 -n 0.3 -t 1 -r 1", -FOUR),
        ("-s 3 -t 3", VALUES),
        ("-s 4", VALUES),
        ("-s 2", TWO),
        ("-b 1", TWO),
        ("-b 1", 1 - TWO),
        ("-b 1", FOUR),
    ],
)
def test_we_read_libsvm_s(flags, y, tmp_path):
    dump_svmlight_file(X, y, str(tmp_path / "data"), zero_based=False)
    subprocess.run(["svm-train", "-q", *flags.split(), "data", "m"], cwd=tmp_path, check=True)
    model = wm.load(tmp_path / "m")
    if flags == "-b 1":
        theirs = libsvm_predicts(tmp_path, y, "-b", "1")[:, 1:]
        labels = np.array((tmp_path / "out").read_text().split("\n")[0].split()[1:], int)
        np.testing.assert_allclose(model.predict_proba(X), theirs[:, labels.argsort()], atol=5e-3)
    else:
        assert model.predict(X) == pytest.approx(libsvm_predicts(tmp_path, y), abs=1e-9)


def test_libsvm_support_vectors_are_exact_and_a_cut_file_is_refused(tmp_path):
    wm.SVC().fit([[1700000011.0], [1700000001.0]], [0, 1]).save(path := tmp_path / "m", "libsvm")
    assert wm.load(path).support_vectors_.data.tolist() == [1700000011, 1700000001]
    whole = path.read_bytes()
    for length in range(9, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="LIBSVM model file"):
            wm.load(path)


def write_sheet(path):
    """What version 1 read by way of text: times, dates and fractions as categories, and errors."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet, clock = book.add_worksheet(), book.add_format({"num_format": "hh:mm"})
        sheet.write_row(0, 0, ["shift", "day", "size", "note", "born", "y"])
        for n in range(60):
            sheet.write_datetime(n + 1, 0, datetime.time(8 + n % 4), clock)
            cells = [datetime.date(2020, 1, 1 + n % 3), n % 5 + 0.125, ["#REF!", "u"][n % 7 > 2]]
            sheet.write_row(n + 1, 1, [*cells, f"1/13/{69 + n % 9}", "ab"[n % 2]])
    return path


def test_a_sheet_s_model_of_version_1_answers_as_it_did(tmp_path):
    model = wm.load(FIXTURES / "sheet-version-1.model")
    assert model.signed_distance(write_sheet(tmp_path / "d.xlsx"))[:4] == pytest.approx(
        [-0.174629061, 0.174639387, -0.174635457, 0.174606257]
    )
