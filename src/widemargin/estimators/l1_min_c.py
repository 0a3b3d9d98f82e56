"""Where a path of L1 models should start."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widemargin.data.labels import as_labels
from widemargin.data.rows import as_rows
from widemargin.estimators.validation import check_classes


def l1_min_c(
    X: Any,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:
    """The largest C at which an L1-penalised classifier has no non-zero weight.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    y : array-like of shape (n,)
    loss : {"squared_hinge", "log"}, default="squared_hinge"
    fit_intercept : bool, default=True
    intercept_scaling : float, optional
        As for `LinearSVC`. A penalised intercept counts as a weight; a free one does not.

    Examples
    --------
    >>> l1_min_c([[0], [2]], [0, 1])
    0.25
    """
    if loss not in ("squared_hinge", "log"):
        raise ValueError(f"loss must be 'squared_hinge' or 'log', not {loss!r}.")
    rows = as_rows(X)
    rows.require_finite()
    classes, codes = check_classes(as_labels(y, len(rows)))
    steepest = 0.0
    for code in range(len(classes)):
        residuals = (codes == code) * 2.0 - 1
        if fit_intercept and intercept_scaling is None:
            residuals -= residuals.mean()
        elif fit_intercept and intercept_scaling:
            steepest = max(steepest, abs(residuals.sum() * intercept_scaling))
        steepest = max(steepest, np.abs(rows.weighted_sum(residuals)).max())
    if not steepest:
        raise ValueError("Ill-posed l1_min_c calculation: l1 will always select zero coefficients.")
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
