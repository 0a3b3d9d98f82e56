"""Many small pairs of classes, handed to compiled code in batches.

A pair of a hundred rows takes less time to solve than Python takes to set the solve up. Classes are
gathered into bands, and one kernel matrix between two bands serves all the pairs between them.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.machine import Guess, Machine
from widemargin.training.pair_batch import N_FACTS, Batch, Classes, Results, solve_batch
from widemargin.training.soft_margin import CFitter, NuFitter
from widemargin.training.space import Space

LEAST_PAIRS = 40  # fewer cannot repay compiling this
MOST_ROWS = 400  # in a pair; beyond that, most of its kernel matrix is never needed
BAND_ROWS, BAND_CLASSES = 512, 12  # so that a batch stays in the cache, and soon ends

Fitted = tuple[Machine, tuple[float, float]]  # with its sigmoid


def fit_small_pairs(
    space: Space,
    members: Sequence[Indices],
    weights: Floats,
    fitter: CFitter | NuFitter,
    settings: Settings,
    hands: Indices | None,
) -> dict[tuple[int, int], Fitted]:
    """The machines of those pairs that can be fitted this way.

    `members` are each class's rows, and `hands` each row's fold if the pairs are to be calibrated.
    """
    if len(members) * (len(members) - 1) // 2 < LEAST_PAIRS:
        return {}
    sizes = np.array([len(rows) * (len(rows) < MOST_ROWS) for rows in members])
    is_small = np.triu((sizes[:, None] + sizes <= MOST_ROWS) & (np.outer(sizes, sizes) > 0), 1)
    if is_small.sum() < LEAST_PAIRS:
        return {}
    order = np.concatenate([rows[:size] for rows, size in zip(members, sizes, strict=True)])
    nu, C = (fitter.nu, 1.0) if isinstance(fitter, NuFitter) else (0.0, fitter.C)
    costs, starts = C * weights[order], np.append(0, sizes.cumsum())
    if not _is_plain(space.gram, order, costs, sizes.max(), settings):
        return {}

    panel, within = space.gram.panel(order, np.float64), np.empty((len(order), sizes.max()))
    for start, stop in pairwise(np.unique(starts).tolist()):
        own = panel.take(slice(start, stop))
        within[start:stop, : stop - start] = own.matrix(own)
    classes = Classes(starts, order, costs, space.weights[order], within)
    hands = None if hands is None else hands[order]

    def fit(bands: tuple[slice, slice]) -> dict[tuple[int, int], Fitted]:
        pairs = np.add(np.argwhere(is_small[bands]), [band.start for band in bands], order="C")
        settings.deadline.raise_if_abandoned()
        if not len(pairs):
            return {}
        one, other = (slice(starts[band.start], starts[band.stop]) for band in bands)
        between = panel.take(one).matrix(panel.take(other))
        batch = Batch(pairs, between, one.start, other.start, nu, settings.tol)
        room = int(sizes[pairs].sum())
        rows, spots = np.empty((2, room), np.intp)
        results = Results(rows, spots, np.empty(room), np.zeros((len(pairs), N_FACTS)))
        solve_batch(classes, batch, hands, results)
        return _machines(pairs, results)

    batches = list(combinations_with_replacement(_bands(sizes), 2))
    return {k: v for fitted in settings.workers.map(fit, batches) for k, v in fitted.items()}


def _is_plain(gram: Gram, rows: Indices, costs: Floats, largest: int, settings: Settings) -> bool:
    """Whether the rows fit the cache, and need none of the general solver's care over rounding."""
    noise = 2.0**-53 * gram.sensitivities(rows).max() * costs.max() * MOST_ROWS
    size = 8 * len(rows) * (gram.row_entries + largest)
    return bool(noise < settings.tol / 16 and size <= settings.cache_bytes)


def _bands(sizes: Indices) -> list[slice]:
    edges, rows = [0], 0
    for code, size in enumerate(sizes.tolist()):
        if rows + size > BAND_ROWS or code - edges[-1] == BAND_CLASSES:
            edges, rows = [*edges, code], 0
        rows += size
    return [slice(*ends) for ends in pairwise([*edges, len(sizes)])]


def _machines(pairs: Indices, results: Results) -> dict[tuple[int, int], Fitted]:
    fitted, start = {}, 0
    for (one, other), facts in zip(pairs.tolist(), results.facts.tolist(), strict=True):
        iterations, size, count, intercept, scale, norm, primal, dual, violation, *sigmoid = facts
        own = slice(start, start := start + int(count))
        if iterations >= 0:
            guess = Guess(int(size), results.spots[own], beta := results.beta[own])
            found = Certificate(Status.OPTIMAL, primal, dual, violation)
            coefficients = beta if scale == 1 else beta * scale
            machine = Machine(
                results.rows[own], coefficients, intercept, norm, found, int(iterations), guess
            )
            fitted[one, other] = machine, (sigmoid[0], sigmoid[1])
    return fitted
