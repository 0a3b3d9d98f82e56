"""The one way in which this package compiles a function."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


_REORDER = {"reassoc", "contract", "nsz"}


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no folder that it may write its cache to
        return cast(Function, numba.njit(**options)(function))


def jit(function: Function) -> Function:
    """Compile on first use, with every operation rounded exactly as written."""
    return _compile(function, fastmath=False)


def jit_vectorised(function: Function) -> Function:
    """Compile on first use, letting sums reorder and fuse. NaN and infinity keep their meaning."""
    return _compile(function, fastmath=_REORDER)


def jit_inner(function: Function) -> Function:
    """`jit_vectorised` for a step of an inner loop, which may not allocate.

    It skips reference counting, whose atomic updates can cost more than the step itself.
    """
    return _compile(function, fastmath=_REORDER, _nrt=False, forceinline=True)


def on_first_compile(announce: Callable[[], None]) -> AbstractContextManager[object]:
    """Within the block, call `announce` when a function first has to be compiled, not loaded."""
    pending = [announce]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: object) -> None:
            pass

    return event.install_listener("numba:compile", Listener())  # type: ignore[no-any-return]
