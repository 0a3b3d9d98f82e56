"""What the kernel classifiers share: one against one, voting and the margin's geometry."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from widemargin.data.rows import Rows
from widemargin.distributed.collections import collected, lazy_on_dask
from widemargin.estimators.base import fitting
from widemargin.estimators.kernel_base import KernelEstimator
from widemargin.estimators.mixins import Classifier
from widemargin.estimators.validation import check_classes, check_targets
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.models.pairs import PairwiseSupport, class_scores
from widemargin.runtime.arrays import Array, Floats
from widemargin.training.class_weights import class_weights
from widemargin.training.classification import Labelling, fit_pairs
from widemargin.training.task import Fitter


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(Classifier, KernelEstimator):
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    @fitting
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a machine to each pair of classes. A row of weight 0 counts as absent."""
        X, y, sample_weight = collected(X, y, sample_weight)
        space = self._space(X, sample_weight, has_intercept=getattr(self, "fit_intercept", True))
        classes, codes = check_classes(check_targets(self, y, len(space.weights)))
        factors = class_weights(getattr(self, "class_weight", None), classes, codes, space.weights)
        labelling = Labelling(classes, codes, space.weights * factors[codes], factors)
        fitter, seed = self._fitter(labelling, space.weights), self._calibration_seed()
        with self._solving() as (settings, progress):
            machines, self._calibration = fit_pairs(
                space, labelling, fitter, settings, progress, self._previous_guesses(), seed
            )
        self.classes_, self.class_weight_ = classes, factors
        pairs = [(machine.rows, machine.coefficients) for machine in machines]
        self._adopt(space, PairwiseSupport.gather(codes, len(classes), pairs), machines)
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs.

        If probabilities were fitted, it is the one with the highest class weight × probability.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if not hasattr(self, "_model"):  # the check takes as long as a small prediction
            check_is_fitted(self)
        if self._calibration and self._calibration.decides:
            codes = self._scores(X, self._calibration.winners)
        else:
            winners = partial(self._model.winners, break_ties=self.break_ties)
            codes = self._scores(X, winners, signs_only=not self.break_ties)
        return np.asarray(self.classes_[codes])

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score that is positive for the second.

        With more, a score for each class ("ovr") or for each pair of classes ("ovo").
        """
        return self._scores(X, self._decisions)

    @lazy_on_dask
    def signed_distance(self, X: Any) -> Floats:
        """The distance from the boundary in the kernel's space; a column a pair, if several."""
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = self._scores(X) / self._model.norms
        return distances[:, 0] if len(self.classes_) == 2 else distances

    @property
    def margin_(self) -> Any:
        """1/‖w‖, half the width of the band; an array over the pairs if there are several."""
        check_is_fitted(self)
        with np.errstate(divide="ignore"):
            margins = 1 / self._model.norms
        return float(margins[0]) if len(margins) == 1 else margins

    @property
    def hyperplane_(self) -> Any:
        """The boundary, with the linear kernel; a list over the pairs if there are several."""
        check_is_fitted(self)
        if self._model.planes is None:
            raise AttributeError("hyperplane_ is only available when using a linear kernel")
        return hyperplanes(self._model.planes, self._model.intercepts)

    def _decisions(self, scores: Floats) -> Floats:
        if len(self.classes_) == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        return class_scores(scores, len(self.classes_), break_ties=True)

    def _fitter(self, labelling: Labelling, sample_weights: Floats) -> Fitter:
        raise NotImplementedError

    def _calibration_seed(self) -> int | None:
        return None


def hyperplanes(planes: Any, intercepts: Floats) -> Any:
    """One plane or a list of them, with None where w is zero."""
    planes = Rows(planes).dense()
    found = [Hyperplane(w, b) if w.any() else None for w, b in zip(planes, intercepts, strict=True)]
    return found[0] if len(found) == 1 else found
