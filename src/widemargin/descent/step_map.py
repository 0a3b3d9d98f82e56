"""The verdict for every pair of a start and a step, computed a block of the grid at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widemargin.descent import verdicts
from widemargin.descent.objective import Function, Objective, as_objective, as_point
from widemargin.descent.rules import Rule, check_tol, rule_with_step, step_sizes
from widemargin.descent.verdicts import DEFAULT_TOL, STEEPEST, TAIL_LENGTH, Tails, Verdict, lengths
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.jit import jit

BLOCK_NUMBERS = 12_000  # the block's few arrays then stay in the processor's cache
STRETCH = 256  # runs checked for an ending at a glance
KEEP_SHARE = 0.6  # ended runs are dropped once the live ones fall below this share


@dataclass(frozen=True, eq=False)
class StepMap:
    """The outcome of a grid of runs.

    Attributes
    ----------
    starts, steps : ndarray
        The grid, as given.
    verdicts : ndarray of Verdict, of shape (len(starts), len(steps))
    counts : ndarray of int, of the same shape
        The steps that each run took.
    """

    starts: Floats
    steps: Floats
    verdicts: Array
    counts: Array


def step_map(
    f: str | Function,
    starts: ArrayLike,
    steps: ArrayLike,
    grad: Function | None = None,
    rule: str = "gradient",
    max_steps: int = 1000,
    tol: float = DEFAULT_TOL,
    *,
    momentum: float = 0.9,
) -> StepMap:
    """Run `descend` from every start with every step, keeping only the verdicts and counts.

    `starts` has shape (n,) or (n, d). A callable is given whole arrays, with the variables along
    the first axis, if it answers them as it does single points. Otherwise the map is much slower.

    Examples
    --------
    >>> print(*step_map("θ^2", starts=[1], steps=[0.5, 1, 2]).verdicts[0])
    converged cycling diverged
    """
    grid, sizes = np.array(starts, np.float64, ndmin=1), np.atleast_1d(as_point(steps, "steps"))
    as_point(grid.ravel(), "starts")
    step_sizes(sizes.min(), max_steps)
    check_tol(tol)
    columns = np.ascontiguousarray(grid.reshape(len(grid), -1).T)
    codes, counts = np.empty((2, len(sizes) * len(grid)), np.int32)
    with np.errstate(all="ignore"):
        samples = columns[:, :1] + np.linspace(0, 0.5, len(columns) + 2)
        objective = as_objective(f, grad, as_point(grid[0], "A start"), samples)
        # Runs with the same step sit together, as they tend to end together.
        length = max(1, BLOCK_NUMBERS // len(columns))
        for first in range(0, len(codes), length):
            block = slice(first, min(first + length, len(codes)))
            step_of, start_of = np.divmod(np.arange(block.start, block.stop), len(grid))
            codes[block], counts[block] = _run_block(
                objective,
                rule_with_step(rule, momentum),
                columns.take(start_of, axis=1),
                sizes[step_of],
                max_steps,
                tol,
            )
    labels = np.array(list(Verdict), dtype=object).take(codes)
    return StepMap(grid, sizes, *(table.reshape(len(sizes), -1).T for table in (labels, counts)))


class _Endings(NamedTuple):
    """How each run of a block ended."""

    counts: Array
    points: Floats
    values: Floats  # the last finite one
    failures: Floats  # the value after that, or 0 if nothing failed


def _run_block(
    objective: Objective, rule: Rule, x: Floats, sizes: Floats, max_steps: int, tol: float
) -> tuple[Array, Array]:
    """Step all the runs together. Those that end ride along until enough of them can be dropped."""
    size = len(sizes)
    endings = _Endings(np.full(size, max_steps), x.copy(), np.zeros(size), np.zeros(size))
    cells, is_live, n_live = np.arange(size), np.ones(size, np.uint8), size
    milestones, marks = np.empty((2, size)), verdicts.milestone_steps(max_steps)
    tail_start = max(0, max_steps + 1 - TAIL_LENGTH)
    values = np.zeros(size)
    for done in range(max_steps + 1):
        previous, values, gradients = values, objective.values(x), objective.gradients(x)
        slopes = gradients[0] if len(x) == 1 else lengths(gradients)
        n_live -= _retire(endings, cells, is_live, done, x, values, previous, slopes, tol or -1.0)
        for milestone, mark in zip(milestones, marks, strict=True):
            if mark == done:
                milestone[cells] = values
        if done == tail_start:
            tail = np.empty((max_steps + 1 - done, len(x) + 1, len(cells)))  # points, then values
        if done >= tail_start:
            tail[done - tail_start, :-1], tail[done - tail_start, -1] = x, values
        if not n_live or done == max_steps:
            break
        x = rule.advance(x, 0.0, gradients, sizes)
        if n_live < KEEP_SHARE * len(cells) and done < tail_start:
            keep = np.flatnonzero(is_live)
            x, sizes, values = x.take(keep, axis=1), sizes[keep], values[keep]
            cells, is_live = cells[keep], is_live[keep]
            rule.velocity = rule.velocity[:, keep] if np.ndim(rule.velocity) else 0.0

    codes = np.empty(size, np.intp)
    is_level = endings.failures == 0
    codes[~is_level] = verdicts.judge_failures(
        endings.values[~is_level], endings.failures[~is_level]
    )
    if n_live:
        is_live = is_live.astype(bool)
        endings.points[:, cells[is_live]] = x[:, is_live]
        is_live &= ~verdicts.is_stationary(objective, values, np.abs(slopes), tol)
        tails = Tails(tail[:, :-1], tail[:, -1], milestones[:, cells], max_steps)
        codes[cells[is_live]] = verdicts.judge_unfinished(objective, tails)[0][is_live]
        is_level[cells[is_live]] = False
    if is_level.any():
        codes[is_level] = verdicts.judge_stationary(objective, endings.points.compress(is_level, 1))
    return codes, endings.counts


@jit
def _retire(
    endings: _Endings,
    cells: Array,
    is_live: Array,
    done: int,
    x: Floats,
    values: Floats,
    previous: Floats,
    slopes: Floats,
    enough: float,
) -> int:
    """Record the runs that end at this step, and count them."""
    total = 0
    for first in range(0, len(cells), STRETCH):
        last = min(first + STRETCH, len(cells))
        if not _count_ending(is_live[first:last], values[first:last], slopes[first:last], enough):
            continue
        for run in range(first, last):
            is_defined = _is_defined(values[run], slopes[run])
            if is_live[run] and not (is_defined and abs(slopes[run]) > enough):
                is_live[run], cell, total = 0, cells[run], total + 1
                endings.counts[cell] = done if is_defined else max(0, done - 1)
                for variable in range(len(x)):
                    endings.points[variable, cell] = x[variable, run]
                if not is_defined:
                    endings.values[cell] = previous[run]
                    endings.failures[cell] = values[run] or np.nan
    return total


@jit
def _count_ending(is_live: Array, values: Floats, slopes: Floats, enough: float) -> int:
    """Free of branches, so that it vectorises."""
    count = 0
    for run in range(len(values)):
        goes_on = _is_defined(values[run], slopes[run]) & (abs(slopes[run]) > enough)
        count += is_live[run] & np.uint8(not goes_on)
    return count


@jit
def _is_defined(value: float, slope: float) -> bool:
    return (abs(value) < np.inf) & (abs(slope) < STEEPEST)
