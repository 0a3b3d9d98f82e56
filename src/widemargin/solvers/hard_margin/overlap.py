"""Proofs in floating point that the hulls meet, for the two cases that cover most real data."""

import numpy as np
from scipy.linalg import lapack

from widemargin.data.twins import first_copies
from widemargin.runtime.rounding import EPSILON
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised

TRACE = 1e-14


def contradiction(problem: Problem) -> Candidate | None:
    """Two equal rows with different labels, if a quick look finds them: the plainest witness."""
    firsts = first_copies(problem.rows)
    clashes = np.flatnonzero(problem.signs != problem.signs[firsts])
    if not len(clashes):
        return None
    return Candidate(
        np.sort([clashes[0], firsts[clashes[0]]]), np.full(2, problem.n_groups / 2), None
    )


def without_traces(problem: Problem, candidate: Candidate) -> Candidate:
    """Drop the weights that are only rounding, which on data with many zeros spoil the system."""
    is_real = candidate.weights > TRACE
    support = candidate.support[is_real]
    return Candidate(support, normalised(candidate.weights[is_real], problem.groups(support)), None)


def encloses_origin(problem: Problem, candidate: Candidate) -> bool:
    """Whether Σλᵢzᵢ = 0 certainly has a positive solution on the candidate's rows.

    That can be shown when the equations form a square system Mλ = t. With any approximate inverse
    B, the error of Bt is (I - BM)λ, which a bound on ‖I - BM‖ confines (Rump 2010).
    """
    X = problem.rows.take(candidate.support).compact()[0].dense()
    if problem.fit_intercept:
        X = X - X[0]
    reach = np.abs(X).max(axis=0)
    Z = X[:, reach > 0] / reach[reach > 0] * problem.signs[candidate.support, None]
    size = len(Z)
    if size != Z.shape[1] + problem.n_groups:
        return False
    M = np.vstack([problem.groups(candidate.support) == np.arange(problem.n_groups)[:, None], Z.T])
    factor, pivots, is_singular = lapack.dgetrf(M)
    if is_singular:
        return False
    inverse, _ = lapack.dgetri(factor, pivots, lwork=64 * size)
    weights = inverse[:, : problem.n_groups].sum(axis=1)
    # The second term covers the rounding in forming M and in the product.
    defects = np.abs(np.eye(size) - inverse @ M).sum(axis=1)
    defect = (defects + (size + 4) * EPSILON * np.abs(inverse) @ np.abs(M).sum(axis=1)).max()
    return bool(defect < 0.5 and weights.min() > 4 * defect * weights.max())
