"""`descend` and `step_map` beside plain loops, and the step-free rule's evaluations.

Usage: python benchmarks/descent.py
"""

import math
import runpy
import tracemalloc
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
from scipy import optimize
from timing import best_time

from widemargin import descend, step_map

PROBLEMS = runpy.run_path(Path(__file__).parents[1] / "tests/support/published_problems.py")[
    "PROBLEMS"
]


def plain_loop(grad, x, step, steps):
    path = [x]
    for _ in range(steps):
        x = x - step * grad(x)
        path.append(x)
    return len(path)


def stopping_loop(grad, x, step, steps):
    path = [x]
    for _ in range(steps):
        slope = grad(x)
        if not 1e-8 < abs(slope) < 1e150:
            break
        x = x - step * slope
        path.append(x)
    return len(path)


def overhead(steps=100_000):
    print("| Variables | Plain loop | `descend` | Extra per step |\n|---|---|---|---|")
    for start, f in (
        (1.0, lambda x: x * x),
        (np.ones(2), lambda x: x @ x),
        (np.ones(50), lambda x: x @ x),
    ):
        grad = partial(lambda x: 2 * x)
        run = partial(descend, f, start, grad, step=1e-6, max_steps=steps)
        loop = best_time(partial(plain_loop, grad, start, 1e-6, steps), 60).seconds / steps * 1e6
        ours = best_time(lambda run=run: run().steps, 60).seconds / steps * 1e6
        print(f"| {np.size(start)} | {loop:.2f} µs | {ours:.2f} µs | {ours - loop:.2f} µs |")


def grids():
    print(
        "\n| f | Steps | Loop, per cell | `step_map` | Ratio | Peak memory |\n" + "|---" * 6 + "|"
    )
    starts = np.linspace(-2, 2, 1000)
    for formula, grad, largest, limit in (
        ("x^2", lambda x: 2 * x, 1.2, 100),
        ("x^2", lambda x: 2 * x, 1.2, 1000),
        ("(x^2 - 1)^2", lambda x: 4 * x * (x * x - 1), 0.5, 1000),
    ):
        sizes = np.linspace(0.001, largest, 1000)
        sample = [(x, step) for x in starts[::20].tolist() for step in sizes[::5].tolist()]
        cells = [partial(stopping_loop, grad, x, step, limit) for x, step in sample]
        loop = best_time(lambda cells=cells: sum(cell() for cell in cells), 60).seconds / len(cells)
        run = partial(step_map, formula, starts, sizes, max_steps=limit)
        run()
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        ours = best_time(lambda run=run: run().counts.sum(), 60).seconds / 1e6
        print(
            f"| {formula} | {limit} | {loop * 1e6:.1f} µs | {ours * 1e6:.3f} µs "
            f"| {loop / ours:.0f}× | {peak:.0f} MB |"
        )


def malitsky_mishchenko(f, x, grad):
    """The step-free rule that the library's was chosen over."""
    step, ratio, slope = 1e-8, math.inf, grad(x)
    for _ in range(10_000):
        new_slope = grad(new_x := x - step * slope)
        if not np.linalg.norm(new_slope) > 1e-8:
            break
        local = np.linalg.norm(new_x - x) / (2 * np.linalg.norm(new_slope - slope))
        new_step = min(math.sqrt(1 + ratio) * step, local)
        x, slope, step, ratio = new_x, new_slope, new_step, new_step / step
    return new_x


def with_scipy(method, f, x, grad):
    return optimize.minimize(
        f, x, jac=grad, method=method, options={"gtol": 1e-8, "maxiter": 10_000}
    ).x


def evaluations():
    methods = {
        "`descend`": lambda *problem: descend(*problem).x,
        "Malitsky–Mishchenko": malitsky_mishchenko,
        "CG": partial(with_scipy, "CG"),
        "BFGS": partial(with_scipy, "BFGS"),
    }
    print(f"\n| Values + gradients | {' | '.join(methods)} |\n|---|---|---|---|---|")
    for name, problem in PROBLEMS.items():
        cells = []
        for method in methods.values():
            f, grad = Mock(wraps=problem.value), Mock(wraps=problem.gradient)
            with np.errstate(all="ignore"):
                is_solved = problem.is_solved_by(method(f, np.array(problem.start, float), grad))
            cells.append(f"{f.call_count} + {grad.call_count}" if is_solved else "missed")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    overhead()
    grids()
    evaluations()
