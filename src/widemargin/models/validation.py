"""Whether a model's parts fit together. Compiled loops trust that they do, so a file is checked."""

from typing import Any

import numpy as np

from widemargin.kernels.functions import FUNCTIONS
from widemargin.models.kernel import KernelModel
from widemargin.models.predictor import Predictor


def require(condition: Any) -> None:
    if not condition:
        raise ValueError("its parts do not fit together")


def check_predictor(predictor: Predictor) -> None:
    classes, width = predictor.classes, predictor.n_columns
    require(width > 0 and (classes is None or (classes.ndim == 1 and len(classes) > 1)))
    require((predictor.kernel_model is None) != (predictor.linear_model is None))
    n_classes = 1 if classes is None else len(classes)
    n_scores = max(1, n_classes * (n_classes - 1) // 2)
    if model := predictor.linear_model:
        n_planes = n_classes if n_classes > 2 else 1
        require(model.planes.shape == (n_planes, width) and model.intercepts.shape == (n_planes,))
    if predictor.kernel_model:
        _check_kernel_model(predictor.kernel_model, width, n_classes, n_scores)
    if calibration := predictor.calibration:
        require(calibration.slopes.shape == calibration.offsets.shape == (n_scores,))
        require(calibration.n_classes == n_classes > 1)
        weights = calibration.class_weights
        require(weights is None or weights.shape == (n_classes,))


def _check_kernel_model(model: KernelModel, width: int, n_classes: int, n_scores: int) -> None:
    support, count = model.support, model.support.rows.size
    require(model.intercepts.shape == model.norms.shape == (n_scores,))
    require(support.rows.ndim == 1 and support.counts.shape == (n_classes,))
    require((support.counts >= 0).all() and sum(support.counts.tolist()) == count)
    require(support.coefficients.shape == (max(1, n_classes - 1), count))
    require(model.precedence is None or sorted(model.precedence.tolist()) == [*range(n_classes)])
    if model.vectors is None:  # precomputed
        require(model.planes is None and model.embedding is None)
        require(((support.rows >= 0) & (support.rows < width)).all())
        return
    matrix = model.vectors.matrix
    require(getattr(matrix, "shape", None) == (count, width) and matrix.dtype == np.float64)
    if model.embedding is None:
        require(getattr(model.planes, "shape", None) == (n_scores, width))
        require(model.planes.dtype == np.float64)
        return
    kernel, centre = model.embedding.kernel, model.embedding.centre
    require(model.planes is None and (centre is None or centre.shape == (width,)))
    require(0 <= model.embedding.density <= 1)
    require(0 <= kernel.kind < len(FUNCTIONS) and kernel.gamma >= 0 and 0 <= kernel.degree < 2**31)
