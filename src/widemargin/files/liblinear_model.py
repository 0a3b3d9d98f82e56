"""LIBLINEAR's model file. With two classes its score favours the first, and ours the second."""

import itertools
import math
import os
from typing import Any

import numpy as np

from widemargin.data.dataset import MAX_CLASSES
from widemargin.data.rows import Rows
from widemargin.files.atomic import replacing
from widemargin.files.libsvm_model import reading_model_text, whole_labels
from widemargin.files.model_file import SavedEstimator
from widemargin.models.predictor import LinearModel, Predictor
from widemargin.models.probability import Calibration
from widemargin.models.validation import check_predictor

SIGNATURE = b"solver_type "
NUDGE = 1e-300  # on an intercept, so that a row of zeros goes to the class that LIBLINEAR gives it
# The parameters of each solver's model. Logistic regression predicts as an SVM's planes do.
CLASSIFIERS: dict[str, dict[str, Any]] = {
    "MCSVM_CS": {"multi_class": "crammer_singer"},
    "L1R_L2LOSS_SVC": {"penalty": "l1"},
    "L2R_L1LOSS_SVC_DUAL": {"loss": "hinge"},
    **{
        name: {}
        for name in ("L2R_L2LOSS_SVC", "L2R_L2LOSS_SVC_DUAL", "L2R_LR", "L1R_LR", "L2R_LR_DUAL")
    },
}
REGRESSORS: dict[str, dict[str, Any]] = {
    "L2R_L2LOSS_SVR": {"loss": "squared_epsilon_insensitive"},
    "L2R_L2LOSS_SVR_DUAL": {"loss": "squared_epsilon_insensitive"},
    "L2R_L1LOSS_SVR_DUAL": {},
}


def write_liblinear_model(path: str | os.PathLike[str], saved: SavedEstimator) -> None:
    predictor = saved.predictor
    classes, calibration = predictor.classes, predictor.calibration
    model = predictor.linear_model or predictor.kernel_model
    if model is None or model.planes is None or predictor.scales or predictor.finds_outliers:
        raise ValueError("LIBLINEAR's format is for linear classifiers and regressors.")
    if model.n_scores > 1 and (predictor.kernel_model or calibration):
        raise ValueError(
            "With more than two classes, LIBLINEAR can neither vote by pairs nor predict by "
            "probabilities. Fit LinearSVC without probabilities, or export to ONNX."
        )
    if saved.first_index == 0:
        raise ValueError("The model uses index 0, and LIBLINEAR's indices start at 1.")
    shift = calibration.threshold if calibration and calibration.decides else 0.0
    weights = np.column_stack([Rows(model.planes).dense(), model.intercepts - shift])
    solvers = REGRESSORS if classes is None else CLASSIFIERS
    solver = next(name for name, own in solvers.items() if own.items() <= saved.parameters.items())
    solver = "L2R_LR" if calibration and not calibration.decides else solver  # as it was read
    if solver == "MCSVM_CS" and len(weights) == 1:  # which keeps a plane for each of two classes
        weights = weights * [[1], [-1]]
    header = [f"solver_type {solver}", f"nr_class {2 if classes is None else len(classes)}"]
    if classes is not None:
        labels = whole_labels(classes[::-1] if len(classes) == 2 else classes, "LIBLINEAR")
        header.append(" ".join(["label", *map(str, labels.tolist())]))
    header += [f"nr_feature {predictor.n_columns}", "bias 1", "w"]
    lines = itertools.chain(header, (" ".join(map(repr, row)) for row in weights.T.tolist()))
    with replacing(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


def parse_liblinear_model(data: bytes, n_columns: int = 0) -> SavedEstimator:
    """The model, with at least `n_columns` columns. The file records no C or epsilon."""
    with reading_model_text(data, "LIBLINEAR", "w") as (header, body):
        solver, size = header["solver_type"][0], int(header["nr_class"][0])
        if solver not in CLASSIFIERS | REGRESSORS or not 2 <= size <= MAX_CLASSES:
            raise ValueError(f"{solver[:40]} with {size} classes is not supported")
        width, bias = int(header["nr_feature"][0]), float(header["bias"][0])
        shape = width + (bias >= 0), size if size > 2 or solver == "MCSVM_CS" else 1
        if (weights := np.array(body.split(), float)).size != math.prod(shape) or width < 1:
            raise ValueError(
                f"it has {weights.size} weights, where its header says {math.prod(shape)}"
            )
        planes, classes = weights.reshape(shape).T[: size if size > 2 else 1], None
        if solver in CLASSIFIERS:
            if len(set(labels := np.array(header["label"], int))) != size or len(labels) != size:
                raise ValueError(f"label should have {size} different numbers")
            classes, order = np.sort(labels), labels.argsort()
            nudges = (size - order) * NUDGE if len(planes) > 1 else [NUDGE * (order[0] == 0)]
            planes = planes[order] if len(planes) > 1 else planes * (1 if order[0] else -1)
        intercepts = planes[:, width] * bias if bias >= 0 else np.zeros(len(planes))
        intercepts = intercepts if classes is None else intercepts + nudges
        planes = np.pad(planes[:, :width], ((0, 0), (0, max(0, n_columns - width))))
        model, calibration = LinearModel(np.ascontiguousarray(planes), intercepts), None
        parameters = (CLASSIFIERS | REGRESSORS)[solver].copy()
        if "_LR" in solver and size == 2:
            calibration = Calibration(np.ones(1), np.zeros(1), 2, decides=False)
            parameters["probability"] = True
        predictor = Predictor(planes.shape[1], classes, None, calibration, linear_model=model)
        check_predictor(predictor)
    name = "LinearSVR" if classes is None else "LinearSVC"
    return SavedEstimator(name, parameters, predictor, {}, first_index=1)
