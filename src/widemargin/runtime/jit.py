"""The one way in which this package compiles a function."""

import functools
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from widemargin.runtime.compile_cache import CompileCache, source_digest
from widemargin.runtime.threads import hold_across_fork

Function = TypeVar("Function", bound=Callable[..., Any])

_REORDER = {"reassoc", "contract", "nsz"}
_seconds_compiling = [0.0]


# A fork waits for any compilation, which the child would otherwise inherit half done and locked.
hold_across_fork(global_compiler_lock)


def working_time() -> float:
    """A clock in seconds that leaves out compiling, and loading what was compiled."""
    return time.monotonic() - _seconds_compiling[0]


def _compile(function: Function, **options: Any) -> Function:
    # Numba counts references to arrays with atomic updates, which can cost more than the work of a
    # short loop. Only a function that makes arrays needs the count.
    defaults = {"_nrt": False, "fastmath": False, "forceinline": False, "no_cfunc_wrapper": True}
    options = defaults | {"nogil": True, "error_model": "numpy"} | options
    # Numba names a cache file after the function, and trusts it while that function's own file is
    # unchanged. After an upgrade it would go on running the old code of callees in other files.
    function.__qualname__ += f"_{source_digest()}"
    compiled = numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = CompileCache(function)
        compiled.compile = functools.partial(_compile_for, holding_interrupts(compiled.compile))
    return cast(Function, compiled)


def _compile_for(compile_version: Callable[[Any], Any], kinds: Any) -> Any:
    start = working_time()
    try:
        # A caller's constant argument would otherwise get a version of its own.
        return compile_version(tuple(map(numba.types.unliteral, kinds)))
    finally:
        _seconds_compiling[0] += working_time() - start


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
    """`jit_vectorised` for a step of an inner loop. Only compiled code may call it."""
    return _compile(function, fastmath=_REORDER, forceinline=True, no_cpython_wrapper=True)


def jit_part(function: Function) -> Function:
    """A part of one compiled function, pasted into it and compiled on its terms.

    A separate function would be optimised once by itself, and again in each caller above it.
    """
    return _compile(function, inline="always")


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


class _Holder:
    """Holds Ctrl-C until a function's compilation next starts or ends.

    LLVM calls back into Python, where a KeyboardInterrupt is lost or breaks the compiler.
    """

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self._held: list[tuple[Any, ...]] = []

    def __call__(self, *arguments: Any) -> None:
        self._held.append(arguments)

    def pass_on(self) -> None:
        held, self._held = self._held, []
        if held:
            self.handler(*held[0])


def holding_interrupts(compile_for: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def compile_safely(signature: Any) -> Any:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            return compile_for(signature)
        holder = handler if isinstance(handler, _Holder) else _Holder(handler)
        try:
            signal.signal(signal.SIGINT, holder)
            holder.pass_on()
            return compile_for(signature)
        finally:
            signal.signal(signal.SIGINT, handler)
            holder.pass_on()

    return compile_safely
