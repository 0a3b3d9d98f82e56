"""`widemargin descend`: run gradient descent on a formula, and say what happened."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin.descent.descend import Descent, descend
from widemargin.descent.verdicts import DEFAULT_TOL, Verdict
from widemargin.files.atomic import check_writable

DEFAULT_STEPS = 10_000
ENDS_SHOWN = 10  # iterates at each end of a long run whose length the user did not choose


def run(arguments: Namespace) -> int:
    if arguments.plot:
        check_writable(arguments.plot)
    start = [number for group in arguments.start for number in group]
    is_fixed = arguments.steps is not None
    result = descend(
        arguments.formula,
        start[0] if len(start) == 1 else start,
        rule=arguments.rule,
        step=arguments.step,
        max_steps=arguments.steps if is_fixed else DEFAULT_STEPS,
        tol=0 if is_fixed else DEFAULT_TOL,
        momentum=arguments.momentum,
    )
    if arguments.json:
        print(json.dumps(_as_json(result), allow_nan=False))
    else:
        print(*_iterates(result, show_all=is_fixed), "", result.explain(), sep="\n")
    if arguments.plot:
        from widemargin.plots.descent import plot_descent
        from widemargin.plots.figure import save_figure

        save_figure(plot_descent(result), arguments.plot)
    return 0


def _as_json(result: Descent) -> dict[str, Any]:
    names = (
        "verdict rule steps x value gradient_norm factor alternates period amplitude path values"
    )
    return {
        "variables": result.objective.variables,
        **{name: np.asarray(getattr(result, name)).tolist() for name in names.split()},
        "suggested_step": None if result.verdict == Verdict.CONVERGED else result.suggested_step,
        "explanation": result.explain(),
    }


def _iterates(result: Descent, *, show_all: bool) -> Iterator[str]:
    table = np.column_stack([np.asarray(result.path), result.values]).tolist()
    names = [*(result.objective.variables or ()), "f"]
    yield f"{'step':>6}  " + "".join(f"{name:<25}" for name in names).rstrip()
    for step, row in enumerate(table):
        if show_all or not ENDS_SHOWN <= step < len(table) - ENDS_SHOWN:
            yield f"{step:>6}  " + "".join(f"{number!r:<25}" for number in row).rstrip()
        elif step == ENDS_SHOWN:
            yield f"{'…':>6}"
