"""What a search found."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.threads import cached_property


@dataclass(frozen=True, eq=False)
class CVResult:
    """A setting's scores, on the most rows that it was tried on."""

    C: float
    gamma: float | None
    scores: Floats  # for each fold
    n_rows: int
    is_optimal: bool

    @cached_property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def merit(self) -> tuple[int, float]:
        return self.n_rows, -np.inf if np.isnan(self.mean) else self.mean


@dataclass(frozen=True, eq=False)
class Search:
    tried: list[CVResult]  # by C, then by gamma
    edges: list[str]  # the parameters whose best value may lie beyond those tried
    sample_size: int | None = None  # the rows searched, if time was too short for all

    @property
    def best(self) -> CVResult:
        """On a tie the smaller C wins, and then the smaller gamma."""
        return max(self.tried, key=lambda tried: tried.merit)

    @property
    def cautions(self) -> list[str]:
        cautions = [
            f"The best {name}, {getattr(self.best, name):.3g}, is at the edge of the values tried, "
            "so a better one may lie beyond."
            for name in self.edges
        ]
        if self.sample_size is not None:
            rows = f"used a sample of {self.sample_size:,} rows"
            outcome = rows if self.sample_size else "took the middle setting untried"
            cautions.append(f"The search stopped short at max_time, and {outcome}.")
        if short := sum(not tried.is_optimal for tried in self.tried):
            cautions.append(
                f"The solves of {short} settings stopped short, so their scores are rough."
            )
        return cautions
