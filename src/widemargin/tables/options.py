"""What a user may ask of a table's fit, and the model spec that follows from that and the data."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

import polars as pl

from widemargin.files.table import Reading
from widemargin.kernels.functions import FUNCTIONS, KINDS
from widemargin.runtime.arrays import Array
from widemargin.runtime.errors import listed
from widemargin.runtime.progress import Progress
from widemargin.solvers.settings import Settings, solving
from widemargin.tables.sources import Roles
from widemargin.tables.target import Target
from widemargin.training.spec import (
    COUNT,
    POSITIVE,
    ModelSpec,
    ParameterRule,
    either,
    number,
    one_of,
    rules_for,
)
from widemargin.tuning.metrics import FLAGGED, Scoring, find_metric

# An exact kernel fit takes time as the rows squared. From the first of these, cheaper models are
# tried beside it, and from the second it is out of the question.
CHOICE_ROWS, EXACT_ROWS = 30_000, 100_000
TEXT_CHOICE_ROWS = 5000  # free text makes each kernel value far dearer
EPSILON, FINE_EPSILON = 0.1, 0.02  # with learned scales, a wide tube is most of the error
NU = 0.05

TABLE_RULES: dict[str, ParameterRule] = {
    "task": one_of("classify", "regress", "anomaly"),
    "kernel": (one_of(*KINDS)[0], f"one of {', '.join(KINDS)}"),
    "C": (POSITIVE[0], f"{POSITIVE[1]} (for an infinite one, ask for a hard margin)"),
    "gamma": either(one_of("scale", "auto"), POSITIVE),
    "degree": number(lambda value: value in range(101), "a whole number up to 100"),
    "seed": COUNT,
    "max_time": number(lambda value: value > 0, "a positive number of seconds"),
}
OPTIONAL = (
    "task",
    "kernel",
    "C",
    "gamma",
    "max_time",
    "cell_size",
    "epsilon",
    "nu",
)  # for which None means the default


@dataclass(frozen=True, kw_only=True)
class Options:
    task: str | None = None
    kernel: str | None = None
    C: float | None = None
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 0.0
    epsilon: float | None = None
    nu: float | None = None
    cell_size: int | None = None
    hard: bool = False
    tune: bool = False
    metric: str | None = None
    group: str | None = None
    time: str | None = None
    test: Any = None
    class_weight: Mapping[Any, float] | str | None = None
    probability: bool = False
    scale: bool = True
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    seed: int = 0
    max_time: float | None = None
    n_jobs: int | None = None
    verbose: bool = False
    is_scored: bool = True  # False for a caller that will score the model itself
    reading: Reading = field(default_factory=Reading)
    started: float = field(default_factory=monotonic)  # `max_time` counts from here

    def __post_init__(self) -> None:
        for name in ("drop", "keep", "categorical", "text"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])
        self._asked()
        kernel = self.kernel or ("linear" if self.hard else "rbf")
        if self.gamma not in (None, "auto") and "gamma" not in FUNCTIONS[KINDS[kernel]].parameters:
            raise ValueError(f"A {kernel} model has no gamma.")
        if self.tune and isinstance(self.gamma, str):
            raise ValueError("To tune, give gamma as a number or leave it out.")
        if self.hard and self.cell_size:
            raise ValueError("A hard margin must hold for all the rows, so it has no cells.")
        if self.hard and (self.C or self.tune or self.class_weight):
            raise ValueError("A hard margin has no C to give or to tune, and no class weights.")
        if self.metric is not None:
            find_metric(self.metric)
        if self.task != "anomaly" and self.nu is not None:
            raise ValueError("nu is the share of rows to flag, so it needs --task anomaly.")
        for name in ("tune", "metric", "hard", "C", "class_weight", "probability", "cell_size"):
            if self.task == "anomaly" and getattr(self, name):
                raise ValueError(f"Anomalies are found with no target, so {name} does not apply.")

    def roles(self, target: str | None) -> Roles:
        return Roles(target, self.drop, self.task, self.group, self.time, self.seed)

    @property
    def may_standardise(self) -> bool:
        return FUNCTIONS[KINDS[self.kernel or "rbf"]].may_standardise

    @property
    def standardises(self) -> bool:
        """The number columns. `scale` also applies to the target."""
        return self.scale and self.may_standardise

    @property
    def _is_open(self) -> bool:
        is_given = self.kernel or self.gamma or self.hard or self.cell_size
        return not is_given and self.task != "anomaly"

    def learns_scales(self, spec: ModelSpec) -> bool:
        decays = spec.function is not None and spec.function.decays
        return self.tune and self.standardises and self.gamma is None and decays

    def leaves_choice(self, n_rows: int, *, has_free_text: bool) -> bool:
        """Whether the kind of model is to be chosen by trying each."""
        return self._is_open and n_rows > (TEXT_CHOICE_ROWS if has_free_text else CHOICE_ROWS)

    def may_be_exact(self, n_rows: int) -> bool:
        return not (self._is_open or self.task == "anomaly") or n_rows <= EXACT_ROWS

    def solving(self) -> AbstractContextManager[Settings]:
        left = self.max_time and max(self.started + self.max_time - monotonic(), 1e-9)
        return solving(Progress("Fitting" if self.verbose else None, delay=1.0), self.n_jobs, left)

    def scoring(self, target: Target, class_sizes: Array) -> Scoring:
        """By the metric that is given, or else by accuracy or R²."""
        if not target.name:
            return Scoring(FLAGGED)
        has_classes = target.classes is not None
        metric = find_metric(self.metric or ("accuracy" if has_classes else "r2"))
        if metric.is_for_classes != has_classes:
            taken, other = ("classes", "regress") if has_classes else ("values", "classify")
            raise ValueError(
                f"Column {target.name!r} is taken for {taken}, which {metric.title} does not "
                f"score. Choose another metric, or give --task {other}."
            )
        if len(class_sizes) != 2:
            return Scoring(metric)
        tunes_threshold = bool(self.metric and metric.by_counts and not self.hard)
        return Scoring(metric, int(class_sizes[1] <= class_sizes[0]), tunes_threshold)

    def spec(
        self, target: Target, reading: Reading, *, is_wide: bool = False
    ) -> tuple[ModelSpec, str | None]:
        """The model spec, and the reason for its kernel if that is not the usual one."""
        if not target.name:
            nu, kernel = self.nu or NU, self.kernel or "rbf"
            return replace(self._asked(), kind="one_class", kernel=kernel, nu=nu), None
        if target.classes is None and (self.hard or self.probability or self.class_weight):
            raise ValueError(
                f"Column {target.name!r} suggests regression, which has no hard margin, class "
                "weights or probabilities. If it holds classes, give --task classify."
            )
        kernel, reason = self.kernel or ("linear" if self.hard else "rbf"), None
        if self._is_open and is_wide:
            kernel, reason = "linear", "the data is wide and sparse"
        calibrates = self.probability or (
            self.metric and find_metric(self.metric).reads == "probabilities"
        )
        spec = replace(
            self._asked(),
            kind="epsilon_svr" if target.classes is None else "c_svc",
            kernel=kernel,
            C=math.inf if self.hard else self.C or 1.0,
            class_weight=self._class_weights(target, reading),
            calibration_seed=self.seed if calibrates else None,
        )
        if learns_scales := self.learns_scales(spec):
            spec = replace(spec, kernel=self.kernel or "laplace")
        if self.epsilon is None:
            spec = replace(spec, epsilon=FINE_EPSILON if learns_scales else EPSILON)
        matches_libsvm = self.kernel == "linear" and not self.scale
        if kernel == "linear" and not (self.hard or matches_libsvm or self.cell_size):
            spec = spec.as_primal(is_squared=target.classes is not None)
        return spec, reason and f"The model is linear, as {reason}; --kernel rbf overrides that."

    def _asked(self) -> ModelSpec:
        given = {k: v for k, v in vars(self).items() if v is not None or k not in OPTIONAL}
        return ModelSpec.of("c_svc", given, rules_for("c_svc", TABLE_RULES))

    def _class_weights(self, target: Target, reading: Reading) -> Any:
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
