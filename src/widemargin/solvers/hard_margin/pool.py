"""The few rows that the active-set method works on, moved to where rounding hurts least."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length, set_entry
from widemargin.runtime.arrays import Floats, Indices, Signs
from widemargin.runtime.jit import jit, jit_inner
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised


class Points(NamedTuple):
    """The pool as compiled code takes it. Lifted, a point is aᵢ = (zᵢ, its group's unit vector)."""

    Z: Storage
    groups: Indices
    n_groups: int
    lifted_norms: Floats  # ‖aᵢ‖²
    spare: Floats  # room for two lifted vectors


@dataclass(frozen=True)
class Pool:
    """Some rows as points zᵢ = yᵢ(xᵢ - centre)·scale, in the columns that they use."""

    problem: Problem
    index: Indices
    start: Floats  # a weight for each point; all zero if there is nothing to start from
    rows: Rows
    points: Points
    columns: Indices
    centre: Floats
    scale: float

    @classmethod
    def around(cls, problem: Problem, index: Indices, start: Candidate | None) -> "Pool":
        """Take the rows in sorted `index`, so that the start's support is central and of size 1."""
        groups, weights = problem.groups(index), np.zeros(len(index))
        if start is not None:
            weights[np.searchsorted(index, start.support)] = start.weights
        shares = normalised(weights + (start is None), groups) / problem.n_groups
        rows, columns = problem.rows.take(index).compact()
        centre = np.zeros(len(columns))
        if problem.fit_intercept:
            centre = rows.shiftable(rows.weighted_sum(shares))
        lifted_norms = np.empty(len(index))
        scale = _transform(rows.storage, problem.signs[index], centre, shares, lifted_norms)
        if math.isnan(scale):
            problem.rows.require_finite()
        spare = np.empty((2, len(columns) + problem.n_groups))
        points = Points(rows.storage, groups, problem.n_groups, lifted_norms, spare)
        return cls(problem, index, weights, rows, points, columns, centre, scale)

    @contextmanager
    def unsigned(self) -> Iterator[Storage]:
        """Within the block, the points lack their factor yᵢ."""
        _stretch_each(self.points.Z, signs := self.problem.signs[self.index])
        yield self.points.Z
        _stretch_each(self.points.Z, signs)

    def rho(self, weights: Floats, v: Floats) -> Floats:
        """The weighted mean of zᵢ·v in each group."""
        return np.asarray(np.bincount(self.points.groups, weights * self.rows.times(v)), np.float64)

    def candidate(self, weights: Floats, v: Floats | None, *, is_rough: bool = False) -> Candidate:
        """Normalised weights on the points and their v, in the data's own rows and units."""
        members = (weights != 0).nonzero()[0]
        support = self.index[members]
        if v is None or not (rho := self.rho(weights, v)).sum() > 0:
            return Candidate(support, weights[members], None, is_rough=is_rough)
        level = float(rho.sum()) / len(rho)
        if not math.isfinite(self.scale / level):
            raise ValueError("The margin is below 1e-308, so w would overflow. Scale X up.")
        slopes = v * (self.scale / level)
        w = np.zeros(self.problem.rows.n_columns)
        w[self.columns] = slopes
        b = float(rho[0] - level) / level - float(slopes @ self.centre)
        return Candidate(support, weights[members], w, b, is_rough)


@jit
def _transform(X: Storage, signs: Signs, centre: Floats, shares: Floats, norms: Floats) -> float:
    """Turn the rows into points, in place. Return the scale, or NaN if a value is not finite."""
    extent = 0.0
    for row in range(len(signs)):
        extent += shares[row] * _shift(X, row, centre)
    if not math.isfinite(extent):
        return math.nan
    # Squares could overflow before the rows are brought near 1, so the first scale comes from
    # absolute values. Powers of two round nothing.
    rough = math.ldexp(1.0, min(1000, -math.frexp(extent)[1]))
    mean_square = 0.0
    for row in range(len(signs)):
        norms[row] = _stretch(X, row, signs[row] * rough)
        mean_square += shares[row] * norms[row]
    fine = math.ldexp(1.0, -math.frexp(math.sqrt(mean_square))[1])
    for row in range(len(signs)):
        norms[row] = 1 + _stretch(X, row, fine)
    return rough * fine


@jit
def _stretch_each(X: Storage, signs: Signs) -> None:
    for row in range(len(signs)):
        _stretch(X, row, float(signs[row]))


@jit_inner
def _shift(X: Storage, row: int, centre: Floats) -> float:
    """Subtract the centre from a row, and return the sum of its absolute values."""
    total = 0.0
    for position in range(row_length(X, row)):
        column, value = entry(X, row, position)
        set_entry(X, row, position, value - centre[column])
        total += abs(value - centre[column])
    return total


@jit_inner
def _stretch(X: Storage, row: int, factor: float) -> float:
    """Multiply a row, and return the sum of its squares."""
    total = 0.0
    for position in range(row_length(X, row)):
        value = entry(X, row, position)[1] * factor
        set_entry(X, row, position, value)
        total += value * value
    return total
