"""One problem for all five kinds of SVM (Chang and Lin 2011), written in β = yα:

    minimise ½cᵀKc + pᵀβ over lower ≤ β ≤ upper, with the sum of β fixed in each group.

A row has one variable, or two in regression, and its coefficient c is their sum.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices

DUST = 1e-14  # what rounding leaves of a sum, which must not pass for a free variable
LEAST_LEVEL = 1e-4  # of a ν solution's free rows, down to which the tolerance follows it


class Variables(NamedTuple):
    """Variable k belongs to row k modulo the number of rows."""

    linear: Floats  # p
    lower: Floats
    upper: Floats
    groups: Array  # int8


@dataclass(frozen=True, eq=False)
class DualProblem:
    rows: Indices  # in the Gram
    variables: Variables
    sums: tuple[float, ...]  # one for each group
    unit: float = 1.0  # of the gradient: the tolerance shrinks with it
    # The solution is to be divided by half the gap between the two groups' levels, and the
    # tolerance must hold after that as well. The unit is then the least gap that is honoured.
    is_rescaled: bool = False

    def coefficients(self, beta: Floats) -> Floats:
        count = len(self.rows)
        return beta if len(beta) == count else beta[:count] + beta[count:]


def c_classification(rows: Indices, signs: Floats, costs: Floats) -> DualProblem:
    """The soft margin: each row's hinge loss is weighted by its cost."""
    bounds = signs * costs
    groups = np.zeros(len(rows), np.int8)
    variables = Variables(-signs, np.minimum(bounds, 0), np.maximum(bounds, 0), groups)
    return DualProblem(rows, variables, (0.0,))


def nu_classification(rows: Indices, signs: Floats, weights: Floats, nu: float) -> DualProblem:
    """The nearest points of the classes' hulls, shrunk so that a share nu holds each up."""
    _, lower, upper, _ = c_classification(rows, signs, weights).variables
    variables = Variables(np.zeros(len(rows)), lower, upper, (signs > 0).astype(np.int8))
    half = nu * float(weights.sum()) / 2
    return DualProblem(rows, variables, (-half, half), unit=LEAST_LEVEL, is_rescaled=True)


def nearest_points(rows: Indices, signs: Floats) -> DualProblem:
    """The hard margin: the same with hulls that are not shrunk."""
    weights = np.full(len(rows), 2.0)
    return replace(nu_classification(rows, signs, weights, 1 / len(rows)), unit=0.0)


def epsilon_regression(rows: Indices, y: Floats, costs: Floats, epsilon: float) -> DualProblem:
    """A row's first variable pulls the fit up to y - ε, and its second down to y + ε."""
    zeros = np.zeros(len(rows))
    variables = Variables(
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -costs]),
        upper=np.concatenate([costs, zeros]),
        groups=np.zeros(2 * len(rows), np.int8),
    )
    return DualProblem(rows, variables, (0.0,), unit=min(1.0, float(np.ptp(y)) or 1.0))


def nu_regression(rows: Indices, y: Floats, costs: Floats, nu: float) -> DualProblem:
    """Regression in which the total pull is fixed, and ε is whatever that makes it."""
    plain = epsilon_regression(rows, y, costs, 0.0)
    variables = plain.variables._replace(groups=np.array([1, 0], np.int8).repeat(len(rows)))
    half = nu * float(costs.sum()) / 2
    return DualProblem(rows, variables, (-half, half), plain.unit)


def one_class(rows: Indices, weights: Floats, nu: float) -> DualProblem:
    """The point nearest the origin in the rows' hull, shrunk so that a share nu holds it up."""
    zeros, total = np.zeros(len(rows)), nu * float(weights.sum())
    variables = Variables(zeros, zeros, weights, np.zeros(len(rows), np.int8))
    return DualProblem(rows, variables, (total,), unit=min(1.0, total))
