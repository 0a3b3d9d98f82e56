"""The answer to a hard-margin problem, with its evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import ArrayLike

from widemargin.data.dataset import two_classes
from widemargin.data.rows import as_rows
from widemargin.distributed.chunks import is_chunked
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.hard_margin.problem import Bounds, Candidate, Problem
from widemargin.solvers.result import Certificate


@dataclass(frozen=True, eq=False)
class Witness:
    """Why no plane separates the classes: a point that lies in both of their convex hulls.

    Attributes
    ----------
    rows : ndarray of int
        At most d + 2 rows, or d + 1 without an intercept.
    weights : ndarray of float
        Non-negative. They sum to 1 in each class, and the two weighted averages coincide.
        Without an intercept they sum to 1 in all, and Σλyx = 0.
    """

    rows: Indices
    weights: Floats


@dataclass(frozen=True)
class Proof:
    """The outcome of an exact check. It is true if the verdict was proved."""

    proved: bool
    explanation: str

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        return self.explanation


@dataclass(frozen=True, eq=False)
class MarginResult:
    """What `max_margin` found. The plane's attributes are None unless the classes separate.

    Attributes
    ----------
    separable : bool or None
        None means undecided: the margin, if there is one, is at most ``bounds.upper``.
    margin : float or None
        The distance from the plane to the nearest row.
    bounds : Bounds
        A lower and an upper bound on the true margin, recomputed from the data.
    hyperplane : Hyperplane or None
        Scaled so that y(w·x + b) = 1 on the support vectors, with y = ±1.
    support : ndarray of int or None
        The rows that hold up the margin, in order.
    weights : ndarray of float or None
        Their weights, which sum to 1 in each class (or in all, without an intercept).
    nearest_points : ndarray of shape (2, d) or None
        The point of each class's hull that is nearest the other, the negative class first.
        Without an intercept each hull includes the other class mirrored in the origin.
    witness : Witness or None
        Present if the classes do not separate.
    classes : ndarray of shape (2,)
        The labels of the negative and the positive side.
    certificate : Certificate
        The status, and the bounds in terms of the objective ½‖w‖².
    """

    separable: bool | None
    bounds: Bounds
    classes: Array
    fit_intercept: bool
    norm: float
    certificate: Certificate = field(repr=False)
    margin: float | None = None
    hyperplane: Hyperplane | None = None
    support: Indices | None = None
    weights: Floats | None = field(default=None, repr=False)
    nearest_points: Floats | None = field(default=None, repr=False)
    witness: Witness | None = None

    @property
    def width(self) -> float | None:
        """The width of the empty band between the classes: twice the margin."""
        return None if self.margin is None else 2 * self.margin

    @property
    def key_rows(self) -> Indices | None:
        """The witness's rows, or else the support."""
        return self.witness.rows if self.witness else self.support

    def prove(self, X: Any, y: ArrayLike) -> Proof:
        """Confirm the verdict on this data in exact rational arithmetic, or say why not."""
        # Importing FLINT takes longer than most solves.
        from widemargin.solvers.hard_margin import exact, proof

        if (evidence := self._evidence()) is None:
            return Proof(False, "Not proved: there is no verdict to confirm.")
        if is_chunked(X):
            chunked = ChunkedDataset.of(as_chunks(X, y), has_classes=True)
            shape = len(chunked), chunked.sample.rows.n_columns
        else:
            (rows := as_rows(X)).require_finite()
            shape = len(rows), rows.n_columns
        other_width = evidence.w is not None and len(evidence.w) != shape[1]
        if other_width or evidence.support.max() >= shape[0]:
            return Proof(False, "Not proved: this is not the data that was solved.")
        try:
            if is_chunked(X):
                objection = proof.refute_out_of_core(chunked, self.fit_intercept, evidence)
            else:
                problem = Problem(rows, two_classes(y, len(rows))[1], self.fit_intercept)
                objection = proof.refute(problem, evidence)
        except (exact.OutOfReach, OverflowError):
            objection = "the exact computation is too large"
        if objection:
            return Proof(False, f"Not proved: {objection}.")
        claim = "every row is on its side of the plane" if self.separable else "the witness holds"
        return Proof(True, f"Proved in exact arithmetic: {claim}.")

    def renumbered(self, number: Callable[[Indices], Indices]) -> "MarginResult":
        """The same, with other numbers for the support or witness rows."""
        if self.witness is not None:
            return replace(self, witness=replace(self.witness, rows=number(self.witness.rows)))
        return self if self.support is None else replace(self, support=number(self.support))

    def _evidence(self) -> Candidate | None:
        if self.witness is not None:
            return Candidate(self.witness.rows, self.witness.weights, None)
        if self.hyperplane is None or self.support is None or self.weights is None:
            return None
        return Candidate(self.support, self.weights, self.hyperplane.w, self.hyperplane.b)
