"""Locks that survive a fork. The child has none of the other threads, so none may hold one."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")

_register: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)  # not on Windows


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
