"""What to fit, the rules for its parameters, and what a fit gives back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from widemargin.kernels.functions import FUNCTIONS, KINDS, Kernel, KernelFunction
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Indices
from widemargin.solvers.result import Certificate

Kind = Literal["c_svc", "nu_svc", "epsilon_svr", "nu_svr", "one_class", "linear_svc", "linear_svr"]
ParameterRule = tuple[Callable[[Any], Any], str]  # a test, and what it demands


def number(test: Callable[[Any], Any], wording: str, kind: type = Real) -> ParameterRule:
    return lambda value: isinstance(value, kind) and test(value), wording


def one_of(*options: str | None) -> ParameterRule:
    return (
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def either(one: ParameterRule, other: ParameterRule) -> ParameterRule:
    return lambda value: one[0](value) or other[0](value), f"{one[1]} or {other[1]}"


BOOLEAN: ParameterRule = (lambda value: isinstance(value, bool | np.bool_), "a bool")
POSITIVE = number(lambda value: 0 < value < math.inf, "a finite number above 0")
NOT_NEGATIVE = number(lambda value: 0 <= value < math.inf, "a finite number, 0 or more")
COUNT = number(lambda value: value >= 0, "an int, 0 or more", Integral)

RULES: dict[str, ParameterRule] = {
    "C": POSITIVE,
    "cache_size": POSITIVE,
    "cell_size": number(lambda value: value >= 50, "an int, 50 or more", Integral),
    "class_weight": either(
        one_of(None, "balanced"), (lambda value: isinstance(value, Mapping), "a dict")
    ),
    "coef0": number(math.isfinite, "a finite number"),
    "degree": COUNT,
    "epsilon": NOT_NEGATIVE,
    "fit_intercept": BOOLEAN,
    "gamma": either(one_of("scale", "auto"), NOT_NEGATIVE),
    "intercept_scaling": either(one_of(None), POSITIVE),
    "kernel": either(one_of(*KINDS, "precomputed"), (callable, "a callable")),
    "max_iter": number(lambda value: value >= -1, "an int, -1 or more", Integral),
    "max_time": either(one_of(None), POSITIVE),
    "multi_class": one_of("ovr", "crammer_singer"),
    "n_jobs": either(one_of(None), number(bool, "an int other than 0", Integral)),
    "nu": number(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    "penalty": one_of("l1", "l2"),
    "shrinking": BOOLEAN,
    "tol": POSITIVE,
}
KIND_RULES: dict[Kind, dict[str, ParameterRule]] = {
    "c_svc": {"C": number(lambda value: value > 0, "a number above 0")},
    "epsilon_svr": {"C": number(lambda value: value > 0, "a number above 0")},
    "linear_svc": {"max_iter": COUNT, "loss": one_of("hinge", "squared_hinge")},
    "linear_svr": {
        "max_iter": COUNT,
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    },
}


class ParameterError(ValueError):
    def __init__(self, name: str, fault: str) -> None:
        super().__init__(name, fault)
        self.name, self.fault = name, fault

    def __str__(self) -> str:
        return f"{self.name} {self.fault}."


def rules_for(kind: Kind, own_rules: Mapping[str, ParameterRule]) -> dict[str, ParameterRule]:
    return {**RULES, **KIND_RULES.get(kind, {}), **own_rules}


@dataclass(frozen=True)
class ModelSpec:
    """The model, apart from the data and from how it is solved. Names are scikit-learn's."""

    kind: Kind
    kernel: str | Callable[[Any, Any], Any] = "linear"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0
    C: float = 1.0  # infinite for a hard margin
    nu: float = 0.5
    epsilon: float = 0.0
    loss: str = "hinge"
    penalty: str = "l2"
    multi_class: str = "ovr"
    fit_intercept: bool = True
    intercept_scaling: float | None = None
    class_weight: Any = None
    cell_size: int | None = None  # for a local model, about the most rows in a cell
    calibration_seed: int | None = None  # for the folds behind the probabilities, if any

    @classmethod
    def of(
        cls, kind: Kind, parameters: Mapping[str, Any], rules: Mapping[str, ParameterRule]
    ) -> "ModelSpec":
        """Check all of a caller's parameters, and keep those of the model. See `rules_for`."""
        for name, value in parameters.items():
            if name in rules and not rules[name][0](value):
                raise ParameterError(name, f"must be {rules[name][1]}. Got {value!r} instead")
        return cls(kind, **{k: v for k, v in parameters.items() if k in cls.__dataclass_fields__})

    @property
    def is_primal(self) -> bool:
        """Whether the model is a plane for each class against the rest, with no support vectors."""
        return self.kind in ("linear_svc", "linear_svr")

    @property
    def has_free_intercept(self) -> bool:
        return self.fit_intercept and self.intercept_scaling is None

    @property
    def is_hard_margin(self) -> bool:
        return self.kind == "c_svc" and math.isinf(self.C)

    @property
    def is_crammer_singer(self) -> bool:
        return self.multi_class == "crammer_singer"

    @property
    def is_squared(self) -> bool:
        return self.loss.startswith("squared") and not self.is_crammer_singer

    @property
    def function(self) -> KernelFunction | None:
        """None for a kernel that the user supplies."""
        is_built_in = isinstance(self.kernel, str) and self.kernel in KINDS
        return FUNCTIONS[KINDS[str(self.kernel)]] if is_built_in else None

    def kernel_at(self, gamma: float) -> Kernel:
        return Kernel(KINDS[str(self.kernel)], float(gamma), int(self.degree), float(self.coef0))

    def as_primal(self, *, is_squared: bool) -> "ModelSpec":
        """A linear kernel's C-classification or ε-regression, as planes alone."""
        if self.kind == "c_svc":
            return replace(self, kind="linear_svc", loss="squared_" * is_squared + "hinge")
        return replace(
            self, kind="linear_svr", loss="squared_" * is_squared + "epsilon_insensitive"
        )

    def at(self, C: float, gamma: float | None) -> "ModelSpec":
        return replace(self, C=C, gamma=self.gamma if gamma is None else gamma)


@dataclass(frozen=True, eq=False)
class Fit:
    """The model with its certificate. It is also the warm start for another fit."""

    predictor: Predictor
    iterations: Indices  # for each solve
    n_rows: int
    duals: Any = None  # as the solver that found them takes them back

    @property
    def certificate(self) -> Certificate:
        assert self.predictor.certificate is not None
        return self.predictor.certificate

    def certified(self, certificate: Certificate) -> "Fit":
        return replace(self, predictor=replace(self.predictor, certificate=certificate))

    def renumbered(self, numbers: Indices) -> "Fit":
        """With its support vectors named by these numbers of its rows."""
        model = self.predictor.kernel_model
        assert model is not None
        model = replace(model, support=replace(model.support, rows=numbers[model.support.rows]))
        return replace(self, predictor=replace(self.predictor, kernel_model=model))
