"""Hard margins for any number of classes, one against one."""

from dataclasses import replace

import numpy as np

from widemargin.data.rows import Rows
from widemargin.models.margin_result import MarginResult
from widemargin.models.pairs import class_pairs
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.errors import NotSeparableError, UndecidedError
from widemargin.solvers.hard_margin.problem import Problem
from widemargin.training.max_margin import solve_for_result


def separate_pairs(
    rows: Rows, classes: Array, codes: Indices, fit_intercept: bool, deadline: Deadline
) -> list[MarginResult]:
    """Each pair's widest margin, with rows numbered as in the whole data. All must separate."""
    results = []
    for positive, negative in class_pairs(len(classes)):
        index = np.flatnonzero((codes == positive) | (codes == negative))
        signs = np.where(codes[index] == positive, np.int8(1), np.int8(-1))
        problem = Problem(
            rows if len(index) == len(rows) else rows.take(index), signs, fit_intercept
        )
        result = solve_for_result(problem, classes[[negative, positive]], deadline)
        first, second = classes[sorted([negative, positive])].tolist()
        if result.witness is not None:
            witness = replace(result.witness, rows=index[result.witness.rows])
            raise NotSeparableError(witness, (first, second))
        if result.hyperplane is None or not _separates(result, problem):
            raise UndecidedError(
                f"Found no plane between classes {first!r} and {second!r} within the precision "
                f"and time available. Their margin, if any, is at most {result.bounds.upper:.3g}. "
                "Use a soft margin, such as SVC(C=1)."
            )
        results.append(replace(result, support=index[result.support]))
    return results


def _separates(result: MarginResult, problem: Problem) -> bool:
    """A margin finer than the spacing of floats can be real, yet lost when the plane is rounded."""
    assert result.hyperplane is not None
    assert result.support is not None
    support = problem.rows.take(result.support)
    return result.hyperplane.margin(support, problem.signs[result.support]) > 0
