"""A time limit that solvers consult between short bursts of compiled work."""

import math
import time
from concurrent.futures import CancelledError


class Deadline:
    """Passes `max_time` seconds after it is made, or never if that is None."""

    def __init__(self, max_time: float | None = None) -> None:
        if max_time is not None and not max_time > 0:
            raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
        self._end = math.inf if max_time is None else time.monotonic() + max_time

    def share(self, fraction: float) -> "Deadline":
        """An earlier one, after this fraction of the time that is left."""
        return Deadline(max(fraction * self.seconds_left, 1e-9))

    def abandon(self) -> None:
        """Tell the solves on other threads that their results are not wanted."""
        self._end = -math.inf

    def raise_if_abandoned(self) -> None:
        if self._end == -math.inf:
            raise CancelledError

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end
