"""Things that programs written for scikit-learn do, beyond its own checks."""

import numpy as np
import pytest
import sklearn
import xarray
from saved_models import THREE, X
from scipy import sparse
from sklearn import svm
from sklearn.utils._param_validation import InvalidParameterError

import widemargin as wm


@pytest.mark.parametrize("kind", [wm.SVC, wm.LinearSVC])
@pytest.mark.parametrize(
    "form",
    [xarray.DataArray, lambda X: xarray.DataArray(X).chunk(20), lambda X: X.astype(str).tolist()],
    ids=["xarray", "chunked xarray", "strings"],
)
def test_array_likes(kind, form):
    found = kind().fit(form(X), xarray.DataArray(THREE)).decision_function(form(X))
    assert np.array_equal(found, kind().fit(X, THREE).decision_function(X))


def test_planes_set_by_hand(tmp_path):
    theirs, ours = svm.LinearSVC().fit(X, THREE), wm.LinearSVC()
    ours.coef_, ours.intercept_, ours.classes_ = theirs.coef_, theirs.intercept_, theirs.classes_
    ours.save(tmp_path / "m")
    for model in (ours, wm.load(tmp_path / "m")):
        assert np.array_equal(model.predict(X), theirs.predict(X))
    with pytest.raises(ValueError, match="expecting 3"):
        ours.predict(X[:, :2])


def test_a_bad_parameter_raises_scikit_learn_s_own_error():
    with pytest.raises(InvalidParameterError):
        wm.SVC(C=-1).fit(X, THREE)


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_the_sparse_interface(interface):
    with sklearn.config_context(sparse_interface=interface):
        model = wm.SVC(kernel="linear").fit(sparse.csr_array(X), THREE)
        matrices = [model.support_vectors_, model.dual_coef_, model.coef_]
        matrices.append(wm.LinearSVC().fit(X, THREE).sparsify().coef_)
    assert all(isinstance(matrix, getattr(sparse, interface)) for matrix in matrices)
