"""A feasible point to start from."""

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.runtime.arrays import Floats
from widemargin.solvers.dual.problem import DUST, DualProblem
from widemargin.solvers.settings import Settings

SAMPLE = 128  # variables of each group that stand in for all when ranking them


def cold_start(
    problem: DualProblem, gram: Gram, precision: Precision, settings: Settings
) -> Floats:
    """Zero if that is feasible. Otherwise each group's sum goes to its likeliest variables.

    Those are the ones with the most favourable gradient when the sums are spread over a sample.
    """
    linear, lower, upper, groups = problem.variables
    beta = np.zeros(len(linear))
    if not any(problem.sums):
        return beta
    members = [(groups == group).nonzero()[0] for group in range(len(problem.sums))]
    for chosen, total in zip(members, problem.sums, strict=True):
        sample = chosen[:: 1 + len(chosen) // SAMPLE]
        beta[sample] = total / len(sample)
    spread = problem.coefficients(beta)
    used = spread.nonzero()[0]
    outputs = gram.product(problem.rows[used], spread[used], problem.rows, precision, settings)
    gradient = np.resize(outputs, len(beta)) + linear
    for chosen, total in zip(members, problem.sums, strict=True):
        order = chosen[np.argsort(np.sign(total) * gradient[chosen], kind="stable")]
        room = upper[order] - lower[order]
        left, dust = abs(total) - (room.cumsum() - room), DUST * abs(total)
        beta[order] = np.sign(total) * np.where(left >= room - dust, room, left) * (left > dust)
    return beta


def warm_start(problem: DualProblem, guess: Floats) -> Floats:
    """A feasible point near the guess, which gives few zeros a value."""
    _, lower, upper, groups = problem.variables
    beta = np.clip(guess, lower, upper)
    for group, total in enumerate(problem.sums):
        is_member = groups == group
        is_free = (lower < beta) & (beta < upper)
        for may_move in (is_member & is_free, is_member & (beta != 0), is_member):
            missing = total - beta[is_member].sum()
            room = ((upper if missing > 0 else lower) - beta) * may_move
            if abs(room.sum()) > abs(missing):
                beta += room * (missing / room.sum())
                break
            beta = np.where(may_move, upper if missing > 0 else lower, beta)
    return np.asarray(np.clip(beta, lower, upper))
