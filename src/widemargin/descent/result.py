"""A finished run, and its story in plain words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from widemargin.descent.objective import Objective
from widemargin.descent.verdicts import Verdict
from widemargin.runtime.arrays import Floats
from widemargin.runtime.forks import cached_property


@dataclass(frozen=True, eq=False)
class Descent:
    """What `descend` did.

    Attributes
    ----------
    x : float or ndarray
        The last point at which f was defined.
    verdict : Verdict
    path : ndarray of shape (steps + 1,) or (steps + 1, d), or None
        Every point, the start included, unless ``keep_path=False``.
    values : ndarray of shape (steps + 1,)
        f at each point.
    gradient_norm : float
        At `x`.
    factor : float or None
        What each step multiplied the gradient by, late in the run. Negative if it reversed.
    period, amplitude : int or None, float or None
        For a cycle: its length, and the greatest distance between two of its points.
    left_domain : bool
        Whether the run ended because f or its gradient is undefined at the next point.
    """

    x: Any
    verdict: Verdict
    rule: str
    path: Floats | None = field(repr=False)
    values: Floats = field(repr=False)
    gradient_norm: float
    factor: float | None
    period: int | None
    amplitude: float | None
    left_domain: bool
    objective: Objective = field(repr=False)
    _find_step: Callable[[], float | None] = field(repr=False)

    @property
    def steps(self) -> int:
        """How many steps were taken."""
        return len(self.values) - 1

    @property
    def value(self) -> float:
        """f at `x`."""
        return float(self.values[-1])

    @property
    def alternates(self) -> bool:
        """Whether the steps overshoot, so that the iterates swap sides."""
        return self.factor is not None and self.factor < 0

    @cached_property
    def suggested_step(self) -> float | None:
        """A fixed step that was tried from the same start and works, if one is found.

        It is for this run's rule, or for "gradient" after "sign" or "adaptive". The search runs f
        again, so it happens only when first asked for.
        """
        return self._find_step()

    def explain(self) -> str:
        """The verdict, its evidence, and what to try instead."""
        return " ".join(filter(None, [self._outcome(), self._pace(), self._advice()]))

    def _outcome(self) -> str:
        point = np.array2string(
            np.asarray(self.x), separator=", ", threshold=8, formatter={"all": "{:.6g}".format}
        )
        steps = f"{self.steps:,} step{'s' * (self.steps != 1)}"
        place = f"{point}, where f = {self.value:.6g}"
        match self.verdict:
            case Verdict.CONVERGED:
                return f"Converged in {steps} to {place}."
            case Verdict.CYCLING:
                return (
                    f"Cycling: the iterates repeat with period {self.period} and amplitude "
                    f"{self.amplitude:.6g}, and will never settle."
                )
            case Verdict.DIVERGED if not self.steps:
                return f"Diverged: the very first step from {place}, makes f overflow."
            case Verdict.DIVERGED:
                return f"Diverged: the iterates grow and f rises, to {self.value:.6g} in {steps}."
            case Verdict.UNBOUNDED:
                return f"Unbounded: f falls without limit, to {self.value:.6g} in {steps} so far."
            case Verdict.SADDLE:
                return (
                    f"Stopped at a saddle or maximum, {place}: the gradient vanishes, but f is "
                    "lower nearby. Start a little to one side."
                )
            case Verdict.STALLED if self.left_domain:
                return f"Stalled after {steps} at {place}: the next step leaves the domain of f."
            case Verdict.STALLED:
                return (
                    f"Stalled at {place}: the steps do not change the point, though the "
                    f"gradient's norm is {self.gradient_norm:.3g}."
                )
        return f"Reached the limit of {steps} at {place}, and has not settled."

    def _pace(self) -> str:
        told = (Verdict.CONVERGED, Verdict.DIVERGED, Verdict.STEP_LIMIT)
        if self.factor is None or self.verdict not in told or self.rule in ("adaptive", "sign"):
            return ""
        side = "alternating sides" if self.alternates else "from one side"
        return f"Each step multiplies the slope by about {self.factor:.6g}, {side}."

    def _advice(self) -> str:
        is_settled = self.verdict in (Verdict.CONVERGED, Verdict.SADDLE, Verdict.UNBOUNDED)
        if is_settled or self.rule == "adaptive" or self.suggested_step is None:
            return ""
        if self.rule == "sign":
            return (
                "Sign descent never shortens its moves: use a shrinking schedule, or the gradient "
                f"rule with a step of {self.suggested_step:g}."
            )
        more = "Allow more steps, or use" if self.verdict == Verdict.STEP_LIMIT else "Try"
        return f"{more} a step of {self.suggested_step:g}."
