"""Whether a model's parts fit together. Compiled loops trust that they do, so a file is checked."""

from typing import Any

import numpy as np
from scipy import sparse

from widemargin.kernels.functions import FUNCTIONS
from widemargin.models.kernel import KernelModel
from widemargin.models.predictor import LocalModel, Predictor
from widemargin.models.scales import Scales


def require(condition: Any) -> None:
    if not condition:
        raise ValueError("its parts do not fit together")


def check_predictor(predictor: Predictor) -> None:
    if predictor.scales:
        _check_scales(predictor.scales, predictor.n_columns)
        predictor = predictor.on_features
    classes, width = predictor.classes, predictor.n_columns
    require(width > 0 and (classes is None or (classes.ndim == 1 and len(classes) > 1)))
    models = predictor.kernel_model, predictor.linear_model, predictor.local_model
    require(sum(model is not None for model in models) == 1)
    if predictor.local_model:
        _check_local_model(predictor.local_model, predictor)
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


def _check_scales(scales: Scales, width: int) -> None:
    count = scales.curved.size
    require(scales.n_columns == width > 0 and scales.knots.ndim == 2 and scales.knots.shape[1])
    require(scales.knots.shape == scales.heights.shape and len(scales.knots) == count)
    require(scales.owners.shape == scales.lows.shape == scales.highs.shape)
    for places, limit in ((scales.curved, width), (scales.straight, width), (scales.owners, count)):
        require(places.ndim == 1 and ((places >= 0) & (places < limit)).all())
    require(scales.factors.shape == scales.columns.shape and (scales.factors > 0).all())


def _check_local_model(model: LocalModel, whole: Predictor) -> None:
    tree, count = model.tree, len(model.cells) - 1
    require(sparse.issparse(tree.normals) and tree.normals.shape == (count, whole.n_columns))
    require(tree.offsets.shape == tree.overlaps.shape == (count,))
    require(tree.children.shape == (count, 2) and whole.calibration is None)
    # Each cell and each node but the root has one parent, which comes before it.
    expected = [*range(-count - 1, 0), *range(1, count)] if count else []
    require(sorted(tree.children.ravel().tolist()) == expected)
    require(((tree.children < 0) | (tree.children > np.arange(count)[:, None])).all())
    for cell in model.cells:
        require(cell.kernel_model and cell.kernel_model.vectors is not None)
        require(cell.n_columns == whole.n_columns and not (cell.finds_outliers or cell.scales))
        require(np.array_equal(cell.classes, whole.classes))  # type: ignore[arg-type]
        require(cell.has_probabilities == whole.has_probabilities)
        check_predictor(cell)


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
