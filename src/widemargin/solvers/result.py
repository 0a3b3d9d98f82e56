"""What a solver can vouch for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """Why a solve ended, from best to worst."""

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"  # proved: no plane separates the classes
    STALLED = "stalled"  # rounding or a size limit stopped progress
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"


STATUSES = list(Status)


@dataclass(frozen=True)
class Certificate:
    """How close a solution is to the optimum, which lies between the two objectives.

    Attributes
    ----------
    status : Status
        Why the solve ended. It compares equal to its string, such as ``"optimal"``.
    primal_objective, dual_objective : float
        An upper and a lower bound on the optimal objective.
    violation : float
        The worst violation of the optimality conditions: what the tolerance applies to.
    sample_size : int or None
        The number of rows that were fitted, if `max_time` left time for only a sample. The other
        fields are still about all the rows, and are infinite where time ran out to measure them.
    """

    status: Status
    primal_objective: float
    dual_objective: float
    violation: float
    sample_size: int | None = None

    @property
    def gap(self) -> float:
        """The primal objective less the dual one."""
        if self.primal_objective == self.dual_objective:  # also when both are infinite
            return 0.0
        return self.primal_objective - self.dual_objective

    @property
    def shortfall(self) -> str:
        """What to tell the user if the status is not optimal."""
        if self.sample_size is not None:
            return (
                "Solver terminated early: it reached max_time, so the model is fitted to a random "
                f"sample of {self.sample_size:,} rows."
            )
        reason = {
            Status.ITERATION_LIMIT: "it ran out of iterations. Standardise X, or raise max_iter",
            Status.TIME_LIMIT: "it reached max_time",
        }.get(
            self.status, "rounding or a size limit stopped its progress. Standardising X may help"
        )
        return (
            f"Solver terminated early: {reason}. The optimality conditions hold to "
            f"{self.violation:.2g}, and the duality gap is {self.gap:.2g}."
        )

    @classmethod
    def joint(cls, parts: Sequence["Certificate"]) -> "Certificate":
        """The certificate of several independent problems, taken as one."""
        return cls(
            status=max((part.status for part in parts), key=STATUSES.index),
            primal_objective=sum(part.primal_objective for part in parts),
            dual_objective=sum(part.dual_objective for part in parts),
            violation=max(part.violation for part in parts),
            sample_size=next((part.sample_size for part in parts if part.sample_size), None),
        )

    @classmethod
    def of_sample(cls, size: int) -> "Certificate":
        """That of a fit to a sample, which has not been measured on the other rows."""
        return cls(Status.TIME_LIMIT, math.inf, -math.inf, math.inf, size)
