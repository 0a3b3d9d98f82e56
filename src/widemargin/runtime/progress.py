"""A progress bar over several solves, each of which reports how far it is from its tolerance."""

import math
import sys
import threading
from collections.abc import Callable
from typing import Self


class Progress:
    """Work comes in stages, each a title and a number of solves. With no title it is silent."""

    def __init__(self, title: str | None = None, *, delay: float = 0.0) -> None:
        self._bar = None
        if title is not None:
            from tqdm.auto import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
            pace = 0.1 if not delay or sys.stderr.isatty() else 5.0  # a log keeps every update
            timing = {"miniters": 0, "mininterval": pace, "delay": delay, "leave": not delay}
            self._bar = tqdm(desc=title, total=1, bar_format=layout, **timing)
            self._shares, self._lock = [0.0], threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def begin(self, title: str) -> None:
        if self._bar is not None:
            self._bar.desc = title

    def expect(self, n_solves: int) -> None:
        if self._bar is not None:
            self._shares, self._bar.total = [0.0] * n_solves, n_solves or 1
            self._bar.n = 0 if n_solves else 1

    def reporter(self, solve: int) -> Callable[[float], None] | None:
        """Takes the error in units of the tolerance. Progress is the share of its digits gained."""
        if self._bar is None:
            return None
        worst = 2.0

        def report(error: float) -> None:
            nonlocal worst
            worst = max(worst, error)
            self._advance(solve, 1 - math.log(max(error, 1.01), worst))

        return report

    def finish(self, solve: int) -> None:
        self._advance(solve, 1.0)

    def _advance(self, solve: int, share: float) -> None:
        if self._bar is not None:
            with self._lock:
                gain = max(share - self._shares[solve], 0.0)
                self._shares[solve] += gain
                self._bar.n = min(self._bar.n + gain, self._bar.total)
                self._bar.update(0)
