"""What LIBSVM's format and scikit-learn, which wraps LIBSVM, need of a model to answer as it does.

LIBSVM lists the classes as it met them, and gives a tied vote to the earlier. Ours are sorted.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from widemargin.models.kernel import KernelModel
from widemargin.models.one_vs_one import Coefficients, PairwiseSupport, pair_places, pair_table
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import EPSILON, Indices

VISIBLE = 1e-3  # a rounding error, as a share of the scores' range


def exportable(predictor: Predictor) -> Predictor:
    """The same model with its classes in order of precedence, or an error if it cannot be had."""
    if predictor.local_model:
        raise ValueError(
            "Neither LIBSVM nor scikit-learn has a model with an SVM for each cell. "
            "Save it in widemargin's own format."
        )
    if predictor.scales:
        raise ValueError(
            "Neither LIBSVM's format nor scikit-learn's SVMs have a place for learned scales. "
            "Save the model in widemargin's own format."
        )
    model, calibration = predictor.kernel_model, predictor.calibration
    if model is not None and model.planes is not None:
        _require_exact_sums(model)
    if model and model.embedding and not model.embedding.kernel.function.libsvm_name:
        raise ValueError(
            f"Neither LIBSVM nor scikit-learn has the {predictor.kernel_name} kernel. "
            "Save the model in widemargin's own format."
        )
    if predictor.classes is None or len(predictor.classes) == 2:
        return predictor
    if calibration and calibration.is_weighted:
        raise ValueError(
            "This model predicts by class weight × probability, which with more than two classes "
            "neither LIBSVM nor scikit-learn can do. Fit it without one of the two to export it. "
            "Some metrics imply class weights."
        )
    if model is None or model.precedence is None:
        return predictor
    return with_class_order(predictor, model.precedence)


def with_class_order(predictor: Predictor, order: Indices) -> Predictor:
    """The same kernel classifier, with its classes listed in this order."""
    model, calibration, size = predictor.kernel_model, predictor.calibration, len(order)
    assert model is not None
    assert predictor.classes is not None
    positive, negative = order[pair_table(size)]
    places = pair_places(positive, negative, size)
    signs = np.where(pair_table(size)[0, places] == positive, 1.0, -1.0)
    table = model.support.by_score()[places].tocoo()
    found = Coefficients(table.row, table.col, table.data * signs[table.row])
    support = PairwiseSupport.gather(order.argsort().repeat(model.support.counts), size, found)
    precedence = np.arange(size) if model.precedence is None else model.precedence
    model = replace(
        model,
        support=replace(support, rows=model.support.rows[support.rows]),
        intercepts=signs * model.intercepts[places],
        norms=model.norms[places],
        vectors=None if model.vectors is None else model.vectors.take(support.rows),
        planes=None if model.planes is None else sparse.diags_array(signs) @ model.planes[places],
        precedence=order.argsort()[precedence],
    )
    if calibration:
        slopes, offsets = calibration.slopes[places], signs * calibration.offsets[places]
        calibration = replace(calibration, slopes=slopes, offsets=offsets)
    classes = predictor.classes[order]
    return replace(predictor, classes=classes, calibration=calibration, kernel_model=model)


def _require_exact_sums(model: KernelModel) -> None:
    """LIBSVM has no w. It sums over the support vectors, and far from the origin that cancels."""
    assert model.vectors is not None
    if not len(model.vectors):
        return
    errors = EPSILON * np.sqrt(model.support.by_score() ** 2 @ model.vectors.squared_norms() ** 2)
    some = model.vectors.take(slice(None, None, 1 + len(model.vectors) // 64))
    if errors.max() > VISIBLE * np.ptp(np.append(model.scores(some), [-1, 1])):
        raise ValueError(
            "LIBSVM and scikit-learn would lose this linear model's scores to rounding, as its "
            "support vectors are so far from the origin. Standardise X, and fit it again."
        )
