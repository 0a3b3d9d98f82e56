"""One run of gradient descent, from the user's arguments to a judged result."""

import math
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
from widemargin.descent.result import Descent
from widemargin.descent.rules import (
    Adaptive,
    Run,
    Schedule,
    check_tol,
    drive,
    rule_with_step,
    step_sizes,
)
from widemargin.descent.verdicts import DEFAULT_TOL, WINDOW, Tails, Verdict
from widemargin.runtime.arrays import Floats

TRIAL_STEPS = 10_000  # in each run of the search for a step that works
TRIALS = 30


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
            points[-WINDOW:, :, None], values[-WINDOW:, None], milestones, len(values) - 1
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
