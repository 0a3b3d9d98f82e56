"""Several independent solves at once."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers
from widemargin.solvers.settings import Settings

Result = TypeVar("Result")


def solve_each(
    solve: Callable[[int, Settings], Result],
    sizes: Sequence[float],
    settings: Settings,
    progress: Progress,
    at_once: int,
) -> list[Result]:
    """Call `solve` for each place in `sizes`. Threads that are left over work inside the solves."""
    at_once = max(1, min(at_once, settings.workers.count, len(sizes)))
    progress.expect(len(sizes))

    n_waiting = itertools.count(len(sizes), -1)

    def run(place: int) -> Result:
        settings.deadline.raise_if_abandoned()
        deadline = settings.deadline.for_one_of(next(n_waiting) / at_once)
        with Workers(settings.workers.count // at_once) as workers:
            report = progress.reporter(place)
            result = solve(
                place, replace(settings, deadline=deadline, workers=workers, report=report)
            )
        progress.finish(place)
        return result

    # Large ones go first, so that the threads finish together.
    order = sorted(range(len(sizes)), key=lambda place: -sizes[place] * (at_once > 1))
    with Workers(at_once) as workers:
        try:
            results = dict(zip(order, workers.map(run, order), strict=True))
        except BaseException:
            settings.deadline.abandon()  # or the other threads would finish their solves first
            raise
    return [results[place] for place in range(len(sizes))]
