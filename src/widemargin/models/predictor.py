"""Any fitted model as one immutable value, which is what a model file holds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widemargin.data.rows import Rows
from widemargin.kernels.formulas import NAMES
from widemargin.models.kernel_model import KernelModel
from widemargin.models.linear_model import LinearModel, highest
from widemargin.models.pairs import leads
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.result import Certificate

SCORES_AT_ONCE = 1 << 23  # many classes make far more scores than there are rows


@dataclass(frozen=True, eq=False)
class Predictor:
    """It has one of the two models. With no classes it is a regressor, or else finds outliers."""

    n_columns: int
    classes: Array | None
    certificate: Certificate | None  # a LIBSVM file has none
    calibration: Calibration | None = None
    kernel_model: KernelModel | None = None
    linear_model: LinearModel | None = None
    break_ties: bool = False
    finds_outliers: bool = False

    @property
    def model(self) -> KernelModel | LinearModel:
        model = self.kernel_model or self.linear_model
        assert model is not None
        return model

    @property
    def kernel_name(self) -> str:
        model = self.model
        if model.planes is not None:
            return "linear"
        assert isinstance(model, KernelModel)
        return NAMES[model.embedding.kernel.kind] if model.embedding else "precomputed"

    @property
    def kernel_parameters(self) -> dict[str, float]:
        model = self.kernel_model
        return model.embedding.kernel.parameters if model and model.embedding else {}

    def predict(self, rows: Rows, threads: int = 1) -> Array:
        """Each row's place in `classes`, its value, or -1 for an outlier and +1 otherwise."""
        if self.classes is not None:
            return in_blocks(rows, len(self.model.norms), lambda part: self._winners(part, threads))
        values = self.model.scores(rows, threads)[:, 0]
        return np.where(values < 0, -1, 1) if self.finds_outliers else values

    def probabilities(self, rows: Rows, threads: int = 1) -> Floats:
        if (calibration := self.calibration) is None:
            raise ValueError("The model has no probabilities. Fit it again with --probability.")
        return in_blocks(
            rows,
            len(self.model.norms),
            lambda part: calibration.probabilities(self.model.scores(part, threads)),
        )

    def distances(self, rows: Rows, threads: int = 1) -> Floats:
        """From the boundary, in the kernel's space.

        With two classes it is positive for the second. With more, it is from the nearest boundary
        of the predicted class.
        """
        if self.classes is None and not self.finds_outliers:
            raise ValueError("A regression model has no boundary to measure distances from.")

        def measure(part: Rows) -> Floats:
            with np.errstate(divide="ignore", invalid="ignore"):
                distances = self.model.scores(part, threads) / self.model.norms
            if self.classes is None or len(self.classes) == 2:
                return distances[:, 0]
            return leads(distances, self._winners(part, threads), len(self.classes))

        return in_blocks(rows, len(self.model.norms), measure)

    def _winners(self, rows: Rows, threads: int) -> Indices:
        if self.calibration and self.calibration.decides:
            return self.calibration.winners(self.model.scores(rows, threads))
        if isinstance(self.model, LinearModel):
            return highest(self.model.values(rows))
        scores = self.model.scores(rows, threads, signs_only=not self.break_ties)
        return self.model.winners(scores, break_ties=self.break_ties)


def in_blocks(rows: Rows, n_scores: int, job: Callable[[Rows], Array]) -> Array:
    """Many classes have far more scores than answers, so only some rows' are held at once."""
    length = max(64, SCORES_AT_ONCE // n_scores)
    if len(rows) <= length or n_scores == 1:
        return job(rows)
    starts = range(0, len(rows), length)
    return np.concatenate([job(rows.take(slice(start, start + length))) for start in starts])
