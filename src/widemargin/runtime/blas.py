"""Holding BLAS to one thread.

NumPy and SciPy each ship a BLAS whose idle threads spin. Between short calls they starve each
other and our own threads, which made small factorisations ten times slower.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

from widemargin.runtime.forks import after_fork, hold_across_fork

# The limit is process-wide, so the first caller in sets it and the last one out lifts it.
_lock = threading.Lock()
_limit = ExitStack()
_holders: set[object] = set()


def _release_all() -> None:
    _holders.clear()
    _limit.close()


hold_across_fork(_lock)
after_fork(_release_all)


@functools.cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    token = object()
    try:
        with _lock:
            _holders.add(token)
            if len(_holders) == 1:
                _limit.enter_context(_libraries().limit(limits=1))
        yield
    finally:
        with _lock:
            _holders.discard(token)
            if not _holders:
                _limit.close()
