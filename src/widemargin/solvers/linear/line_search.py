"""The minimum of a convex, piecewise quadratic function of one variable."""

import math
from collections.abc import Callable

MAX_TRIES, GROWTH = 40, 8
FLAT = 1e-3  # a slope this small beside the first is as good as zero


def exact_length(derivatives: Callable[[float], tuple[float, float]], first_slope: float) -> float:
    """Newton's method on the slope from length 1, kept inside a bracket."""
    if not first_slope < 0:
        return 0.0
    low, high, length = (0.0, first_slope), (math.inf, math.inf), 1.0
    for _ in range(MAX_TRIES):
        slope, bend = derivatives(length)
        if abs(slope) <= FLAT * abs(first_slope):
            return length
        low, high = ((length, slope), high) if slope < 0 else (low, (length, slope))
        length = length - slope / bend if bend > 0 else math.inf
        if high[0] == math.inf:  # on a flat stretch the bend says nothing of where it ends
            length = min(length, GROWTH * low[0])
        elif not low[0] < length < high[0]:
            length = low[0] + (high[0] - low[0]) / (2 if low[0] else 8)
    return low[0]
