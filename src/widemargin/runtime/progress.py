"""A progress bar over several solves, each of which reports how far it is from its tolerance."""

import math
import threading
from collections.abc import Callable
from typing import Self


class Progress:
    def __init__(self, title: str, n_solves: int, *, is_shown: bool) -> None:
        self._bar = None
        if is_shown:
            from tqdm.auto import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
            self._bar = tqdm(desc=title, total=n_solves, bar_format=layout, miniters=0)
            self._shares, self._lock = [0.0] * n_solves, threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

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
                self._shares[solve] = max(self._shares[solve], share)
                self._bar.n = math.fsum(self._shares)
                self._bar.update(0)
