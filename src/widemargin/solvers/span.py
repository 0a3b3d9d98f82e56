"""Points from their inner products."""

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats, Indices


def in_own_span(gram: Floats, floor: float = -1.0) -> tuple[Floats, Indices]:
    """Their coordinates, and the points that span the rest, whose coordinates form a triangle.

    A squared height below `floor` counts as 0; by default LAPACK sets it. `gram` is overwritten.
    """
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=floor, lower=True, overwrite_a=True)
    coordinates = np.zeros((len(gram), max(1, rank)))
    coordinates[order - 1, :rank] = np.tril(factor[:, :rank])
    return coordinates, order[:rank] - 1
