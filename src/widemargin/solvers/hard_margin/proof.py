"""Checking a verdict in rational arithmetic, against the data or in a kernel's space."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import flint
import numpy as np

from widemargin.data.dataset import require_two
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk
from widemargin.distributed.dataset import ChunkedDataset, Sample
from widemargin.kernels.cpu import CpuMatrix
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.exact import (
    Budget,
    ExactActiveSet,
    ExactMatrix,
    ExactPlane,
    OutOfReach,
    Solver,
    minimise_exactly,
    nearest_among,
    rational,
    solve_span,
    summing_to_one,
    to_float,
)
from widemargin.solvers.hard_margin.kernel_space import KernelMargin, KernelProblem
from widemargin.solvers.hard_margin.problem import Candidate, Problem
from widemargin.solvers.hard_margin.solve import VERDICT_BUDGET

BUDGET = 60.0  # about this many seconds


def refute(problem: Problem, candidate: Candidate) -> str | None:
    """Why the candidate does not prove its verdict, or None if it does."""
    return (_refute_overlap if candidate.w is None else _refute_separation)(problem, candidate)


def refute_out_of_core(
    chunked: ChunkedDataset, fit_intercept: bool, candidate: Candidate
) -> str | None:
    """Each chunk is checked together with the candidate's own rows."""
    assert chunked.classes is not None
    require_two(chunked.classes)
    own = chunked.fetch(candidate.support)
    check = partial(_refute_beside, own, chunked.classes[1], fit_intercept, candidate)
    if candidate.w is None:
        return check(None)
    objections = zip(chunked.chunks.titles, chunked.chunks.map(check), strict=True)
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
    budget, level = Budget(BUDGET, Deadline()), flint.fmpq(1, 2**64)
    row = ExactPlane.of(candidate.w, candidate.b).row_below(level, problem, budget)
    if row is None:
        return None
    # A margin finer than the floats' spacing has no float plane, but the support defines the
    # plane of which this one is the rounding.
    if _has_every_group(problem, candidate):
        plane = nearest_among(problem, candidate, budget).plane
        if plane is not None and _rounds_to(plane, candidate.w, candidate.b):
            row = plane.row_below(flint.fmpq(1), problem, budget)
    if row is None:
        return None
    return f"row {row} is not on its side of the plane"


def _refute_overlap(problem: Problem, candidate: Candidate) -> str | None:
    budget = Budget(BUDGET, Deadline())
    if not _has_every_group(problem, candidate):
        return "the witness rows are all of one class"
    if nearest_among(problem, candidate, budget).plane is not None:
        return "no weights on the witness rows make them cancel"
    return None


def _rounds_to(plane: ExactPlane, w: Floats, b: float) -> bool:
    rounded_w, rounded_b = plane.rounded(len(w))
    return np.array_equal(rounded_w, w) and math.isclose(
        rounded_b, b, rel_tol=1e-12, abs_tol=1e-12 * np.abs(w).max()
    )


def _has_every_group(problem: Problem, candidate: Candidate) -> bool:
    return len(set(problem.groups(candidate.support))) == problem.n_groups


def exact_witness(
    problem: KernelProblem, guess: KernelMargin, deadline: Deadline
) -> tuple[Indices, Floats] | None:
    """Rows and weights whose class averages coincide exactly, if the guess's rows have them."""
    matrix, budget = problem.matrix, Budget(VERDICT_BUDGET, deadline)
    if isinstance(matrix, CpuMatrix) and not matrix.scaling.kernel.function.is_polynomial:
        return None  # its values are not rational, or it separates any distinct rows

    def shortest(support: Indices) -> ExactActiveSet:
        products, solve = _exact_gram(problem, support, budget)
        weights, rho = solve_span(products, problem.groups(support), solve)
        return ExactActiveSet(support, weights, None, is_touching=not any(rho))

    try:
        weights = summing_to_one(guess.weights, problem.groups(guess.support))
        active_set = minimise_exactly(shortest, guess.support, weights)
    except (OutOfReach, ZeroDivisionError):
        return None
    return (
        (active_set.support, np.array(list(map(to_float, active_set.weights))))
        if active_set.is_touching
        else None
    )


def _exact_gram(
    problem: KernelProblem, support: Indices, budget: Budget
) -> tuple[list[list[Any]], Solver]:
    """A positive multiple of yᵢyⱼK(xᵢ, xⱼ), and its solver. A user's kernel is taken as exact."""
    matrix, index, signs = problem.matrix, problem.index[support], problem.signs[support].tolist()
    if isinstance(matrix, CpuMatrix):
        X = ExactMatrix.of(matrix.rows.take(index).compact()[0].dense())
        _, gamma, degree, coef0 = matrix.scaling.kernel
        tops, _ = flint.fmpq_mat([[rational(gamma) * X.unit**2, rational(coef0)]]).numer_denom()
        slope, shift = tops.entries()
        solve = budget.solver(len(support), degree * (2 * X.bits + int(slope).bit_length()))
        values = [
            [(slope * dot + shift) ** degree for dot in row]
            for row in (X.integers * X.integers.transpose()).tolist()
        ]
    else:
        rows = matrix.row_block(index, np.float64)
        K = ExactMatrix.of(rows.block(rows))
        solve = budget.solver(len(support), K.bits)
        values = K.integers.tolist()
    signed = [
        [one * other * value for other, value in zip(signs, row, strict=True)]
        for one, row in zip(signs, values, strict=True)
    ]
    return signed, solve
