"""Proving in rational arithmetic that two hulls meet in a kernel's space."""

from typing import Any

import flint
import numpy as np

from widemargin.data.rational import ExactMatrix, rational, to_float
from widemargin.kernels.computed import ComputedGram
from widemargin.kernels.formulas import POLY
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin import exact
from widemargin.solvers.hard_margin.kernel_space import KernelMargin, KernelProblem
from widemargin.solvers.hard_margin.solve import VERDICT_ALLOWANCE


def exact_witness(
    problem: KernelProblem, guess: KernelMargin, deadline: Deadline
) -> tuple[Indices, Floats] | None:
    """Rows and weights whose class averages coincide exactly, if the guess's rows have them."""
    gram, allowance = problem.gram, exact.Allowance(VERDICT_ALLOWANCE, deadline)
    if isinstance(gram, ComputedGram) and gram.embedding.kernel.kind != POLY:
        return None  # the RBF kernel separates any distinct rows

    def shortest(support: Indices) -> exact.ExactFace:
        products, solve = _exact_gram(problem, support, allowance)
        weights, levels = exact.solve_span(products, problem.groups(support), solve)
        return exact.ExactFace(support, weights, None, is_touching=not any(levels))

    try:
        weights = exact.summing_to_one(guess.weights, problem.groups(guess.support))
        face = exact.descend(shortest, guess.support, weights)
    except (exact.OutOfReach, ZeroDivisionError):
        return None
    return (face.support, np.array(list(map(to_float, face.weights)))) if face.is_touching else None


def _exact_gram(
    problem: KernelProblem, support: Indices, allowance: exact.Allowance
) -> tuple[list[list[Any]], exact.Solver]:
    """A positive multiple of yᵢyⱼK(xᵢ, xⱼ), and its solver. A user's kernel is taken as exact."""
    gram, index, signs = problem.gram, problem.index[support], problem.signs[support].tolist()
    if isinstance(gram, ComputedGram):
        X = ExactMatrix.of(gram.rows.take(index).compact()[0].dense())
        _, gamma, degree, coef0 = gram.embedding.kernel
        tops, _ = flint.fmpq_mat([[rational(gamma) * X.unit**2, rational(coef0)]]).numer_denom()
        slope, shift = tops.entries()
        solve = allowance.solver(len(support), degree * (2 * X.bits + int(slope).bit_length()))
        values = [
            [(slope * dot + shift) ** degree for dot in row]
            for row in (X.integers * X.integers.transpose()).tolist()
        ]
    else:
        panel = gram.panel(index, np.float64)
        K = ExactMatrix.of(panel.matrix(panel))
        solve = allowance.solver(len(support), K.bits)
        values = K.integers.tolist()
    signed = [
        [one * other * value for other, value in zip(signs, row, strict=True)]
        for one, row in zip(signs, values, strict=True)
    ]
    return signed, solve
