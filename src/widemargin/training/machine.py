"""One fitted score: the result of one optimisation problem."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.certificate import Certificate


@dataclass(frozen=True, eq=False)
class Guess:
    """A dual solution kept for a warm start, without its zeros."""

    size: int
    places: Indices
    values: Floats

    @classmethod
    def of(cls, beta: Floats) -> "Guess":
        return cls(len(beta), places := beta.nonzero()[0], beta[places])

    def expanded(self) -> Floats:
        beta = np.zeros(self.size)
        beta[self.places] = self.values
        return beta


@dataclass(frozen=True, eq=False)
class Machine:
    """Σ coefficientᵢ·K(rowᵢ, x) + intercept."""

    rows: Indices
    coefficients: Floats
    intercept: float
    norm: float  # ‖w‖
    certificate: Certificate
    iterations: int = 0
    guess: Guess | None = None
    w: Floats | None = None  # from a linear solver, which knows it better than the sum would give


def constant_machine(lead: float, certificate: Certificate) -> Machine:
    """One that always favours the positive class if its `lead` is positive."""
    return Machine(np.empty(0, np.intp), np.empty(0), float(np.sign(lead)), 0.0, certificate)
