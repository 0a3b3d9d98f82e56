"""Checking a verdict against the data in rational arithmetic."""

import math

import flint
import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.exact import Allowance, ExactPlane, nearest_among
from widemargin.solvers.hard_margin.problem import Candidate, Problem

ALLOWANCE = 60.0  # about this many seconds


def refute_separation(problem: Problem, candidate: Candidate) -> str | None:
    """Why the candidate does not prove that the classes separate, or None if it does."""
    assert candidate.w is not None
    allowance, level = Allowance(ALLOWANCE, Deadline()), flint.fmpq(1, 2**64)
    row = ExactPlane.of(candidate.w, candidate.b).row_below(level, problem, allowance)
    if row is None:
        return None
    # A margin finer than the floats' spacing has no float plane, but the support defines the
    # plane of which this one is the rounding.
    if _has_every_group(problem, candidate):
        plane = nearest_among(problem, candidate, allowance).plane
        if plane is not None and _rounds_to(plane, candidate.w, candidate.b):
            row = plane.row_below(flint.fmpq(1), problem, allowance)
    if row is None:
        return None
    return f"row {row} is not on its side of the plane"


def refute_overlap(problem: Problem, candidate: Candidate) -> str | None:
    """Why the candidate does not prove that the hulls meet, or None if it does."""
    allowance = Allowance(ALLOWANCE, Deadline())
    if not _has_every_group(problem, candidate):
        return "the witness rows are all of one class"
    if nearest_among(problem, candidate, allowance).plane is not None:
        return "no weights on the witness rows make them cancel"
    return None


def _rounds_to(plane: ExactPlane, w: Floats, b: float) -> bool:
    rounded_w, rounded_b = plane.rounded(len(w))
    return np.array_equal(rounded_w, w) and math.isclose(
        rounded_b, b, rel_tol=1e-12, abs_tol=1e-12 * np.abs(w).max()
    )


def _has_every_group(problem: Problem, candidate: Candidate) -> bool:
    return len(set(problem.groups(candidate.support))) == problem.n_groups
