"""How many threads a job may use, and the way to share work among them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `job` to each item, in parallel where it releases the GIL.

    The threads end with the call, so a later fork is safe. Ctrl-C drops the items not yet begun.
    """
    threads = min(len(items), available_cores())
    if threads <= 1:
        return [job(item) for item in items]
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(job, items))
