"""The hard-margin classifier."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from widemargin.data.convert import as_rows
from widemargin.data.labels import as_labels
from widemargin.data.scan import accurate_scores
from widemargin.models.pairs import PairwiseSupport, class_scores
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.certificate import Certificate, Status
from widemargin.training.hard_margin_pairs import separate_pairs


class HardMarginSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The exact hard-margin SVM, one against one for more than two classes."""

    def __init__(self, *, fit_intercept: bool = True, max_time: float | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.max_time = max_time

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Find the widest margins, or raise `NotSeparableError`."""
        deadline, rows = Deadline(self.max_time), as_rows(X)
        rows.require_finite()
        labels = as_labels(column_or_1d(y, warn=True), len(rows))
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"There is only one class, {classes.tolist()[0]!r}.")
        results: Any = separate_pairs(rows, classes, codes, self.fit_intercept, deadline)
        validate_data(self, X, skip_check_array=True)
        pairs = []
        for result in results:
            signs = np.where(labels[result.support] == result.classes[1], 1, -1)
            scale = result.hyperplane.norm * result.hyperplane.norm / result.weights.sum()
            pairs.append((result.support, signs * result.weights * scale))
        support = PairwiseSupport.gather(codes, len(classes), pairs)
        self.classes_ = classes
        self.support_, self.n_support_ = support.rows, support.counts
        self.support_vectors_ = rows.take(support.rows).matrix
        self.dual_coef_ = support.coefficients
        planes = [result.hyperplane for result in results]
        margins = np.array([result.margin for result in results])
        self.coef_ = np.array([plane.w for plane in planes])
        self.intercept_ = np.array([plane.b for plane in planes])
        self.hyperplane_ = planes[0] if len(planes) == 1 else planes
        self.margin_ = float(margins[0]) if len(planes) == 1 else margins
        self.certificate_ = Certificate.joint([result.certificate for result in results])
        if self.certificate_.status != Status.OPTIMAL:
            message = f"The fit stopped short of the widest margin: {self.certificate_}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> Floats:
        scores = self._class_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        winners = self._class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def _class_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        rows = as_rows(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        planes = zip(self.coef_, self.intercept_, strict=True)
        scores = np.column_stack([accurate_scores(rows, w, b) for w, b in planes])
        return class_scores(scores, len(self.classes_))
