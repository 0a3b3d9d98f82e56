"""Sharing out threads and time among solves.

A solve that is stopped halfway can be useless: some classes have had no turn, and the others'
weights are far from balanced. The optimum of a sample is a sound model. So samples of growing size
are solved to the end, each under a cutoff, and the last one that finished is kept.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.deadline import Cutoff, OutOfTime, SharedDeadline
from widemargin.runtime.jit import working_time
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers
from widemargin.solvers.settings import Settings
from widemargin.training.validation import FOLDS, sample_turns

Result = TypeVar("Result")

FIRST_ROWS = 2000  # or half of them
GRACE = 0.2  # seconds that the first sample may take, however short the limit
LEAST_GROWTH, GROWTH = 1.2, 4  # of the rows from one sample to the next
STEP_SHARE, LAST_SHARE = 0.15, 0.8  # of the time left, for a sample on the way and for the last
# Time grows as a power of the rows. These are the least, the usual and the worst.
LEAST_POWER, KERNEL_POWER, WORST_POWER = 1.0, 2.0, 3.0


def solve_each(
    solve: Callable[[int, Settings], Result],
    sizes: Sequence[float],
    settings: Settings,
    at_once: int,
) -> list[Result]:
    """Call `solve` for each place in `sizes`. Threads that are left over work inside the solves."""
    at_once, progress = max(1, min(at_once, settings.workers.count, len(sizes))), settings.progress
    n_waiting, results = itertools.count(len(sizes), -1), {}
    progress.expect(len(sizes))

    def turn(place: int, workers: Workers) -> Settings:
        settings.deadline.raise_if_abandoned()
        deadline = settings.deadline.for_one_of(next(n_waiting) / at_once)
        report = progress.reporter(place)
        return replace(
            settings, deadline=deadline, workers=workers, progress=Progress(), report=report
        )

    def run(place: int) -> None:
        with Workers(settings.workers.count // at_once) as workers:
            results[place] = solve(place, turn(place, workers))
        progress.finish(place)

    if at_once == 1:  # the job's own threads then serve every solve
        for place in range(len(sizes)):
            results[place] = solve(place, turn(place, settings.workers))
            progress.finish(place)
    else:
        with Workers(at_once) as workers:
            try:  # large ones go first, so that the threads finish together
                workers.map(run, sorted(range(len(sizes)), key=lambda place: -sizes[place]))
            except BaseException:
                settings.deadline.abandon()  # or the other threads would finish their solves first
                raise
    return [results[place] for place in range(len(sizes))]


def fit_in_time(
    fit: Callable[[Indices | None, Settings], Result],
    strata: Array,
    settings: Settings,
    first_rows: int = FIRST_ROWS,
) -> tuple[Result, int | None]:
    """Return the fit, and the size of its sample unless it had all the rows.

    `fit` takes a sorted sample of the places in `strata`, or None for all. Each stratum has its
    share of every sample. A fit that has all the rows is the same as with no limit.
    """
    deadline, count = settings.deadline, len(strata)
    is_within_attempt = isinstance(deadline, Cutoff | SharedDeadline)
    if is_within_attempt or not deadline.is_limited:
        return fit(None, settings), None
    turns, timings = sample_turns(strata, FOLDS), list[tuple[int, float]]()

    def attempt(size: int, settings: Settings) -> tuple[Result, int | None]:
        sample, start = np.flatnonzero(turns < size), working_time()
        found = fit(sample if len(sample) < count else None, settings)
        timings.append((size, max(working_time() - start, 1e-6)))
        return found, len(sample) if len(sample) < count else None

    best = attempt(max(1, min(first_rows, count // 2)), with_grace(settings))
    while best[1] and (size := _next_size(timings, count, deadline.seconds_left)):
        try:
            best = attempt(size, replace(settings, deadline=deadline.cutoff()))
        except OutOfTime:
            break
    return best


def with_grace(settings: Settings) -> Settings:
    """For solves without which there would be no model."""
    return replace(settings, deadline=SharedDeadline(max(settings.deadline.seconds_left, GRACE)))


def _next_size(timings: list[tuple[int, float]], count: int, seconds_left: float) -> int | None:
    (size, seconds), power = timings[-1], KERNEL_POWER
    if len(timings) > 1:
        smaller, sooner = timings[-2]
        power = max(math.log(seconds / sooner, size / smaller), LEAST_POWER)

    def reach(share: float, power: float) -> float:
        return float(size * (share * seconds_left / seconds) ** (1 / power))

    if reach(1, WORST_POWER) >= count:
        return count
    step = min(GROWTH * size, reach(STEP_SHARE, max(power, KERNEL_POWER)))
    if 2 * size <= step <= count / 2:
        return int(step)
    # On small samples fixed costs hide the power, so it is trusted only near the whole.
    if reach(1, power if GROWTH * size >= count else max(power, KERNEL_POWER)) >= count:
        return count
    last = min(reach(LAST_SHARE, max(power, KERNEL_POWER)), count)
    if last > LEAST_GROWTH * size:
        return int(last)
    return count if seconds_left and GROWTH * size > count else None  # a last try costs nothing
