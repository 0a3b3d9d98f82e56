"""Class probabilities from the pairs' scores."""

from dataclasses import dataclass

import numpy as np

from widemargin.models.pairs import pair_table
from widemargin.runtime.arrays import Floats
from widemargin.runtime.blas import single_threaded_blas

FLOOR = 1e-7  # no pair is surer than this, which keeps the coupling regular
CHUNK_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class Calibration:
    """For each pair, P(positive class) = 1/(1 + exp(-(slope·score + offset))) (Platt 1999)."""

    slopes: Floats
    offsets: Floats
    n_classes: int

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
