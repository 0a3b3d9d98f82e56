"""The one way in which this package compiles a function."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


_REORDER = {"reassoc", "contract", "nsz"}


def _compile(function: Function, **options: Any) -> Function:
    # Numba counts references to arrays with atomic updates, which can cost more than the work of a
    # short loop. Only a function that makes arrays needs the count.
    defaults = {"_nrt": False, "fastmath": False, "forceinline": False, "no_cfunc_wrapper": True}
    options = defaults | {"nogil": True, "error_model": "numpy"} | options
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no folder that it may write its cache to
        return cast(Function, numba.njit(**options)(function))


def jit(function: Function) -> Function:
    """Compile on first use, with every operation rounded exactly as written."""
    return _compile(function)


def jit_allocating(function: Function) -> Function:
    """`jit` for a function that makes arrays, or is handed new ones by another."""
    return _compile(function, _nrt=True)


def jit_vectorised(function: Function) -> Function:
    """Compile on first use, letting sums reorder and fuse. NaN and infinity keep their meaning."""
    return _compile(function, fastmath=_REORDER)


def jit_inner(function: Function) -> Function:
    """`jit_vectorised` for a step of an inner loop, which is built into its callers."""
    return _compile(function, fastmath=_REORDER, forceinline=True)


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
