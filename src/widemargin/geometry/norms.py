"""The norms by which w may be measured. Distances between rows then go by the dual norm."""

import math

import numpy as np
from scipy.linalg import blas

from widemargin.runtime.arrays import Floats

DUAL_NORM = {1: math.inf, 2: 2, math.inf: 1}


def check_norm(norm: float) -> None:
    if norm not in tuple(DUAL_NORM):
        raise ValueError(f"norm must be 1, 2 or float('inf'), not {norm!r}.")


def length(vector: Floats, norm: float = 2) -> float:
    # Unlike NumPy's, the Euclidean norm of BLAS cannot overflow on the way.
    return float(blas.dnrm2(vector) if norm == 2 else np.linalg.norm(vector, norm))
