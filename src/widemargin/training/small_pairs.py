"""Many small pairs of classes, each solved whole in compiled code.

A pair of a hundred rows takes less time to solve than Python takes to set the solve up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.kernels.computed import ComputedGram, ComputedPanel
from widemargin.kernels.formulas import Kernel
from widemargin.kernels.tiles import Output, Scratch, Side, sweep_tiles
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_allocating
from widemargin.solvers.certificate import Certificate, Status
from widemargin.solvers.dual.path import optimise_stored
from widemargin.solvers.dual.problem import Variables
from widemargin.solvers.dual.selection import Iterate
from widemargin.solvers.dual.solution import summarise
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import fit_sigmoid
from widemargin.training.folds import FOLDS, deal
from widemargin.training.machine import Guess, Machine
from widemargin.training.space import Space

LEAST_PAIRS = 40  # fewer cannot repay compiling this
MOST_ROWS = 400  # in a pair; beyond that, most of its kernel matrix is never needed
BATCH_WORK = 2e8  # multiplications in one compiled call

Fitted = tuple[Machine, tuple[float, float]]  # with its sigmoid


class _Data(NamedTuple):
    kernel: Kernel
    side: Side
    no_sums: Floats
    codes: Indices
    costs: Floats
    weights: Floats  # for the sigmoid


def fit_small_pairs(
    space: Space,
    members: Sequence[Indices],
    pairs: Sequence[tuple[int, int]],
    costs: Floats,
    settings: Settings,
    seed: int | None,
) -> dict[int, Fitted]:
    """The C-SVC machines, by place, of those pairs that can be fitted this way."""
    sizes = list(map(len, members))
    places = [
        place
        for place, (one, other) in enumerate(pairs)
        if sizes[one] and sizes[other] and sizes[one] + sizes[other] <= MOST_ROWS
    ]
    if len(places) < LEAST_PAIRS or not (panel := _panel(space, costs, settings)):
        return {}
    codes = np.full(len(costs), -1)
    for code, rows in enumerate(members):
        codes[rows] = code
    data = _Data(panel.kernel, panel.side, np.empty((0, 0, 0)), codes, costs, space.weights)
    hands = None if seed is None else deal(data.codes, FOLDS, seed)
    order, starts = np.concatenate(members), np.cumsum([0, *sizes])
    table, largest = np.array(pairs), min(MOST_ROWS, 2 * max(sizes))
    length = int(np.clip(BATCH_WORK / largest**2 / (space.gram.row_entries + 100), 1, 100))

    def fit(batch: list[int]) -> dict[int, Fitted]:
        if settings.deadline.passed:
            return {}
        rows, spots, values, edges, facts = _solve(
            data, order, starts, table[batch], settings.tol, hands, panel.scratch()
        )
        fitted, spans = {}, zip(edges.tolist(), edges[1:].tolist(), strict=False)
        for place, (start, stop), fact in zip(batch, spans, facts.tolist(), strict=True):
            iterations, size, level, norm, primal, dual, violation, slope, offset = fact
            if iterations >= 0:
                guess = Guess(int(size), spots[start:stop], beta := values[start:stop])
                found = Certificate(Status.OPTIMAL, primal, dual, violation)
                machine = Machine(
                    rows[start:stop], beta, -level, norm, found, int(iterations), guess
                )
                fitted[place] = machine, (slope, offset)
        return fitted

    batches = [places[start : start + length] for start in range(0, len(places), length)]
    return {k: v for fitted in settings.workers.map(fit, batches) for k, v in fitted.items()}


def _panel(space: Space, costs: Floats, settings: Settings) -> ComputedPanel | None:
    """All the rows, or None if they need the general solver's care."""
    gram, everything = space.gram, np.arange(len(costs))
    if not isinstance(gram, ComputedGram):
        return None
    noise = 2.0**-53 * gram.sensitivities(everything).max() * costs.max() * MOST_ROWS
    if not noise < settings.tol / 16 or 8 * len(costs) * gram.row_entries > settings.cache_bytes:
        return None
    panel = ComputedPanel.of(gram.embedding, gram.rows, everything, np.float64)
    return None if len(panel.far) else panel


@jit_allocating
def _solve(
    data: _Data,
    order: Indices,
    starts: Indices,
    pairs: Indices,
    tolerance: float,
    hands: Indices | None,
    scratch: Scratch,
) -> tuple[Indices, Indices, Floats, Indices, Floats]:
    """The pairs' support rows, their places in the pair and their coefficients, all end to end;
    where each pair's start; and each pair's figures, of which the first is -1 if it failed.
    """
    room = MOST_ROWS * len(pairs)
    rows, spots, values = np.empty(room, np.intp), np.empty(room, np.intp), np.empty(room)
    edges, facts, ends = (
        np.zeros(len(pairs) + 1, np.intp),
        np.zeros((len(pairs), 9)),
        np.empty((1, 2)),
    )
    for place in range(len(pairs)):
        one, other, fact = pairs[place, 0], pairs[place, 1], facts[place]
        index = _merged(
            order[starts[one] : starts[one + 1]], order[starts[other] : starts[other + 1]]
        )
        K, size = _kernel_among(data, index, scratch), len(index)
        variables = _variables(data, index, one)
        iterate = Iterate(np.zeros(size), np.zeros(size))
        fact[0], fact[1] = optimise_stored(K, variables, iterate, ends, tolerance), size
        levels, square, objective, gap = summarise(variables, iterate, ends)
        fact[2], fact[3], fact[4], fact[5] = (
            levels[0],
            max(square, 0.0) ** 0.5,
            objective + gap,
            objective,
        )
        fact[6], stop = max(ends[0, 1] - ends[0, 0], 0.0), edges[place]
        for k in range(size):
            rows[stop], spots[stop], values[stop] = index[k], k, iterate.beta[k]
            stop += iterate.beta[k] != 0
        edges[place + 1] = stop
        if hands is not None:  # each row's fold. Without them, this is not even compiled
            scores, weights, is_positive = np.empty(size), np.empty(size), np.empty(size, np.bool_)
            for k in range(size):
                scores[k], weights[k] = iterate.outputs[k] - levels[0], data.weights[index[k]]
                is_positive[k] = data.codes[index[k]] == one
            if min(starts[one + 1] - starts[one], starts[other + 1] - starts[other]) >= FOLDS:
                _hold_out(data, hands, K, index, one, tolerance, scores)
            fact[7], fact[8] = fit_sigmoid(scores, is_positive, weights)
    return rows, spots, values, edges, facts


@jit_allocating
def _merged(first: Indices, second: Indices) -> Indices:
    merged, taken = np.empty(len(first) + len(second), np.intp), 0
    for k in range(len(merged)):
        is_first = k - taken == len(second) or (
            taken < len(first) and first[taken] < second[k - taken]
        )
        merged[k] = first[taken] if is_first else second[k - taken]
        taken += is_first
    return merged


@jit_allocating
def _kernel_among(data: _Data, index: Indices, scratch: Scratch) -> Array:
    size, side = len(index), Side(data.side.rows, data.side.halves, index)
    K, edges = np.empty((size, size)), np.arange(2)
    edges[1] = size
    output = Output(edges, K[:0], data.no_sums, K, np.arange(size))
    sweep_tiles(data.kernel, np.inf, side, side, (0, size), output, scratch)
    return K


@jit_allocating
def _variables(data: _Data, index: Indices, positive: int) -> Variables:
    size = len(index)
    variables = Variables(np.empty(size), np.zeros(size), np.zeros(size), np.zeros(size, np.int8))
    for k in range(size):
        sign = 1.0 if data.codes[index[k]] == positive else -1.0
        variables.linear[k] = -sign
        (variables.upper if sign > 0 else variables.lower)[k] = sign * data.costs[index[k]]
    return variables


@jit_allocating
def _hold_out(
    data: _Data,
    hands: Indices,
    K: Array,
    index: Indices,
    positive: int,
    tolerance: float,
    scores: Floats,
) -> None:
    """Give each row the score of a machine that was fitted without its fold."""
    ends = np.empty((1, 2))
    for hand in range(FOLDS):
        variables = _variables(data, index, positive)
        for k in range(len(K)):
            if hands[index[k]] == hand:
                variables.lower[k] = variables.upper[k] = 0
        iterate = Iterate(np.zeros(len(K)), np.zeros(len(K)))
        optimise_stored(K, variables, iterate, ends, tolerance)
        level = summarise(variables, iterate, ends)[0][0]
        for k in range(len(K)):
            if hands[index[k]] == hand:
                scores[k] = iterate.outputs[k] - level
