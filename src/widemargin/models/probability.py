"""Class probabilities from the pairs' scores."""

from dataclasses import dataclass

import numpy as np

from widemargin.models.one_vs_one import pair_table
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.threads import single_threaded_blas

FLOOR = 1e-7  # no pair is surer than this, which keeps the coupling regular
CHUNK_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class Calibration:
    """For each pair, P(positive class) = 1/(1 + exp(-(slope·score + offset))) (Platt 1999).

    These are frequencies, which class weights do not bend. The weights act on the prediction.
    """

    slopes: Floats
    offsets: Floats
    n_classes: int
    class_weights: Floats | None = None
    decides: bool = True  # False for LIBSVM's, whose predictions go by votes

    def winners(self, scores: Floats) -> Indices:
        """For each row, the class with the highest weight × probability."""
        weights = 1.0 if self.class_weights is None else self.class_weights
        return np.asarray((self.probabilities(scores) * weights).argmax(axis=1))

    @property
    def is_weighted(self) -> bool:
        return self.class_weights is not None and bool(np.ptp(self.class_weights))

    @property
    def threshold(self) -> float:
        """With two classes, the score above which the second wins."""
        first, second = (1.0, 1.0) if self.class_weights is None else self.class_weights
        return float((np.log(first / second) - self.offsets[0]) / self.slopes[0])

    def probabilities(self, scores: Floats) -> Floats:
        logits = scores * self.slopes + self.offsets
        pairwise = np.clip(0.5 + 0.5 * np.tanh(logits / 2), FLOOR, 1 - FLOOR)
        if self.n_classes == 2:
            return np.hstack([1 - pairwise, pairwise])
        n_chunks = 1 + len(scores) * self.n_classes**2 // CHUNK_VALUES
        with single_threaded_blas():
            return np.concatenate(list(map(self._couple, np.array_split(pairwise, n_chunks))))

    def _couple(self, pairwise: Floats) -> Floats:
        """Minimise Σ(rⱼᵢpᵢ - rᵢⱼpⱼ)² over p that sums to 1 (Wu, Lin and Weng 2004).

        Adding 1 to every entry of the quadratic form makes it regular and leaves p as it is.
        """
        size, (first, second) = self.n_classes, pair_table(self.n_classes)
        wins = np.zeros((len(pairwise), size, size))
        wins[:, first, second], wins[:, second, first] = pairwise, 1 - pairwise
        form = 1 - wins * wins.mT
        form[:, np.arange(size), np.arange(size)] += (wins**2).sum(axis=1)
        shares = np.maximum(np.linalg.solve(form, np.ones(size)), FLOOR**2)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))
