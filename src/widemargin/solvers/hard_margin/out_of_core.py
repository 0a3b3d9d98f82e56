"""The hard margin on chunked data: solve the fetched rows, and fetch those that the plane fails.

The fetched rows give the upper bound, or the witness, since theirs holds for any larger set. The
lower bound comes from the last pass over all the rows. Every pair of classes shares each pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.scan import score_floors
from widemargin.distributed.chunks import Chunk
from widemargin.distributed.dataset import ChunkedDataset, Sample, quota
from widemargin.runtime.arrays import Array, Floats, Indices, Signs
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.problem import Problem, measure
from widemargin.solvers.hard_margin.solve import TIGHT, Solution
from widemargin.solvers.result import Status

MAX_PASSES = 100
TOLERANCE = 1e-10  # how far inside the margin, relative to it, a row may lie unchallenged

Pair = tuple[Any, Any]  # the labels of the positive class and the negative


class Solved(NamedTuple):
    places: Indices  # of the pair's rows, among those fetched
    problem: Problem
    solution: Solution


class _Plane(NamedTuple):
    pair: Pair
    w: Floats
    b: float
    own_floor: float  # over the fetched rows

    @property
    def is_sharp(self) -> bool:
        """If not, it is only the rounding of a plane that was proved in exact arithmetic."""
        return self.own_floor > 1 - TIGHT


class _Violators(NamedTuple):
    """One chunk's rows nearest to one plane."""

    places: Indices
    floors: Floats
    rest: float  # a floor for its other rows


def solve_out_of_core(
    chunked: ChunkedDataset,
    pairs: Sequence[Pair],
    fit_intercept: bool,
    solve: Callable[[Problem], Solution],
    deadline: Deadline,
    norm: float = 2,
) -> tuple[Sample, list[Solved]]:
    """The fetched rows at the end, and each pair's solution with bounds that hold for all rows."""
    held = chunked.sample
    for passes_left in reversed(range(MAX_PASSES)):
        solved = [_solve_pair(held, pair, fit_intercept, solve) for pair in pairs]
        planes = list(map(_plane, pairs, solved))
        if None in planes:  # one pair without a margin settles the matter
            return held, [_bounded(each, None, 0.0, norm, deadline) for each in solved]
        scans = chunked.revisit(partial(_scan, planes, len(chunked.chunks)))
        lowest = [_lowest_new(held, chunked, scans, k, p.is_sharp) for k, p in enumerate(planes)]
        is_optimal = all(
            floor >= _level(plane) - TOLERANCE for floor, plane in zip(lowest, planes, strict=True)
        )
        violators = [scan and scan[0] for scan in scans]
        grown = Sample.joined([held, *violators], [0, *chunked.starts])
        if (
            is_optimal
            or deadline.passed
            or not passes_left
            or len(grown.numbers) == len(held.numbers)
        ):
            break
        held = grown
    return held, [
        _bounded(*each, norm, deadline) for each in zip(solved, planes, lowest, strict=True)
    ]


def _members(y: Array, weights: Floats | None, pair: Pair) -> tuple[Indices | None, Signs]:
    """The pair's rows, or None for all, and every row's sign."""
    is_positive = y == pair[0]
    is_member = is_positive | (y == pair[1])
    if weights is not None:
        is_member &= weights > 0
    signs = is_positive.view(np.int8) * np.int8(2) - np.int8(1)
    return None if is_member.all() else np.flatnonzero(is_member), signs


def _solve_pair(
    held: Sample, pair: Pair, fit_intercept: bool, solve: Callable[[Problem], Solution]
) -> Solved:
    index, signs = _members(held.y, None, pair)
    index = np.arange(len(signs)) if index is None else index
    problem = Problem(held.rows.take(index), signs[index], fit_intercept)
    return Solved(index, problem, solve(problem))


def _plane(pair: Pair, solved: Solved) -> Any:
    _, problem, solution = solved
    w, b = solution.candidate.w, solution.candidate.b
    if w is None or not solution.bounds.lower > 0:
        return None
    return _Plane(pair, w, b, float(score_floors(problem.rows, problem.signs, w, b).min()))


def _level(plane: _Plane) -> float:
    return min(plane.own_floor, 1.0) if plane.is_sharp else 1.0


def _scan(planes: list[_Plane], n_chunks: int, chunk: Chunk) -> tuple[Sample, list[_Violators]]:
    violators = []
    count = max(quota(chunk.rows, n_chunks * len(planes)), 2 * min(chunk.rows.n_columns, 64))
    for plane in planes:
        index, signs = _members(chunk.y, chunk.weights, plane.pair)
        floors = np.empty(0)
        if index is None or len(index):
            floors = score_floors(
                chunk.rows, signs, plane.w, plane.b, index, sharpen=plane.is_sharp
            )
        near, rest = _lowest(floors, count)
        violators.append(_Violators(near if index is None else index[near], floors[near], rest))
    return Sample.of(
        chunk, np.unique(np.concatenate([part.places for part in violators]))
    ), violators


def _lowest(floors: Floats, count: int) -> tuple[Indices, float]:
    """The places of the `count` lowest, and the next value."""
    if len(floors) <= count:
        return np.arange(len(floors)), np.inf
    rest = np.partition(floors, count)[count]
    return np.append(np.flatnonzero(floors < rest), np.flatnonzero(floors == rest))[:count], rest


def _lowest_new(
    held: Sample, chunked: ChunkedDataset, scans: list[Any], place: int, is_sharp: bool
) -> float:
    """A floor over all the rows, or if the plane is not sharp, over those not fetched."""
    violators = [
        (scan[1][place], start) for scan, start in zip(scans, chunked.starts, strict=True) if scan
    ]
    is_new = ~np.isin(
        np.concatenate([part.places + start for part, start in violators]), held.numbers
    )
    floors = np.concatenate([part.floors for part, _ in violators])
    return float(
        floors.min(where=is_new | is_sharp, initial=min(part.rest for part, _ in violators))
    )


def _bounded(
    solved: Solved, plane: _Plane | None, lowest: float, norm: float, deadline: Deadline
) -> Solved:
    _, problem, solution = solved
    if solution.status == Status.INFEASIBLE:
        return solved
    floor = min(lowest, _level(plane)) if plane else 0.0
    lower = min(solution.bounds.lower, measure(problem, solution.candidate, floor, norm)[1].lower)
    solution = replace(solution, bounds=solution.bounds._replace(lower=lower))
    if not lower > (1 - TIGHT) * solved.solution.bounds.lower:
        solution = replace(
            solution, status=Status.TIME_LIMIT if deadline.passed else Status.STALLED
        )
    return solved._replace(solution=solution)
