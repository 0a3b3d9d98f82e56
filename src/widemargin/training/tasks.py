"""Running a long stream of tasks, on threads or on an open Dask cluster.

Tasks are made only as they are needed, so that memory does not grow with their number.
"""

import copy
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from widemargin.distributed.chunks import open_client
from widemargin.runtime.deadline import Cutoff
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.settings import Settings
from widemargin.training.scheduling import solve_each

Task = TypeVar("Task")
Result = TypeVar("Result")

GROUPS_EACH, LARGEST_GROUP = 16, 64  # of tasks, for each of a cluster's threads; tasks in one
WAITING_EACH = 4  # groups that are sent ahead, for each thread


def run_tasks(
    run: Callable[[Task, Settings], Result],
    tasks: Iterable[Task],
    count: int,
    settings: Settings,
    at_once: int,
) -> list[Result]:
    """The results in order. There are about `count` tasks, and `at_once` may share the threads."""
    settings.progress.expect(count)
    if client := open_client():
        return _on_cluster(client, run, tasks, count, settings)
    waiting: Iterator[tuple[int, Task]] = enumerate(tasks)
    lock, results = threading.Lock(), {}

    def take() -> tuple[int, Task] | None:
        with lock:
            return next(waiting, None)

    def work(_: int, own: Settings) -> None:
        nonlocal waiting
        try:
            for place, task in iter(take, None):
                with own.deadline.enclosing():
                    results[place] = run(task, own)
                settings.progress.finish(min(place, count - 1))
        finally:
            waiting = iter(())  # after an error, the other threads take no more

    at_once = max(1, min(at_once, count, settings.workers.count))
    solve_each(work, [1] * at_once, replace(settings, progress=Progress()), at_once)
    return [results[place] for place in range(len(results))]


def _on_cluster(
    client: Any,
    run: Callable[[Task, Settings], Result],
    tasks: Iterable[Task],
    count: int,
    settings: Settings,
) -> list[Result]:
    from dask import delayed
    from distributed import as_completed

    n_threads = sum(client.nthreads().values()) or 1
    end = time.time() + settings.deadline.seconds_left
    size, tasks = min(1 + count // (GROUPS_EACH * n_threads), LARGEST_GROUP), iter(tasks)
    groups = enumerate(iter(lambda: list(itertools.islice(tasks, size)), []))
    limits = {
        name: getattr(settings, name) for name in ("tol", "max_iter", "cache_size", "is_rough")
    }
    running, places, results = as_completed(), dict[Any, int](), {}

    def send(n_groups: int) -> None:
        for place, group in itertools.islice(groups, n_groups):
            job = delayed(_run_group)(shared, delayed(_Group(group), traverse=False), limits, end)
            places[future := client.compute(job)] = place
            running.add(future)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As part of a graph, and not scattered, the data outlives any worker.
        shared = client.compute(delayed(copy.copy)(delayed(_Group([run]), traverse=False)))
        try:
            send(WAITING_EACH * n_threads)
            for future in running:
                place = places.pop(future)
                results[place] = future.result()
                for done in range(place * size, min((place + 1) * size, count)):
                    settings.progress.finish(done)
                send(1)
        finally:
            client.cancel([*places, shared])
    return [result for place in range(len(results)) for result in results[place]]


@dataclass(frozen=True)
class _Group:
    """A list that Dask does not look into."""

    items: list[Any]


def _run_group(runs: _Group, tasks: _Group, limits: dict[str, Any], end: float) -> list[Any]:
    with single_threaded_blas():
        settings = Settings(deadline=Cutoff.at(end), **limits)
        return [runs.items[0](task, settings) for task in tasks.items]
