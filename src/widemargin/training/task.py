"""One machine to be fitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.settings import Settings
from widemargin.training.machine import Guess, Machine
from widemargin.training.space import Space


@dataclass(frozen=True, eq=False)
class Task:
    space: Space
    index: Indices  # its rows, none of weight zero
    targets: Floats  # for each of those: ±1, or the value to predict
    weights: Floats
    settings: Settings
    guess: Guess | None = None
    labels: tuple[Any, Any] = (-1, 1)  # for messages


Fitter = Callable[[Task], Machine]
