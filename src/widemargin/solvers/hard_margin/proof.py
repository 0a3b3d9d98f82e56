"""Checking a verdict against the data in rational arithmetic."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import flint
import numpy as np

from widemargin.data.labels import require_two
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk
from widemargin.distributed.survey import Sample, Survey
from widemargin.runtime.arrays import Floats
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.exact import Allowance, ExactPlane, nearest_among
from widemargin.solvers.hard_margin.problem import Candidate, Problem

ALLOWANCE = 60.0  # about this many seconds


def refute(problem: Problem, candidate: Candidate) -> str | None:
    """Why the candidate does not prove its verdict, or None if it does."""
    return (_refute_overlap if candidate.w is None else _refute_separation)(problem, candidate)


def refute_in_passes(survey: Survey, fit_intercept: bool, candidate: Candidate) -> str | None:
    """Each chunk is checked together with the candidate's own rows."""
    assert survey.classes is not None
    require_two(survey.classes)
    own = survey.fetch(candidate.support)
    check = partial(_refute_beside, own, survey.classes[1], fit_intercept, candidate)
    if candidate.w is None:
        return check(None)
    objections = zip(survey.chunks.titles, survey.chunks.map(check), strict=True)
    return next((f"in {title}, {objection}" for title, objection in objections if objection), None)


def _refute_beside(
    own: Sample, positive: Any, fit_intercept: bool, candidate: Candidate, chunk: Chunk | None
) -> str | None:
    parts: list[Any] = [own] if chunk is None else [chunk, own]
    signs = np.where(np.concatenate([part.y for part in parts]) == positive, 1, -1).astype(np.int8)
    problem = Problem(Rows.stacked([part.rows for part in parts]), signs, fit_intercept)
    return refute(problem, replace(candidate, support=np.arange(len(signs))[-len(own.y) :]))


def _refute_separation(problem: Problem, candidate: Candidate) -> str | None:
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


def _refute_overlap(problem: Problem, candidate: Candidate) -> str | None:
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
