"""Making sure that single precision cost no accuracy.

Outputs computed in single precision carry an error that grows with the coefficients. Wherever it
could matter at the tolerance, they are recomputed in double, and the solve goes on from there.
"""

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.dual.rounds import optimise
from widemargin.solvers.dual.state import State
from widemargin.solvers.result import Status

TRUSTED = 0.24  # of the tolerance: an error this small at both ends leaves a violation under 1.5
SAMPLE, SAFETY = 32, 2.5  # rows whose error is measured, and the factor on the worst of them


def finish_in_double(state: State, status: Status) -> Status:
    risks = _risks(state)
    if status == Status.OPTIMAL and risks.max() <= TRUSTED * state.tolerance:
        state.survey(state.all_rows)
        if state.violation <= state.tolerance:
            return status
    _recompute_doubtful(state, risks)
    while True:
        status = optimise(state, np.float64)
        if not _recompute_doubtful(state, risks):
            return status


def _risks(state: State) -> Floats:
    """A generous estimate of each output's error."""
    sizes = np.abs(state.coefficients)
    at_worst = state.sensitivities * (2.0**-23 * sizes.sum())
    if at_worst.max() <= TRUSTED * state.tolerance:
        return np.asarray(at_worst)
    support = sizes.nonzero()[0]
    ranked = support[np.argsort(state.sensitivities[support], kind="stable")]
    sample = ranked[:: -1 - len(ranked) // SAMPLE]
    errors = np.abs(_recompute(state, sample)) / np.maximum(state.sensitivities[sample], 1e-300)
    return np.asarray(state.sensitivities * max(SAFETY * errors.max(), 2.0**-22 * sizes.max()))


def _recompute_doubtful(state: State, risks: Floats) -> bool:
    """Those that could hide a violation or skew the objective. Return whether there were any."""
    state.survey(state.all_rows)
    leeway = state.slacks(state.all_rows) / 2
    leeway[state.coefficients != 0] = 0
    doubtful = (risks > np.maximum(leeway, TRUSTED * state.tolerance)).nonzero()[0]
    _recompute(state, doubtful)
    risks[doubtful] = 0
    return len(doubtful) > 0


def _recompute(state: State, rows: Indices) -> Floats:
    """Return the corrections."""
    outputs = state.iterate.outputs
    old, outputs[rows] = outputs[rows], 0
    state.catch_up(rows, 0.0, np.float64)
    return outputs[rows] - old
