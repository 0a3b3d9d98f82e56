"""Time limits, which solvers consult between short bursts of compiled work."""

import copy
import math
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

from widemargin.runtime.jit import working_time

LEAST_PORTION = 0.005  # seconds; less would go on setting a solve up


_enclosing: "ContextVar[Deadline | None]" = ContextVar("deadline", default=None)


class OutOfTime(Exception):
    """A `Cutoff` has passed."""


class Deadline:
    """Passes `max_time` seconds after it is made, or never if that is None.

    A solver then stops, and returns what it has.
    """

    _now = staticmethod(time.monotonic)

    def __init__(self, max_time: float | None = None) -> None:
        if max_time is not None and not max_time > 0:
            raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
        self._end = math.inf if max_time is None else self._now() + max_time
        self._is_abandoned = [False]  # shared with the deadlines made from this one
        self._outer = _enclosing.get()

    def share(self, fraction: float) -> "Deadline":
        """An earlier one, after this fraction of the time that is left."""
        return self._after(fraction * self.seconds_left)

    def sooner(self, seconds: float) -> "Deadline":
        return self._after(self.seconds_left - seconds)

    def for_one_of(self, n_solves: float) -> "Deadline":
        """That of the next of so many solves."""
        return self

    def cutoff(self, slack: float = 0.0) -> "Cutoff":
        """The same moment, for work that is of no use unless it ends within `slack` of that."""
        other = Cutoff()
        other._now, other._end, other._slack = self._now, self._end, slack
        return other

    def abandon(self) -> None:
        """Tell the solves on other threads that their results are not wanted."""
        self._is_abandoned[0] = True

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """Abandoning this one also abandons those that are made within the block."""
        token = _enclosing.set(self)
        try:
            yield
        finally:
            _enclosing.reset(token)

    def raise_if_abandoned(self) -> None:
        if self.is_abandoned:
            raise CancelledError

    @property
    def is_abandoned(self) -> bool:
        return self._is_abandoned[0] or (self._outer is not None and self._outer.is_abandoned)

    @property
    def is_limited(self) -> bool:
        return self._end < math.inf

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.is_abandoned else max(0.0, self._end - self._now())

    @property
    def passed(self) -> bool:
        return not self.seconds_left

    def _after(self, seconds: float) -> "Deadline":
        other = copy.copy(self)
        other._end = self._now() + seconds
        return other


class Cutoff(Deadline):
    """Consulting it once it has passed raises `OutOfTime`, which unwinds the whole job."""

    _slack = 0.0

    @classmethod
    def at(cls, end: float) -> "Cutoff":
        """By the calendar's clock, which other machines share."""
        return cls(None if math.isinf(end) else max(end - time.time(), 1e-9))

    def raise_if_abandoned(self) -> None:
        if self.is_abandoned or self._now() >= self._end + self._slack:
            raise OutOfTime

    @property
    def passed(self) -> bool:
        self.raise_if_abandoned()
        return bool(self._slack) and super().passed


class SharedDeadline(Deadline):
    """For solves that must all give something. They share it evenly, and compiling is free."""

    _now = staticmethod(working_time)

    def for_one_of(self, n_solves: float) -> Deadline:
        return self._after(max(self.seconds_left / max(n_solves, 1), LEAST_PORTION))
