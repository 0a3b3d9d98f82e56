"""One fitted score: the result of one optimisation problem."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.result import Certificate


@dataclass(frozen=True, eq=False)
class SparseVector:
    """A vector without its zeros."""

    size: int
    places: Indices
    values: Floats

    @classmethod
    def of(cls, vector: Floats) -> "SparseVector":
        return cls(len(vector), places := vector.nonzero()[0], vector[places])

    def expanded(self) -> Floats:
        vector = np.zeros(self.size)
        vector[self.places] = self.values
        return vector


Guess = SparseVector  # a dual solution, kept for a warm start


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
    w: SparseVector | None = None  # from a linear solver, which knows it better than the sum


def constant_machine(lead: float, certificate: Certificate) -> Machine:
    """One that always favours the positive class if its `lead` is positive."""
    return Machine(np.empty(0, np.intp), np.empty(0), float(np.sign(lead)), 0.0, certificate)
