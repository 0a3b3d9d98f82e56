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
SMALL_GAP = 0.01  # of the objective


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
    def relative_gap(self) -> float:
        """The gap as a share of the primal objective."""
        size = abs(self.primal_objective)
        return self.gap / size if 0 < size < math.inf else math.inf if self.gap else 0.0

    @property
    def summary(self) -> str:
        """The status, and how near the optimum an optimal fit is, in a few words."""
        if self.status != Status.OPTIMAL:
            return f"not optimal ({self.status.replace('_', ' ')})"
        if self.relative_gap <= SMALL_GAP:
            return f"optimal (objective within {_percent(self.relative_gap)} of the best possible)"
        return "optimal to the tolerance"  # a large C makes a wide gap of a tiny violation

    @property
    def shortfall(self) -> str:
        """What to tell the user if the status is not optimal."""
        opening = "Solver terminated early, so the model is not optimal"
        if self.sample_size is not None:
            rows = f"a random sample of {self.sample_size:,} rows"
            return f"{opening}: it reached max_time, and fitted only {rows}."
        reason, advice = {
            Status.INFEASIBLE: ("no plane separates the classes", "Use a soft margin"),
            Status.ITERATION_LIMIT: ("it reached max_iter", "Standardise X, or raise that"),
            Status.TIME_LIMIT: ("it reached max_time", "Allow more time"),
        }.get(self.status, ("rounding or a size limit stopped its progress", "Try standardising X"))
        if SMALL_GAP < self.relative_gap < math.inf:
            reason += f". Its duality gap is still {_percent(self.relative_gap)} of the objective"
        elif 0 < self.violation < math.inf:
            reason += f". The optimality conditions are still violated by {self.violation:.2g}"
        return f"{opening}: {reason}. {advice}."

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


def _percent(share: float) -> str:
    return f"{float(f'{max(100 * share, 1e-4):.2g}'):,g}%"
