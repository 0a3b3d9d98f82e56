"""Array types for annotations, and the vector operations that compiled loops are made of."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from widemargin.runtime.jit import jit_inner

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Signs: TypeAlias = NDArray[np.int8]
Array: TypeAlias = NDArray[Any]


@jit_inner
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inner
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]
