"""Decomposition: select a working set, solve it, and pass its moves on to the other rows.

Passing moves on is nearly all the work, so rows that look settled are shrunk out. Their gradient is
reconstructed in one product at the end, where a variable that moved many times counts once.
"""

import math
from itertools import pairwise

import numpy as np

from widemargin.kernels.cache import ActiveKernel, KernelCache, stored_rows
from widemargin.kernels.matrix import KernelMatrix, Precision
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.active_set import ActiveSet, minimise_active
from widemargin.solvers.dual.problem import DualProblem, Iterate, coefficients_of
from widemargin.solvers.dual.smo import MAX_WORKING_SET, WorkingSet, smo
from widemargin.solvers.dual.solution import tolerance_at
from widemargin.solvers.dual.working_set import (
    find_slacks,
    kkt_violation,
    select_neighbourhoods,
    select_working_set,
)
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings

ONE_WORKING_SET = 320  # variables, up to which there is nothing to select
# A working set's new variables follow how many moved last time. Small sets repeat work between
# rounds; large ones spend it on their own kernel matrix.
MIN_NEW, MAX_NEW, MAX_KEPT = 256, 384, 640
NEIGHBOURHOODS, LONG_ROUND = 1400, 600  # variables in a working set of neighbours; SMO iterations
REDUCTION = 0.1  # of the violation; solving a working set further is undone by the next ones
NEWTON_AFTER, NEWTON_STEPS = 6, 3  # SMO iterations for each variable; steps in a working set
MAX_FREE = 1024  # a Newton step on more would keep Ctrl-C waiting
SHRINK_FROM = 1024  # variables; fewer fit in a working set or two
SHRINK_SHARE = 0.25  # of the active rows must look settled to repay compacting the rest
SHRINK_SAMPLE = 400  # rows that tell whether they do
# A solve that is still on this many rows after this many rounds will be long. It then shrinks to a
# share of them at a time, until their violation has fallen by a factor.
FOCUS_ROWS, FOCUS_ROUNDS, FOCUS_SHARE, FOCUS_REDUCTION = 8000, 12, 0.27, 0.4
IDLE_ROUNDS = 100  # with no new lowest violation and no measurable gain
# With no limit given, a solve still ends: after this many iterations, or this many for each
# variable if that is more.
ITERATIONS, ITERATIONS_EACH = 20_000_000, 1000

OVERFLOW = (
    "The dual coefficients or intercepts are not finite, because the kernel overflows or "
    "underflows. Standardise X, or lower gamma or the degree."
)


class Decomposition:
    """A solve in progress."""

    def __init__(
        self, problem: DualProblem, matrix: KernelMatrix, settings: Settings, beta: Floats
    ) -> None:
        self.problem, self.matrix, self.settings = problem, matrix, settings
        self.all_rows = np.arange(len(problem.rows))
        self.error_bounds = matrix.error_bounds(problem.rows)
        self.iterate = Iterate(beta, np.zeros(len(problem.rows)))
        self.extremes = np.empty((len(problem.sums), 2))
        self.violation, self.tolerance, self.iterations = math.inf, 0.0, 0
        self._typical_bound = float(self.error_bounds.sum()) / len(problem.rows)
        self._offsets = np.arange(0, len(beta), len(problem.rows))[:, None]  # of a row's variables
        self._n_rounds, self._max_iter = 0, settings.max_iter
        self._lowest, self._n_idle = math.inf, 0  # the violation, and rounds since the last gain
        if self._max_iter < 0:
            self._max_iter = max(ITERATIONS, ITERATIONS_EACH * len(beta))

    @property
    def coefficients(self) -> Floats:
        return coefficients_of(self.iterate.beta, len(self.all_rows))

    def optimise(self, precision: Precision) -> Status:
        """Iterate until all rows are optimal, as far as this precision shows."""
        self._unshrink()
        while True:
            self.measure(self._active)
            if status := self._status(precision):
                if not self._shrunk:
                    return status
                for rows, coefficients_then in self._shrunk:
                    self.reconstruct(rows, coefficients_then, precision)
                self._unshrink()
                self.measure(self.all_rows)
                if status != Status.OPTIMAL:
                    return status
                continue
            if self.settings.report:
                self.settings.report(self.violation / (self.tolerance or self.settings.tol))
            if self.settings.shrinking and self._n_active > SHRINK_FROM:
                self._shrink()
            is_gain = self._solve_working_set(precision) or self.violation < self._lowest
            self._n_idle, self._n_rounds = 0 if is_gain else self._n_idle + 1, self._n_rounds + 1
            self._lowest = min(self._lowest, self.violation)

    def measure(self, rows: Indices) -> None:
        """Set the KKT violation among these rows, and its tolerance."""
        problem, tol = self.problem, float(self.settings.tol)
        self.violation = kkt_violation(problem.variables, self.iterate, rows, self.extremes)
        if math.isnan(self.violation) or not math.isfinite(self._typical_bound):
            raise ValueError(OVERFLOW)
        self.tolerance = tolerance_at(tol, problem.unit, problem.is_rescaled, self.extremes)

    def slacks(self, rows: Indices) -> Floats:
        slacks = np.full(len(rows), np.inf)
        find_slacks(self.problem.variables, self.iterate, rows, self.extremes, slacks)
        return slacks

    def noise(self, precision: Precision) -> float:
        """About the least violation that outputs in this precision can show."""
        beta, roundoff = self.iterate.beta, 2.0**-24 if precision is np.float32 else 2.0**-53
        return roundoff * self._typical_bound * math.sqrt(beta @ beta)

    def reconstruct(self, rows: Indices, then: Floats | float, precision: Precision) -> None:
        """Update outputs that were right when the coefficients were `then`."""
        changes, index = self.coefficients - then, self.problem.rows
        if len(moved := (changes != 0).nonzero()[0]) and len(rows):
            self.iterate.outputs[rows] += self.matrix.product(
                index[moved], changes[moved], index[rows], precision, self.settings
            )

    @property
    def _n_active(self) -> int:
        return len(self._active) * len(self._offsets)

    @property
    def _wants_neighbours(self) -> bool:
        """They let a pruned matrix skip most. Otherwise they pay only if SMO's rounds are long."""
        is_slow = self.iterations > LONG_ROUND * max(self._n_rounds, FOCUS_ROUNDS)
        return self.matrix.is_pruned or (is_slow and self.matrix.is_local)

    def _status(self, precision: Precision) -> Status | None:
        """Why to stop working on the active rows, if there is a reason."""
        if self.violation <= max(self.tolerance, self._goal):
            return Status.OPTIMAL
        if self.violation <= self.noise(precision) or self._n_idle > IDLE_ROUNDS:
            return Status.STALLED
        if self.iterations >= self._max_iter:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.settings.deadline.passed else None

    def _unshrink(self) -> None:
        self._active, self._shrunk = self.all_rows, list[tuple[Indices, Floats]]()
        self._kernel: ActiveKernel | None = None
        self._goal = 0.0  # a violation at which to look at all rows again
        self._kept, self._n_new = self.all_rows[:0], MIN_NEW
        self._lowest = math.inf
        self._n_idle = 0

    def _shrink(self) -> None:
        active, count = self._active, len(self._active)
        if self._kernel and not self._kernel.is_crowded:
            return
        sample = self.slacks(active[:: 1 + count // SHRINK_SAMPLE].copy())
        settled_share = np.count_nonzero(sample > 0) / len(sample)
        is_long = self._n_rounds >= FOCUS_ROUNDS and count * (1 - settled_share) >= FOCUS_ROWS
        if is_long and not self._goal and self.matrix.is_cheap and not self.matrix.is_pruned:
            is_settled, self._goal = ~self._focus(), FOCUS_REDUCTION * self.violation
        elif settled_share > SHRINK_SHARE:
            is_settled = self.slacks(active) > 0
        else:
            return
        settled, staying = is_settled.nonzero()[0], (~is_settled).nonzero()[0]
        self._shrunk.append((active[settled], self.coefficients.copy()))
        self._kept = self._kept[~is_settled[self._places(self._kept)]]
        self._active = active[staying]
        if self._kernel:
            self._kernel.restrict(staying)

    def _focus(self) -> Array:
        """The free rows and the worst, and loosely those next worst, or the fit would drift."""
        (_, lower, upper, _), beta = self.problem.variables, self.iterate.beta
        is_free = ((lower < beta) & (beta < upper))[self._active + self._offsets].any(axis=0)
        slack = self.slacks(self._active)
        blur = np.random.default_rng(self._n_rounds).random(len(slack)) * self.violation / 2
        rank = int(FOCUS_SHARE * len(slack))
        is_chosen = slack + blur <= np.partition(slack + blur, rank)[rank]
        return np.asarray(is_chosen | is_free | (slack <= -0.999 * self.violation))

    def _places(self, variables: Indices) -> Indices:
        """Of these variables' rows among the active ones."""
        count = len(self.all_rows)
        owners = variables % count if len(self._offsets) > 1 else variables
        return owners if len(self._active) == count else self._active.searchsorted(owners)

    def _solve_working_set(self, precision: Precision) -> bool:
        """Solve one, and update the active rows' outputs. Return whether that gained."""
        (linear, lower, upper, groups), (beta, outputs) = self.problem.variables, self.iterate
        K, active = None, self._active
        if self._kernel is None:
            self._kernel = self._active_kernel(precision)
            # Where few rows will move, plain SMO on all of them is quickest. If that was a wrong
            # guess its store fills up, and smaller working sets take over.
            is_plain = len(self.extremes) == len(self._offsets) == 1
            if is_plain and ONE_WORKING_SET < len(active) <= MAX_WORKING_SET:
                K = self._kernel.on_demand()
        chosen = active if K else self._select()
        places, old, linear = self._places(chosen), beta[chosen], linear[chosen]
        gradient, lower, upper = outputs[active[places]] + linear, lower[chosen], upper[chosen]
        edges = groups[chosen].searchsorted(np.arange(len(self.extremes) + 1))
        K = K or stored_rows(self._kernel.block(places))
        working_set = WorkingSet(K, gradient.copy(), new := old.copy(), lower, upper, edges)
        reduction = 1e-4 if len(chosen) == self._n_active else REDUCTION
        target = max(self.tolerance / 2, reduction * self.violation)
        for _ in range(NEWTON_STEPS):
            allowed = min(NEWTON_AFTER * len(chosen) + 200, self._max_iter - self.iterations)
            self.iterations += (taken := smo(working_set, self.violation, target, allowed))
            if taken < allowed or self.iterations >= self._max_iter or not K.is_whole:
                break
            _newton_step(working_set)

        beta[chosen], moves = new, new - old
        changes: Array = np.bincount(places, moves)
        moved = (changes != 0).nonzero()[0]
        if K.is_whole and len(chosen) == self._n_active:
            outputs[active[places]] += moves @ K.store
        elif len(moved) and len(active) == len(outputs):
            outputs += self._kernel.product(moved, changes[moved])
        elif len(moved):
            np.add.at(outputs, active, self._kernel.product(moved, changes[moved]))
        self._kept = chosen[(lower < new) & (new < upper)]
        self._n_new = min(max(MIN_NEW, len(moved)), MAX_NEW)
        gain = -float(moves @ (gradient + outputs[active[places]] + linear)) / 2
        return gain > 1e-9 * self.violation * math.sqrt(old @ old)

    def _active_kernel(self, precision: Precision) -> ActiveKernel:
        rows = self.matrix.row_block(self.problem.rows[self._active], precision)
        if self.matrix.is_cheap or self._n_active <= ONE_WORKING_SET:
            return ActiveKernel(rows, self.settings.workers)
        return KernelCache(rows, self.settings.workers, self.settings.cache_bytes)

    def _select(self) -> Indices:
        """The last working set's free variables and the worst violators, sorted by group."""
        kept, variables, active = self._kept, self.problem.variables, self._active
        if len(kept) > MAX_KEPT:
            kept = kept[np.arange(MAX_KEPT) * len(kept) // MAX_KEPT]
        if self._n_active > NEIGHBOURHOODS and self._wants_neighbours:
            assert self._kernel is not None
            rows = self._kernel.rows
            chosen = select_neighbourhoods(
                variables,
                self.iterate,
                active,
                self.extremes,
                rows,
                NEIGHBOURHOODS,
                self.settings.workers,
            )
        elif self._n_active > max(ONE_WORKING_SET, len(kept) + self._n_new):
            chosen = select_working_set(
                variables, self.iterate, active, self.extremes, kept, self._n_new
            )
        else:
            chosen = (active + self._offsets).ravel()
        if len(self.extremes) == 1:
            return chosen
        return chosen[np.argsort(variables.groups[chosen], kind="stable")]


def _newton_step(working_set: WorkingSet) -> None:
    """Minimise over the free variables together, which SMO does slowly if K is ill-conditioned."""
    K, (_, gradient, beta, lower, upper, edges) = working_set.K.store, working_set
    free = ((lower < beta) & (beta < upper)).nonzero()[0]
    if not 2 < len(free) <= MAX_FREE:
        return
    hessian = K[np.ix_(free, free)].astype(np.float64)
    # The ridge outweighs K's rounding. Along flat directions the step then runs to a bound.
    ridge = 8 * np.finfo(K.dtype).eps * len(free) ** 0.5 * hessian.diagonal().max()
    hessian[np.diag_indices(len(free))] += ridge
    groups = np.searchsorted(edges, free, side="right") - 1
    active_set = ActiveSet.factored(hessian, free, (beta - lower)[free], groups, len(edges) - 1)
    if active_set is None:
        return
    rho = np.array([gradient[free[np.argmax(groups == group)]] for group in range(len(edges) - 1)])
    old = beta.copy()
    minimise_active(active_set, gradient - rho.repeat(np.diff(edges)), upper - lower, beta)
    dropped = active_set.dropped(free)
    beta[dropped] = np.where(beta - lower < upper - beta, lower, upper)[dropped]
    np.clip(beta, lower, upper, out=beta)
    for start, stop in pairwise(edges):  # an ill-conditioned step lets the groups' sums drift
        room = np.minimum(beta - lower, upper - beta)[start:stop]
        drift = (beta - old)[start:stop].sum()
        if abs(drift) <= room.max(initial=-1):
            beta[start + room.argmax()] -= drift
        elif abs(drift) > 1e-13 * np.abs(old).sum():
            beta[:] = old
    gradient += (beta - old)[free] @ K[free]
