"""How many threads a job and its BLAS may use, and the ways to share work among them.

A forked child has none of the other threads, so no lock may be held across a fork.
"""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Value = TypeVar("Value")

_register: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)  # not on Windows

Item = TypeVar("Item")
Result = TypeVar("Result")

_budget: ContextVar[int | None] = ContextVar("threads", default=None)

# The limit is process-wide, so the first caller in sets it and the last one out lifts it.
_lock = threading.Lock()
_limit = ExitStack()
_holders: set[object] = set()


def hold_across_fork(lock: Any) -> None:
    """Make a fork wait until the lock is free."""
    _register(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def after_fork(reset: Callable[[], None]) -> None:
    """Call `reset` in each child."""
    _register(after_in_child=reset)


class cached_property(functools.cached_property[Value]):
    """The standard one, which in Python 3.11 holds a lock for all instances while it computes."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        super().__init__(compute)
        after_fork(lambda: setattr(self, "lock", threading.RLock()))


def thread_count(n_jobs: int | None = None) -> int:
    """None or -1 is every core that this process may use, -2 all but one, and so on."""
    if n_jobs == 0:
        raise ValueError("n_jobs cannot be 0. Use None for all cores.")
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores(int(time.monotonic()))
    # joblib and Dask give each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if n_jobs is None and share.isdigit():
        cores = min(cores, int(share))
    return max(1, cores + 1 + (n_jobs or -1))


@functools.lru_cache(1)
def _usable_cores(_second: int) -> int:
    """By affinity and a container's quota. Reading those takes as long as a small prediction."""
    return int(joblib.cpu_count())


def thread_budget() -> int:
    """As many threads as the job around the caller has, or else all the cores."""
    return _budget.get() or thread_count()


class Workers:
    """Threads for one job. They start when first needed and end with it, so a fork is safe."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._executor: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        self._token = _budget.set(self.count)
        return self

    def __exit__(self, *_: object) -> None:
        _budget.reset(self._token)
        if self._executor:
            self._executor.shutdown()

    def map(self, job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `job` to each item, in parallel where it releases the GIL.

        The calling thread takes part. An error or Ctrl-C drops the items not yet begun.
        """
        if min(self.count, len(items)) <= 1:
            return [job(item) for item in items]
        self._executor = self._executor or ThreadPoolExecutor(
            self.count - 1, initializer=_budget.set, initargs=(1,)
        )
        waiting, results = deque(enumerate(items)), {}

        def work() -> None:
            try:
                while (task := _next(waiting)) is not None:
                    results[task[0]] = job(task[1])
            finally:
                waiting.clear()

        helpers = [self._executor.submit(work) for _ in range(min(self.count, len(items)) - 1)]
        work()
        for helper in helpers:
            helper.result()
        return [results[place] for place in range(len(items))]


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def thread_map(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """One parallel map, within the thread budget."""
    with Workers(thread_budget() if len(items) > 1 else 1) as workers:
        return workers.map(job, items)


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


def _release_all() -> None:
    _holders.clear()
    _limit.close()


hold_across_fork(_lock)
after_fork(_release_all)


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """NumPy and SciPy each ship a BLAS whose idle threads spin.

    Between short calls they starve each other and our own threads, which makes small factorisations
    ten times slower.
    """
    token = object()
    try:
        with _lock:
            _holders.add(token)
            if len(_holders) == 1:
                for library in _libraries():
                    _limit.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(1)
        yield
    finally:
        with _lock:
            _holders.discard(token)
            if not _holders:
                _limit.close()
