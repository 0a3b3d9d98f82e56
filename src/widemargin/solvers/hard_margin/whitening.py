"""A second opinion on separability, in coordinates where floating point sees everything.

A column that is the rounded sum of others leaves the data a direction 1e-16 thick. Floating point
cannot see it, and exact arithmetic would need a long search to deal with it. But separability
survives any invertible linear map, so the search can run on data stretched to equal thickness in
every direction. Its answer is a hint: the caller checks it against the data itself.
"""

import numpy as np

from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.data.scan import accurate_scores
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.problem import Candidate, Problem
from widemargin.solvers.hard_margin.search import search

MAX_PRODUCTS = 1 << 30  # rows × columns², which takes a few seconds in twice the precision
MAX_ENTRIES = 1 << 23


def search_whitened(problem: Problem, deadline: Deadline) -> Candidate | None:
    """A witness or a separating plane for as many of the rows as is affordable."""
    count, width = len(problem.rows), problem.rows.n_columns
    affordable = min(count, MAX_PRODUCTS // width**2, MAX_ENTRIES // width)
    if affordable < width or deadline.passed:
        return None
    each_class = [problem.signs.argmin(), problem.signs.argmax()]
    index = np.union1d(np.arange(affordable) * count // affordable, each_class)
    rows = problem.rows.take(index)
    centre = column_moments(rows)[0] * problem.fit_intercept
    centred = rows.dense() - centre
    reach = np.abs(centred).max(axis=0)
    reach[reach == 0] = 1
    axes = np.linalg.svd(centred / reach, full_matrices=False).Vh / reach
    offsets = -axes @ centre
    white = np.column_stack(
        [accurate_scores(rows, axis, b, 0.0) for axis, b in zip(axes, offsets, strict=True)]
    )
    stretch = 1 / np.maximum(np.abs(white).max(axis=0), 1e-30)
    found, _ = search(
        Problem(Rows(white * stretch), problem.signs[index], problem.fit_intercept), deadline
    )
    if found.w is None:
        return Candidate(index[found.support], found.weights, None)
    slopes = found.w * stretch
    return Candidate(index[found.support], found.weights, slopes @ axes, found.b + slopes @ offsets)
