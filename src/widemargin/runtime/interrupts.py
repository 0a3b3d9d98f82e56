"""Ctrl-C during compilation.

LLVM calls back into Python, and a KeyboardInterrupt raised there is lost or breaks the compiler. So
the signal is held, and passed on when a function's compilation next starts or ends.
"""

import signal
import threading
from collections.abc import Callable
from typing import Any


class _Holder:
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
