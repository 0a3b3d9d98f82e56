"""A hard-margin problem, a candidate answer, and the bounds on the true margin that follow from it.

Any plane's margin is a lower bound, and any two points of the hulls give an upper bound. Both come
from the data alone, with rounding counted against us.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length
from widemargin.geometry.hyperplane import DUAL_NORM, length
from widemargin.runtime.arrays import EPSILON, Floats, Indices, Signs, add_product
from widemargin.runtime.jit import jit_allocating
from widemargin.solvers.result import Certificate, Status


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


class Bounds(NamedTuple):
    """The true margin lies between these. It counts as 0 where no plane separates the classes."""

    lower: float
    upper: float


def measure(
    problem: Problem, candidate: Candidate, lowest_score: float, norm: float = 2
) -> tuple[float, Bounds]:
    """Half the distance between the candidate's two points, and the bounds.

    `lowest_score` is a floor on y(w·x + b) over all the rows. Near the optimum the distance is the
    best estimate of the margin, since an error in the weights enters it only squared.
    """
    slack = 1 + (problem.rows.n_columns + 4) * EPSILON  # the rounding of a norm
    lower = 0.0
    if candidate.w is not None and lowest_score > 0:
        lower = float(lowest_score) / (length(candidate.w, norm) * slack)
    weights = _summing_exactly(candidate.weights, problem.groups(candidate.support))
    rows, columns = problem.rows.take(candidate.support).compact()
    v = _ceiling_of_sum(rows.storage, weights * problem.signs[candidate.support], len(columns))
    distance = length(v, DUAL_NORM[norm]) / problem.n_groups
    return distance, Bounds(lower, distance * slack)


def _summing_exactly(weights: Floats, groups: Indices) -> Floats:
    """Round the weights to a grid on which each group's sum is exactly 1.

    Otherwise the weighted means would lie outside the hulls, by much if the data has an offset.
    """
    rounded = np.round(weights / EPSILON) * EPSILON
    for group, total in enumerate(np.bincount(groups, rounded)):
        rounded[np.argmax(rounded * (groups == group))] += 1 - total
    return rounded


@jit_allocating
def _ceiling_of_sum(X: Storage, factors: Floats, n_columns: int) -> Floats:
    """For each column, a ceiling on the absolute value of Σ factorᵢ·xᵢ."""
    totals, lost, magnitudes = np.zeros(n_columns), np.zeros(n_columns), np.zeros(n_columns)
    for row in range(len(factors)):
        for position in range(row_length(X, row)):
            j, value = entry(X, row, position)
            totals[j], lost[j] = add_product(totals[j], lost[j], factors[row], value)
            magnitudes[j] += abs(factors[row] * value)
    for j in range(n_columns):
        totals[j] = abs(totals[j] + lost[j]) + (len(factors) * EPSILON) ** 2 * magnitudes[j]
    return totals


def certify(bounds: Bounds, status: Status) -> Certificate:
    """The bounds in terms of the objective ½‖w‖², which is ½/margin²."""
    primal, dual = (0.5 / margin / margin if margin > 0 else math.inf for margin in bounds)
    return Certificate(
        status, primal, dual, 1 - bounds.lower / bounds.upper if bounds.upper else 0.0
    )
