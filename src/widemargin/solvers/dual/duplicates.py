"""Solving for duplicate rows once. Categorical data has many, and work grows as rows squared."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_allocating
from widemargin.solvers.dual.problem import DualProblem, Variables
from widemargin.solvers.dual.solution import DualSolution

WORTHWHILE = 0.95  # of the rows may remain, at most


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Rows with the same features, target and group become one, with their bounds added up."""

    original: DualProblem
    order: Indices  # of the variables, which brings those to be merged together
    starts: Indices  # of each run in that order

    @classmethod
    def of(
        cls, problem: DualProblem, firsts: Indices | None, cells: Array | None
    ) -> "Duplicates | None":
        """`firsts` names, for each row of the data, the row that stands for its copies.

        Given the rows' `cells`, it also sorts by those, even if there is nothing to merge.
        """
        count, (linear, lower, upper, groups) = len(problem.rows), problem.variables
        order, starts = None if cells is None else cells.argsort(kind="stable"), np.arange(count)
        leaders = problem.rows if firsts is None else firsts[problem.rows]
        if (
            np.sum(leaders == problem.rows) <= WORTHWHILE * count
            and np.isfinite(upper - lower).all()
        ):
            keys = np.array(
                [groups[:count], linear[:count], leaders, *[cells] * (cells is not None)]
            )
            by_keys = np.lexsort(keys)
            runs = np.flatnonzero(np.diff(keys[:, by_keys], prepend=np.inf).any(axis=0))
            if len(runs) <= WORTHWHILE * count:
                order, starts = by_keys, runs
        if order is None:
            return None
        offsets = np.arange(0, len(linear), count)[:, None]
        return cls(problem, (order + offsets).ravel(), (starts + offsets).ravel())

    def merged_problem(self) -> DualProblem:
        (linear, lower, upper, groups), leaders = self.original.variables, self.order[self.starts]
        variables = Variables(
            linear[leaders], self.merged(lower), self.merged(upper), groups[leaders]
        )
        rows = self.original.rows
        return replace(self.original, rows=rows[leaders[leaders < len(rows)]], variables=variables)

    def merged(self, values: Floats) -> Floats:
        return np.add.reduceat(values[self.order], self.starts)

    def split(self, solution: DualSolution) -> DualSolution:
        """Fill each run's variables one after another, so that at most one of them is free."""
        _, lower, upper, _ = self.original.variables
        lengths = np.diff(self.starts, append=len(self.order))
        runs = np.arange(len(self.starts)).repeat(lengths)
        beta, outputs = np.empty(len(self.order)), np.empty(len(self.original.rows))
        beta[self.order] = _fill(
            (lower + upper)[self.order], runs, solution.beta, self.merged(lower + upper)
        )
        outputs[self.order[: len(outputs)]] = solution.outputs[runs[: len(outputs)]]
        return replace(solution, beta=beta, outputs=outputs)


@jit_allocating
def _fill(bounds: Floats, runs: Indices, totals: Floats, merged_bounds: Floats) -> Floats:
    """Each variable lies between 0 and its bound."""
    values, left = np.empty(len(bounds)), totals.copy()
    for k in range(len(bounds)):
        is_full = totals[runs[k]] == merged_bounds[runs[k]] or abs(left[runs[k]]) >= abs(bounds[k])
        values[k] = bounds[k] if is_full else left[runs[k]]
        left[runs[k]] -= values[k]
    return values
