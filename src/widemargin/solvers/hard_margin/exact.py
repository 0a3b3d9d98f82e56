"""The same nearest-point problem in rational arithmetic, for when floating point cannot decide.

It starts from the rows that floating point found, so it usually takes a single linear solve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from subprocess import CalledProcessError, TimeoutExpired
from typing import Any

import flint
import numpy as np

from widemargin.data.scan import score_floors
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin import integer_system
from widemargin.solvers.hard_margin.problem import Candidate, Problem

ROWS_AT_ONCE = 256  # turned into integers together
# Work is counted in units of about a second, so that the outcome does not depend on the clock.
ENTRIES_PER_UNIT = 2e6
SOLVE_STEPS_PER_UNIT = 3e11  # a solve of k equations in b-bit integers takes about k³b² steps
LONG_SOLVE = 0.4  # units, beyond which Ctrl-C would be kept waiting

Solver = Callable[[list[list[Any]], list[int]], list[Any]]


@dataclass(frozen=True)
class ExactMatrix:
    """A float matrix, exactly: `integers` times `unit`, which is a power of two."""

    integers: Any  # flint.fmpz_mat
    unit: Any  # flint.fmpq
    bits: int  # in the longest integer

    @classmethod
    def of(cls, values: Floats) -> "ExactMatrix":
        fractions, exponents = np.frexp(values)
        mantissas = (fractions * 2.0**53).astype(np.int64)
        # Shedding trailing zeros keeps counts and indicators as small integers.
        trailing = np.maximum(np.frexp(mantissas & -mantissas)[1] - 1, 0)
        is_used = mantissas != 0
        lowest_bits = exponents - 53 + trailing
        power = int(lowest_bits[is_used].min()) if is_used.any() else 0
        shifts = np.where(is_used, lowest_bits - power, 0)
        integers = (mantissas >> trailing).astype(object) << shifts.astype(object)
        bits = int(exponents.max(initial=power, where=is_used)) - power
        return cls(flint.fmpz_mat(integers.tolist()), flint.fmpq(2) ** power, bits)


def rational(number: float) -> Any:
    return flint.fmpq(*number.as_integer_ratio())


def to_float(number: Any) -> float:
    """The float nearest a rational number."""
    return int(number.p) / int(number.q)


class OutOfReach(Exception):
    """The exact computation would cost more than it is allowed."""


@dataclass
class Budget:
    units: float
    deadline: Deadline

    def spend(self, units: float) -> None:
        self.units -= units + 1e-3
        if self.units < 0 or self.deadline.passed:
            raise OutOfReach

    def solver(self, size: int, bits: int) -> Solver:
        """Pay for a solve of so many equations in integers so long, and return what does it."""
        self.spend(units := size**3 * (bits + size.bit_length()) ** 2 / SOLVE_STEPS_PER_UNIT)
        return self._solve_apart if units > LONG_SOLVE else integer_system.solve

    def _solve_apart(self, system: list[list[Any]], target: list[int]) -> list[Any]:
        seconds = self.deadline.seconds_left
        try:
            return integer_system.solve_apart(system, target, seconds if seconds < 1e6 else None)
        except TimeoutExpired as error:
            raise OutOfReach from error
        except (OSError, TypeError, EOFError, CalledProcessError) as error:
            if getattr(error, "returncode", 0) < 0:  # killed, as for want of memory
                raise OutOfReach from error
            return integer_system.solve(system, target)  # an embedded Python cannot start another


@dataclass(frozen=True)
class ExactPlane:
    """w·x + b = 0, where w is `numerators / denominator` in `columns` and zero elsewhere."""

    columns: Indices
    numerators: Any  # flint.fmpz_mat, one column
    denominator: Any
    b: Any

    @classmethod
    def of(cls, w: Floats, b: float) -> "ExactPlane":
        columns = np.flatnonzero(w)
        exact = ExactMatrix.of(w[columns, None])
        return cls(columns, exact.integers, 1 / exact.unit, rational(b))

    def rounded(self, n_columns: int) -> tuple[Floats, float]:
        w = np.zeros(n_columns)
        w[self.columns] = [to_float(top / self.denominator) for top in self.numerators.entries()]
        return w, to_float(self.b)

    def scores(self, problem: Problem, index: Indices, budget: Budget) -> list[Any]:
        """y(w·x + b) for these rows."""
        budget.spend(len(index) * len(self.columns) / ENTRIES_PER_UNIT)
        X = ExactMatrix.of(problem.rows.take(index).in_columns(self.columns))
        factor = X.unit / self.denominator
        products = (X.integers * self.numerators).entries()
        signs = problem.signs[index].tolist()
        return [sign * (dot * factor + self.b) for sign, dot in zip(signs, products, strict=True)]

    def row_below(self, level: Any, problem: Problem, budget: Budget) -> int | None:
        """A row that scores below `level`, if any does.

        Rows whose guaranteed floor clears the level need no exact look.
        """
        w, b = self.rounded(problem.rows.n_columns)
        floors = score_floors(problem.rows, problem.signs, w, b, sharpen=False)
        suspects = np.flatnonzero(~(floors > to_float(level)))
        suspects = suspects[np.argsort(floors[suspects])]
        for start in range(0, len(suspects), ROWS_AT_ONCE):
            batch = suspects[start : start + ROWS_AT_ONCE]
            scores = self.scores(problem, batch, budget)
            if min(scores) < level:
                return int(batch[scores.index(min(scores))])
        return None


@dataclass(frozen=True)
class ExactActiveSet:
    """Positive weights on some rows that give the shortest v in those rows' span."""

    support: Indices
    weights: list[Any]
    plane: ExactPlane | None  # None if v = 0, and in a kernel's space
    is_touching: bool  # whether v = 0

    @property
    def margin(self) -> float:
        """1/‖w‖, to within a few units in the last place."""
        assert self.plane is not None
        tops = self.plane.numerators
        square = self.plane.denominator**2 / (tops.transpose() * tops)[0, 0]
        halved = (int(square.p).bit_length() - int(square.q).bit_length()) // 2
        return math.ldexp(math.sqrt(to_float(square / flint.fmpq(4) ** halved)), halved)

    def rounded(self, problem: Problem) -> Candidate:
        order = np.argsort(self.support)
        weights = np.array([to_float(weight) for weight in self.weights])
        if self.plane is None:
            return Candidate(self.support[order], weights[order], None)
        w, b = self.plane.rounded(problem.rows.n_columns)
        if problem.fit_intercept:
            # On data with an offset, rounding w moves the plane. Move it back between the classes.
            floors = score_floors(problem.rows, problem.signs, w, b, self.support)
            is_positive = problem.signs[self.support] > 0
            b -= float(floors[is_positive].min() - floors[~is_positive].min()) / 2
        return Candidate(self.support[order], weights[order], w, b)


def settle(problem: Problem, active_set: ExactActiveSet, budget: Budget) -> ExactActiveSet:
    """Go on from an active set to the exact optimum over all the rows."""
    shortest = partial(_shortest_in_span, problem, budget)
    while active_set.plane is not None:
        row = active_set.plane.row_below(flint.fmpq(1), problem, budget)
        if row is None:
            break
        active_set = minimise_exactly(
            shortest, np.append(active_set.support, row), [*active_set.weights, 0]
        )
    return active_set


def nearest_among(problem: Problem, start: Candidate, budget: Budget) -> ExactActiveSet:
    """Move a candidate's weights, exactly, to the shortest v that its rows can reach."""
    shortest, groups = partial(_shortest_in_span, problem, budget), problem.groups(start.support)
    try:
        return minimise_exactly(shortest, start.support, summing_to_one(start.weights, groups))
    except ZeroDivisionError:  # the rows are dependent: begin again from one of each group
        firsts = np.unique(groups, return_index=True)[1]
        return minimise_exactly(shortest, start.support[firsts], [flint.fmpq(1)] * len(firsts))


def summing_to_one(weights: Floats, groups: Indices) -> list[Any]:
    exact = np.array([rational(weight) for weight in weights.tolist()])
    for group in np.unique(groups):
        exact[groups == group] /= exact[groups == group].sum()
    return list(exact)


def minimise_exactly(
    shortest: Callable[[Indices], ExactActiveSet], support: Indices, weights: list[Any]
) -> ExactActiveSet:
    """Move towards the shortest v in the rows' span, dropping each whose weight runs out."""
    while min((active_set := shortest(support)).weights) <= 0:
        pairs = list(zip(weights, active_set.weights, strict=True))
        length = min((old / (old - new) for old, new in pairs if new < 0), default=1)
        weights = [old + length * (new - old) for old, new in pairs]
        support = support[[weight > 0 for weight in weights]]
        weights = [weight for weight in weights if weight > 0]
    return active_set


def solve_span(
    gram: list[list[Any]], groups: Indices, solve: Solver
) -> tuple[list[Any], list[Any]]:
    """λ and ρ in Gλ = Eᵀρ, Eλ = 1, where E marks the groups. λ may be negative."""
    size, n_groups = len(groups), int(groups.max()) + 1
    marks = (groups[:, None] == np.arange(n_groups)).astype(int)
    system = [products + mark for products, mark in zip(gram, (-marks).tolist(), strict=True)]
    system += [mark + [0] * n_groups for mark in marks.T.tolist()]
    solution = solve(system, [0] * size + [1] * n_groups)
    return solution[:size], solution[size:]


def _shortest_in_span(problem: Problem, budget: Budget, support: Indices) -> ExactActiveSet:
    rows, columns = problem.rows.take(support).compact()
    budget.spend(len(support) * len(columns) / ENTRIES_PER_UNIT)
    Z = ExactMatrix.of(rows.dense() * problem.signs[support, None])
    solve = budget.solver(len(support), 2 * Z.bits)
    gram = (Z.integers * Z.integers.transpose()).tolist()
    weights, rho = solve_span(gram, problem.groups(support), solve)
    level = sum(rho) / len(rho)  # ‖v‖² is the sum of ρ
    if level == 0:
        return ExactActiveSet(support, weights, None, is_touching=True)
    tops, common = flint.fmpq_mat(len(support), 1, weights).numer_denom()
    v = Z.integers.transpose() * tops
    plane = ExactPlane(columns, v, common * level * Z.unit, (rho[0] - level) / level)
    return ExactActiveSet(support, weights, plane, is_touching=False)
