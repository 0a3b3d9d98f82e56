"""One problem for all five kinds of SVM (Chang and Lin 2011), written in β = yα:

    minimise ½cᵀKc + pᵀβ over lower ≤ β ≤ upper, with the sum of β fixed in each group.

A row has one variable, or two in regression, and its coefficient c is their sum. Each kind states
many such problems at once, laid end to end, since a small one is solved sooner than Python can
state it. A row of weight 0 takes no part in its problem.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices

LEAST_RHO = 1e-4  # of a ν solution, down to which the tolerance follows it


class Subproblems(NamedTuple):
    """Binary problems or regressions, end to end. None is empty."""

    rows: Indices  # in the kernel matrix
    targets: Floats  # ±1, or the values to predict
    weights: Floats
    starts: Indices  # of each, and the end of the last

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        """From a value for each row to one for each problem."""
        return operation.reduceat(values, self.starts[:-1])

    def per_row(self, values: Array) -> Array:
        """From a value for each problem to one for each row."""
        return values.repeat(self.starts[1:] - self.starts[:-1])

    def class_totals(self, values: Floats) -> tuple[Floats, Floats]:
        """Each problem's sum over its negative rows, and over its positive ones."""
        negative, positive = values * (self.targets < 0), values * (self.targets > 0)
        return self.reduce(np.add, negative), self.reduce(np.add, positive)


class Variables(NamedTuple):
    """Variable k belongs to row k modulo the number of rows."""

    linear: Floats  # p
    lower: Floats
    upper: Floats
    groups: Array  # int8


class Iterate(NamedTuple):
    beta: Floats
    outputs: Floats  # Kc, for each row


@dataclass(frozen=True, eq=False)
class DualProblem:
    rows: Indices
    variables: Variables
    sums: Floats  # one for each group
    unit: float  # of the gradient: the tolerance shrinks with it
    # The solution is to be divided by half the gap between the two groups' ρ, and the tolerance
    # must hold after that as well. The unit is then the least such divisor that is honoured.
    is_rescaled: bool


class DualProblems(NamedTuple):
    """Several of those, end to end."""

    parts: Subproblems
    variables: Variables
    sums: Floats
    units: Floats
    is_rescaled: bool = False

    def one(self, place: int, C: float = 1.0) -> tuple[DualProblem, Indices]:
        """One, on its rows that have weight and with its bounds times C; and its variables."""
        rows, _, weights, starts = self.parts
        kept = starts[place] + weights[starts[place] : starts[place + 1]].nonzero()[0]
        own = kept if len(self.variables.linear) == len(rows) else np.append(kept, kept + len(rows))
        linear, lower, upper, groups = self.variables
        variables = Variables(linear[own], C * lower[own], C * upper[own], groups[own])
        facts = self.sums[place], float(self.units[place]), self.is_rescaled
        return DualProblem(rows[kept], variables, *facts), own


def coefficients_of(beta: Floats, n_rows: int) -> Floats:
    return beta if beta.shape[-1] == n_rows else beta[..., :n_rows] + beta[..., n_rows:]


def c_classification(parts: Subproblems, C: float) -> DualProblems:
    """The soft margin: each row's hinge loss costs C times its weight."""
    bounds, count = parts.targets * parts.weights * C, len(parts.starts) - 1
    groups = np.zeros(len(bounds), np.int8)
    variables = Variables(-parts.targets, np.minimum(bounds, 0), np.maximum(bounds, 0), groups)
    return DualProblems(parts, variables, np.zeros((count, 1)), np.ones(count))


def nu_classification(parts: Subproblems, nu: float) -> DualProblems:
    """The nearest points of the classes' hulls, shrunk so that a share nu holds each up.

    If one class has too little weight for that, all of it does.
    """
    totals, counts = parts.class_totals(parts.weights), parts.class_totals(np.sign(parts.weights))
    # Only the weights' ratios matter, but the tolerance is absolute.
    means = np.where(totals[1] < totals[0], totals[1] / counts[1], totals[0] / counts[0])
    half = np.minimum(nu, largest_nu(*totals)) * (totals[0] + totals[1]) / 2 / means
    plain = c_classification(parts._replace(weights=parts.weights / parts.per_row(means)), 1.0)
    groups = (parts.targets > 0).view(np.int8)
    variables = plain.variables._replace(linear=np.zeros(len(groups)), groups=groups)
    return DualProblems(parts, variables, np.outer(half, [-1, 1]), LEAST_RHO * plain.units, True)


def largest_nu(one_weight: Any, other_weight: Any) -> Any:
    return 2 * np.minimum(one_weight, other_weight) / (one_weight + other_weight)


def nearest_points(rows: Indices, signs: Floats) -> DualProblem:
    """The hard margin: the same with hulls that are not shrunk."""
    parts = Subproblems(rows, signs, np.ones(len(rows)), np.array([0, len(rows)]))
    return replace(nu_classification(parts, 1 / len(rows)).one(0, C=2.0)[0], unit=0.0)


def epsilon_regression(parts: Subproblems, C: float, epsilon: float) -> DualProblems:
    """A row's first variable pulls the fit up to y - ε, and its second down to y + ε."""
    y, costs, zeros = parts.targets, C * parts.weights, np.zeros(len(parts.rows))
    variables = Variables(
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -costs]),
        upper=np.concatenate([costs, zeros]),
        groups=np.zeros(2 * len(y), np.int8),
    )
    spans = parts.reduce(np.maximum, y) - parts.reduce(np.minimum, y)
    units = np.where((spans > 0) & (spans < 1), spans, 1.0)
    return DualProblems(parts, variables, np.zeros((len(units), 1)), units)


def nu_regression(parts: Subproblems, C: float, nu: float) -> DualProblems:
    """Regression in which the sum of |β| is fixed, and ε is whatever that makes it."""
    plain = epsilon_regression(parts, C, 0.0)
    variables = plain.variables._replace(groups=np.array([1, 0], np.int8).repeat(len(parts.rows)))
    half = nu * C * parts.reduce(np.add, parts.weights) / 2
    return DualProblems(parts, variables, np.outer(half, [-1, 1]), plain.units)


def one_class(parts: Subproblems, nu: float) -> DualProblems:
    """The point nearest the origin in the rows' hull, shrunk so that a share nu holds it up."""
    zeros, totals = np.zeros(len(parts.rows)), nu * parts.reduce(np.add, parts.weights)
    variables = Variables(zeros, zeros, parts.weights, np.zeros(len(zeros), np.int8))
    return DualProblems(parts, variables, totals[:, None], np.minimum(1.0, totals))
