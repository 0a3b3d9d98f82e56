"""What a solved dual problem gives: coefficients, levels and a certificate."""

import math
from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import jit_allocating
from widemargin.solvers.dual.problem import Variables
from widemargin.solvers.dual.selection import Iterate
from widemargin.solvers.result import Certificate


@dataclass(frozen=True, eq=False)
class DualSolution:
    beta: Floats
    outputs: Floats  # Kc, for each row
    levels: Floats  # the gradient of each group's free variables: minus an intercept
    square: float  # cᵀKc, which is ‖w‖²
    error: float  # about the most that an output near its level is off by
    certificate: Certificate
    iterations: int
    w: Floats | None = None  # from the linear solver, whose levels are in the data's own units


@jit_allocating
def summarise(
    variables: Variables, iterate: Iterate, ends: Floats
) -> tuple[Floats, float, float, float]:
    """The groups' levels, cᵀKc, the dual objective and the duality gap."""
    linear, lower, upper, groups = variables
    beta, outputs = iterate
    levels, counts = np.zeros(len(ends)), np.zeros(len(ends))
    for k in range(len(beta)):
        if min(beta[k] - lower[k], upper[k] - beta[k]) > 0:
            levels[groups[k]] += outputs[k if k < len(outputs) else k - len(outputs)] + linear[k]
            counts[groups[k]] += 1
    for group in range(len(ends)):
        rising, falling = ends[group, 0], ends[group, 1]
        if counts[group]:
            levels[group] /= counts[group]
        elif math.isfinite(rising - falling):  # any level between the two is optimal
            levels[group] = (rising + falling) / 2
        else:
            levels[group] = rising if math.isfinite(rising) else falling
    square = objective = gap = 0.0
    for k in range(len(beta)):
        output = outputs[k if k < len(outputs) else k - len(outputs)]
        square += beta[k] * output
        objective -= beta[k] * (output / 2 + linear[k])
        slope = output + linear[k] - levels[groups[k]]
        room = beta[k] - (upper[k], lower[k])[int(slope > 0)]
        gap += slope * room if math.isfinite(room) else abs(slope * beta[k])
    return levels, square, objective, gap
