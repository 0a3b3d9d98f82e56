"""Features that follow from a number column: its place in the day, week or year, or its absence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.tables.columns import NumberColumn

PERIODS = {"time of day": 86_400.0, "hour": 1.0, "season": 365.2425}  # in seconds, or in days
WEEK, FIRST_WEEKDAY = 7, 3  # 1970 began on a Thursday
# The days that dates must span. In fewer, the date itself says as much.
LEAST_DAYS = {"hour": 2, "weekday": 14, "season": 330}

Kind = Literal["missing", "time of day", "hour", "weekday", "season"]


@dataclass(frozen=True)
class Derived:
    column: int  # among the numbers
    kind: Kind

    @property
    def width(self) -> int:
        return 2 if self.kind in PERIODS else WEEK if self.kind == "weekday" else 1

    def encode(self, numbers: Floats) -> Floats:
        """A period is a circle, so that its end meets its start. A missing value is its centre."""
        values = numbers[:, [self.column]]
        if self.kind == "missing":
            return np.asarray(np.isnan(values), np.float64)
        if self.kind == "weekday":
            return np.asarray(
                (np.floor(values) + FIRST_WEEKDAY) % WEEK == np.arange(WEEK), np.float64
            )
        angles = 2 * np.pi * (values / PERIODS[self.kind] % 1)
        return np.asarray(np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)])))


def periods_of(columns: tuple[NumberColumn, ...], numbers: Floats) -> Iterator[Derived]:
    """Those in which these rows differ, and which come round within them."""
    for place, column in enumerate(columns):
        if column.is_clock:
            yield Derived(place, "time of day")
        if column.is_date and len(days := numbers[~np.isnan(numbers[:, place])][:, [place]]):
            for kind in ("hour", "weekday", "season"):
                spread = np.ptp(Derived(0, kind).encode(days), axis=0).max()
                if np.ptp(days) >= LEAST_DAYS[kind] and spread > 0.1:  # leap years shift a little
                    yield Derived(place, kind)
