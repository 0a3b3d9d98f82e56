"""What a user may ask of a fit, and the recipe that follows from it and the data."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import polars as pl

from widemargin.files.table import Reading
from widemargin.kernels.formulas import NAMES
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.errors import listed
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, single_threaded_blas, thread_count
from widemargin.solvers.settings import Settings
from widemargin.tables.target import Target
from widemargin.training.recipe import Recipe
from widemargin.training.space import KernelChoice

# A kernel fit takes time as the rows squared. And on wide sparse data it gains nothing.
KERNEL_ROWS, WIDE, WIDE_DENSITY = 100_000, 1000, 0.02


@dataclass(frozen=True, kw_only=True)
class Options:
    task: str | None = None
    kernel: str | None = None
    C: float | None = None
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 0.0
    epsilon: float = 0.1
    hard: bool = False
    tune: bool = False
    class_weight: Mapping[Any, float] | str | None = None
    probability: bool = False
    scale: bool = True
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    seed: int = 0
    max_time: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    reading: Reading = field(default_factory=Reading)
    started: float = field(default_factory=time.monotonic)  # `max_time` counts from here

    def __post_init__(self) -> None:
        def is_between(value: Any, least: float, most: float = math.inf) -> bool:
            return isinstance(value, Real) and least <= float(value) < most

        for name in ("drop", "keep", "categorical"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])
        has_no_gamma = self.kernel == "linear" or (self.hard and self.kernel is None)
        rules = {
            "task must be classify or regress": self.task in (None, "classify", "regress"),
            f"kernel must be one of {', '.join(NAMES)}": self.kernel in (None, *NAMES),
            "C must be a finite number above 0. For an infinite one, ask for a hard margin": (
                self.C is None or is_between(self.C, 1e-300)
            ),
            "gamma must be scale, auto or a finite number above 0": (
                self.gamma in (None, "scale", "auto") or is_between(self.gamma, 1e-300)
            ),
            "To tune, give gamma as a number or leave it out": not (
                self.tune and isinstance(self.gamma, str)
            ),
            "A linear model has no gamma": self.gamma in (None, "auto") or not has_no_gamma,
            "max_time must be a positive number of seconds": self.max_time is None
            or self.max_time > 0,
            "degree must be a whole number up to 100": self.degree in range(101),
            "coef0 must be a finite number": is_between(abs(self.coef0), 0),
            "epsilon must be a finite number, 0 or more": is_between(self.epsilon, 0),
            "seed must be a whole number, 0 or more": isinstance(self.seed, Integral)
            and self.seed >= 0,
            "class_weight must be balanced, or a weight for each of some classes": (
                isinstance(self.class_weight, Mapping) or self.class_weight in (None, "balanced")
            ),
            "A hard margin has no C to give or to tune, and no class weights": not (
                self.hard and (self.C or self.tune or self.class_weight)
            ),
        }
        for message, holds in rules.items():
            if not holds:
                raise ValueError(f"{message}.")

    @contextmanager
    def solving(self) -> Iterator[tuple[Settings, Progress]]:
        workers, title = Workers(thread_count(self.n_jobs)), "Fitting" if self.verbose else None
        with single_threaded_blas(), workers, Progress(title, delay=1.0) as progress:
            left = self.max_time and max(self.started + self.max_time - time.monotonic(), 1e-9)
            yield Settings(deadline=Deadline(left), workers=workers), progress

    def recipe(
        self, target: Target, shape: tuple[int, int], density: float
    ) -> tuple[Recipe, str | None]:
        """The recipe, and the reason for its kernel if that is not the usual one."""
        if target.classes is None and (self.hard or self.probability or self.class_weight):
            raise ValueError(
                f"Column {target.name!r} suggests regression, which has no hard margin, class "
                "weights or probabilities. If it holds classes, give --task classify."
            )
        kernel, reason = self.kernel or ("linear" if self.hard else "rbf"), None
        if self.kernel is None and self.gamma is None and not self.hard:
            if shape[0] > KERNEL_ROWS:
                reason = f"there are over {KERNEL_ROWS:,} rows"
            elif shape[1] > WIDE and density < WIDE_DENSITY:
                reason = "the data is wide and sparse"
        choice = KernelChoice(
            "linear" if reason else kernel, self.gamma or "scale", self.degree, self.coef0
        )
        matches_libsvm = self.kernel == "linear" and not self.scale
        recipe = Recipe(
            choice,
            C=math.inf if self.hard else self.C or 1.0,
            epsilon=self.epsilon,
            is_primal=choice.kernel == "linear" and not (self.hard or matches_libsvm),
            calibration_seed=self.seed if self.probability else None,
        )
        return recipe, reason and f"The model is linear, as {reason}; --kernel rbf overrides that."

    def class_weights(self, target: Target, reading: Reading) -> Any:
        """As the estimators take them, though here a class may be named as the file writes it."""
        if not isinstance(self.class_weight, Mapping) or target.classes is None:
            return self.class_weight
        codes = target.codes(pl.Series(list(map(str, self.class_weight)), dtype=pl.String), reading)
        for code, (label, weight) in zip(codes, self.class_weight.items(), strict=True):
            if code < 0:
                known = listed(target.spellings, 8)
                raise ValueError(f"There is no class {label!r} to weight. The classes are {known}.")
            if not 0 < weight < math.inf:
                raise ValueError(f"The weight of class {label!r} must be finite and above 0.")
        return dict(zip(target.classes[codes].tolist(), self.class_weight.values(), strict=True))
