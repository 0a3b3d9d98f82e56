"""A hard-margin problem, and a candidate answer to it."""

from dataclasses import dataclass

import numpy as np

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Floats, Indices, Signs


@dataclass(frozen=True)
class Problem:
    rows: Rows
    signs: Signs
    fit_intercept: bool

    @property
    def n_groups(self) -> int:
        return 2 if self.fit_intercept else 1

    def groups(self, index: Indices) -> Indices:
        return groups_of(self.signs[index], self.fit_intercept)


@dataclass(frozen=True)
class Candidate:
    """A point of each hull, as weights on rows, and the plane halfway between the two points."""

    support: Indices
    weights: Floats
    w: Floats | None  # None if the points coincide, as far as the arithmetic can tell
    b: float = 0.0
    is_rough: bool = False  # only a guess at the support


def groups_of(signs: Signs, fit_intercept: bool) -> Indices:
    """Which of the sums to 1 each row's weight counts towards."""
    return ((signs > 0) & fit_intercept).astype(np.intp)


def normalised(weights: Floats, groups: Indices) -> Floats:
    """The weights, scaled to sum to 1 in each group."""
    return weights / np.bincount(groups, weights)[groups]
