"""An estimator as a model file holds it, which can be read without scikit-learn."""

from dataclasses import dataclass
from typing import Any

from widemargin.models.predictor import Predictor
from widemargin.models.soundness import check_predictor, require
from widemargin.runtime.arrays import Array
from widemargin.tuning.result import Search

KIND = "estimator"


@dataclass(frozen=True, eq=False)
class SavedEstimator:
    name: str  # of its class
    parameters: dict[str, Any]
    predictor: Predictor
    attributes: dict[str, Any]  # the fitted ones that the predictor does not give
    feature_names: Array | None = None
    search: Search | None = None
    first_index: int | None = None  # its first column's index, if it came from a LIBSVM file

    def check(self) -> None:
        check_predictor(self.predictor)
        names = self.feature_names
        require(names is None or names.shape == (self.predictor.n_columns,))
        require(self.search is None or self.search.tried)
        require(self.first_index in (None, 0, 1))
