"""One run of gradient descent, from the user's arguments to a judged result and its story."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from widemargin.descent import verdicts
from widemargin.descent.objective import (
    Function,
    Objective,
    as_objective,
    as_point,
    largest_curvature,
)
from widemargin.descent.rules import (
    Adaptive,
    Run,
    Schedule,
    check_tol,
    drive,
    rule_with_step,
    step_sizes,
)
from widemargin.descent.verdicts import DEFAULT_TOL, TAIL_LENGTH, Tails, Verdict
from widemargin.runtime.arrays import Floats
from widemargin.runtime.threads import cached_property

TRIAL_STEPS = 10_000  # in each run of the search for a step that works
TRIALS = 30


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


def descend(
    f: str | Function,
    start: Any,
    grad: Function | None = None,
    rule: str | None = None,
    step: Schedule | None = None,
    max_steps: int = 10_000,
    tol: float = DEFAULT_TOL,
    *,
    momentum: float = 0.9,
    keep_path: bool = True,
) -> Descent:
    """Minimise f by gradient descent, and say what the run did.

    Parameters
    ----------
    f : str or callable
        A formula such as ``"x**2 + 5*y**2"``, whose variables are taken in alphabetical order,
        or a function of a number or a vector.
    start : float or array-like of shape (d,)
    grad : callable, optional
        The gradient of a callable f. Without it, central differences are used.
    rule : {"gradient", "sign", "momentum", "nesterov", "adaptive"}, optional
        By default "gradient" if a step is given, and otherwise "adaptive", which needs none.
    step : float, callable or iterable, optional
        The step size, or a schedule: a function of the step's index from 0, or the sizes in turn.
    max_steps : int, default=10_000
    tol : float, default=1e-8
        Stop when the gradient's norm is at most this. With 0, every step is taken.
    momentum : float, default=0.9
        β, for the two rules that have it.
    keep_path : bool, default=True
        If False, memory does not grow with steps × variables.

    Examples
    --------
    >>> run = descend("θ^2", 1, step=1)
    >>> print(run.verdict, run.period, run.path[:4].tolist(), run.suggested_step)
    cycling 2 [1.0, -1.0, 1.0, -1.0] 0.5
    """
    check_tol(tol)
    name = rule or ("adaptive" if step is None else "gradient")
    if name == "adaptive" and step is not None:
        raise ValueError("The adaptive rule chooses its own steps, so it takes no step.")
    if name != "adaptive" and rule_with_step(name, momentum) and step is None:
        raise ValueError(f"The rule {name!r} needs a step. Give one, or use the adaptive rule.")
    x = as_point(start)
    return _descend(as_objective(f, grad, x), x, name, momentum, step, max_steps, tol, keep_path)


def _descend(
    objective: Objective,
    start: Any,
    name: str,
    momentum: float,
    step: Schedule | None,
    max_steps: int = TRIAL_STEPS,
    tol: float = DEFAULT_TOL,
    keep_path: bool = False,
) -> Descent:
    rule = Adaptive(objective.value) if step is None else rule_with_step(name, momentum)
    sizes = step_sizes(1.0 if step is None else step, max_steps)
    value = rule.value if isinstance(rule, Adaptive) else objective.value
    run = drive(value, objective.gradient, start, rule, sizes, tol, keep_path=keep_path)
    path, values = np.array(run.points), np.array(run.values)
    points = path.reshape(len(path), -1)
    with np.errstate(all="ignore"):
        verdict, period = _judge(objective, run, points, values, tol)
        factor = _factor(objective, points)
    return Descent(
        x=float(path[-1]) if path.ndim == 1 else path[-1].copy(),
        verdict=verdict,
        rule=name,
        path=path if keep_path else None,
        values=values,
        gradient_norm=run.slope,
        factor=factor,
        period=period or None,
        amplitude=float(pdist(points[-period:]).max()) if period else None,
        left_domain=run.failure is not None and verdict == Verdict.STALLED,
        objective=objective,
        _find_step=partial(_working_step, objective, start, name, momentum),
    )


def _judge(
    objective: Objective, run: Run, points: Floats, values: Floats, tol: float
) -> tuple[Verdict, int]:
    periods = np.zeros(1, np.intp)
    if run.failure is not None:
        codes = verdicts.judge_failures(values[-1:], np.array([run.failure]))
    elif verdicts.is_stationary(objective, values[-1:], np.array([run.slope]), tol)[0]:
        codes = verdicts.judge_stationary(objective, points[-1, :, None])
    else:
        milestones = values[verdicts.milestone_steps(len(values) - 1), None]
        tails = Tails(
            points[-TAIL_LENGTH:, :, None], values[-TAIL_LENGTH:, None], milestones, len(values) - 1
        )
        codes, periods = verdicts.judge_unfinished(objective, tails)
    return list(Verdict)[codes[0]], int(periods[0])


def _factor(objective: Objective, points: Floats) -> float | None:
    """The gradient's growth per step, over the last two steps that stand clear of rounding."""
    moves, sizes = np.abs(np.diff(points, axis=0)).max(axis=1), np.abs(points[1:]).max(axis=1)
    floor = (1e-7 + 1e5 * objective.noise) * sizes + 1e-100
    clear = np.flatnonzero((moves > floor) & (sizes < 1e100))
    if not len(clear):
        return None
    gradients = objective.gradients(points[max(0, clear[-1] - 1) : clear[-1] + 2].T.copy())
    slopes = verdicts.lengths(gradients)
    growth = math.pow(slopes[-1] / slopes[0], 1 / (len(slopes) - 1))
    if not math.isfinite(growth):
        return None
    return -growth if gradients[:, -1] @ gradients[:, -2] < 0 else growth


def _working_step(objective: Objective, start: Any, name: str, momentum: float) -> float | None:
    """Try 1/L for the curvature at the nearest minimum, then ever smaller steps."""
    minimum = _descend(objective, start, "adaptive", momentum, None)
    if minimum.verdict not in (Verdict.CONVERGED, Verdict.STEP_LIMIT):
        return None
    curvature = largest_curvature(objective, minimum.x)
    if not curvature > 1e-3 * (at_start := largest_curvature(objective, start)):
        curvature = at_start  # a flat-bottomed minimum, such as that of x⁴
    name = name if name in ("momentum", "nesterov") else "gradient"
    for halvings in range(TRIALS if curvature > 0 else 0):
        step = float(f"{0.5**halvings / curvature:.2g}")
        trial = _descend(objective, start, name, momentum, step)
        values = trial.values
        is_closing_in = trial.verdict == Verdict.STEP_LIMIT and (np.diff(values[-100:]) < 0).all()
        if values[-1] <= values[0] and (trial.verdict == Verdict.CONVERGED or is_closing_in):
            return step
    return None
