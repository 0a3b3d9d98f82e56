"""Our fitted models as scikit-learn's own classes, whose private attributes this has to set."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from widemargin.data.rows import Rows, as_rows
from widemargin.files.model_file import SavedEstimator
from widemargin.kernels.cpu import CpuBlock
from widemargin.kernels.row_scaling import RowScaling
from widemargin.models.export import exportable
from widemargin.models.kernel import KernelModel
from widemargin.models.one_vs_one import Coefficients, PairwiseSupport, pair_table
from widemargin.models.predictor import LinearModel, Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Floats
from widemargin.tables.model import TableModel

_COUNTERPARTS = {"HardMarginSVC": "SVC", "SVCCV": "SVC", "SVRCV": "SVR"}


def as_sklearn(saved: SavedEstimator) -> Any:
    predictor = exportable(saved.predictor)
    if predictor.linear_model and predictor.calibration:  # only the kernel classes have those
        predictor = replace(
            predictor, linear_model=None, kernel_model=_by_pairs(predictor.linear_model)
        )
        saved = replace(saved, name="SVC", parameters={}, attributes={})
    estimator = getattr(svm, _COUNTERPARTS.get(saved.name, saved.name))()
    parameters = saved.parameters | ({"C": np.inf} if saved.name == "HardMarginSVC" else {})
    if saved.search:
        parameters |= {"C": saved.search.best.C, "gamma": saved.search.best.gamma or "scale"}
    # The fitted kernel, since the parameters may have been set anew.
    parameters |= {"kernel": predictor.kernel_name, **predictor.kernel_parameters}
    shared = estimator.get_params().keys() - {"probability", "dual"}
    estimator.set_params(**{k: v for k, v in parameters.items() if k in shared and v is not None})
    vars(estimator).update(saved.attributes, n_features_in_=predictor.n_columns)
    if saved.feature_names is not None:
        estimator.feature_names_in_ = saved.feature_names
    if predictor.classes is not None:
        estimator.classes_ = predictor.classes
    if isinstance(model := predictor.model, LinearModel):
        estimator.coef_ = (model.planes[0] if predictor.classes is None else model.planes).copy()
        estimator.intercept_ = model.intercepts.copy()
    else:
        _fill_kernel_estimator(estimator, predictor, model)
        if predictor.calibration and predictor.calibration.decides:
            return _deciding_by(predictor.calibration, estimator)
    return estimator


def _deciding_by(calibration: Calibration, estimator: Any) -> Any:
    """scikit-learn's `SVC` predicts by votes, so it goes inside a class that does otherwise."""
    if calibration.n_classes == 2:
        return _with_threshold(estimator, calibration.threshold)
    # An ensemble of one, with all the rows and columns, takes its member's likeliest class.
    wrapper = BaggingClassifier(estimator, n_estimators=1, bootstrap=False)
    member = copy.copy(estimator)
    if (names := vars(member).pop("feature_names_in_", None)) is not None:
        wrapper.feature_names_in_ = names
    vars(wrapper).update(
        estimator_=estimator,
        estimators_=[member],
        estimators_features_=[np.arange(estimator.n_features_in_)],
        n_features_in_=estimator.n_features_in_,
        classes_=estimator.classes_,
        n_classes_=calibration.n_classes,
    )
    return wrapper


def as_pipeline(table: TableModel) -> Any:
    """The target's scale goes into the coefficients."""
    predictor, scale = table.widest_predictor.on_features, table.target_scale
    model = (exportable(predictor) if predictor.local_model else predictor).model
    intercepts = model.intercepts * scale + table.target_centre
    name = (
        "SVC"
        if predictor.classes is not None
        else "OneClassSVM"
        if predictor.finds_outliers
        else "SVR"
    )
    steps = [FunctionTransformer(table.transform)]
    parameters: dict[str, Any] = table.settings | {"kernel": predictor.kernel_name}
    if isinstance(model, LinearModel):
        name, scaled = f"Linear{name}", LinearModel(model.planes * scale, intercepts)
        predictor = replace(predictor, linear_model=scaled)
    else:
        support = replace(model.support, coefficients=model.support.coefficients * scale)
        predictor = replace(
            predictor, kernel_model=replace(model, support=support, intercepts=intercepts)
        )
    if predictor.kernel_name == "laplace":
        step, predictor = _as_precomputed(predictor)
        steps.append(step)
    if (calibration := predictor.calibration) and table.threshold is not None:
        predictor = replace(predictor, calibration=replace(calibration, decides=False))
    estimator = as_sklearn(SavedEstimator(name, parameters, predictor, {}))
    if table.threshold is not None:
        estimator = _with_threshold(estimator, table.threshold)
    return make_pipeline(*steps, estimator)


def _as_precomputed(predictor: Predictor) -> tuple[Any, Predictor]:
    """scikit-learn lacks this kernel. So one step gives its values, and the model takes those."""
    model = predictor.kernel_model
    assert model is not None
    assert model.embedding is not None
    assert model.vectors is not None
    # With no support vectors, a column of zeros still gives the rows' number.
    vectors = model.vectors if len(model.vectors) else Rows(np.zeros((1, predictor.n_columns)))
    step = FunctionTransformer(partial(_kernel_values, model.embedding, vectors))
    support = replace(model.support, rows=np.arange(len(model.vectors)))
    model = replace(model, support=support, vectors=None, embedding=None)
    return step, replace(predictor, n_columns=len(vectors), kernel_model=model)


def _kernel_values(scaling: RowScaling, vectors: Rows, X: Any) -> Floats:
    one, other = (
        CpuBlock.of(scaling, own, np.arange(len(own)), np.float64) for own in (as_rows(X), vectors)
    )
    return one.block(other)


def _with_threshold(estimator: Any, threshold: float) -> Any:
    wrapper = FixedThresholdClassifier(
        estimator, threshold=threshold, response_method="decision_function"
    )
    wrapper.estimator_ = estimator
    return wrapper


def _by_pairs(model: LinearModel) -> KernelModel:
    """The same scores, with each class's plane as its one support vector."""
    planes, intercepts = model.planes, model.intercepts
    if len(planes) == 1:
        planes, intercepts = np.vstack([0 * planes, planes]), np.append(0, intercepts)
    size, (first, second) = len(planes), pair_table(len(planes))
    places, signs = np.tile(np.arange(len(first)), 2), np.repeat([1.0, -1.0], len(first))
    found = Coefficients(places, np.append(first, second), signs)
    support = PairwiseSupport.gather(np.arange(size), size, found)
    vectors = Rows(sparse.csr_array(planes))  # which scikit-learn applies to any rows
    between = support.by_score() @ vectors.matrix
    shifts = intercepts[first] - intercepts[second]
    return KernelModel(support, shifts, model.norms, vectors, planes=between)


def _fill_kernel_estimator(estimator: Any, predictor: Predictor, model: KernelModel) -> None:
    support, calibration, classes = model.support, predictor.calibration, predictor.classes
    vectors = np.empty((0, 0)) if model.vectors is None else model.vectors.matrix.copy()
    sign = -1 if classes is not None and len(classes) == 2 else 1  # LIBSVM's, within
    stored: Any = np.array
    if is_sparse := sparse.issparse(vectors):
        vectors, stored = _csr32(vectors), _full_csr
    n_support = support.counts if classes is not None else np.repeat(support.counts, 2)
    vars(estimator).setdefault("shape_fit_", (len(support.rows), predictor.n_columns))
    vars(estimator).setdefault("class_weight_", np.ones(0 if classes is None else len(classes)))
    vars(estimator).update(
        support_=support.rows.astype(np.int32),
        support_vectors_=vectors,
        dual_coef_=stored(support.coefficients),
        intercept_=model.intercepts.copy(),
        fit_status_=0,
        _sparse=is_sparse,
        _n_support=n_support.astype(np.int32),
        _dual_coef_=stored(sign * support.coefficients),
        _intercept_=sign * model.intercepts,
        _gamma=model.embedding.kernel.gamma if model.embedding else 0.0,
        _probA=-calibration.slopes if calibration else np.empty(0),
        _probB=-sign * calibration.offsets if calibration else np.empty(0),
        _effective_probability=calibration is not None,
    )
    if calibration:
        estimator.probability = True
    if predictor.finds_outliers:
        estimator.offset_ = -model.intercepts


def _csr32(matrix: Any) -> Any:
    arrays = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_matrix(arrays, shape=matrix.shape)


def _full_csr(values: Any) -> Any:
    """With its zeros stored, since scikit-learn hands LIBSVM the stored values as a dense array."""
    matrix = sparse.csr_matrix(np.ones(values.shape))
    matrix.data[:] = values.ravel()
    return matrix
