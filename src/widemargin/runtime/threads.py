"""How many threads a job may use, and the way to share work among them."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def interruptibly(job: Callable[[], Result]) -> Result:
    """Run a long library call that releases the GIL, while this thread stays open to Ctrl-C.

    An interrupted call finishes in the background, unless the process ends first.
    """
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def thread_map(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `job` to each item, in parallel where it releases the GIL.

    The threads end with the call, so a later fork is safe. Ctrl-C drops the items not yet begun.
    """
    threads = min(len(items), available_cores())
    if threads <= 1:
        return [job(item) for item in items]
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(job, items))
