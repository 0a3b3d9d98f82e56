"""The outer loop: choose a block, solve it, and pass its moves on to the other rows.

Passing moves on is nearly all the work, so rows that look settled are parked. They catch up in
one product at the end, where a variable that moved many times counts once.
"""

import math

import numpy as np

from widemargin.kernels.gram import Precision
from widemargin.kernels.on_demand import at_hand
from widemargin.kernels.window import CachedWindow, Window
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.certificate import Status
from widemargin.solvers.dual.block import solve_block
from widemargin.solvers.dual.selection import choose_block
from widemargin.solvers.dual.smo import MAX_BLOCK, Block
from widemargin.solvers.dual.state import State

ONE_BLOCK = 320  # variables, up to which there is nothing to choose
# A block's new variables follow how many moved last time. Small blocks repeat work between rounds;
# large ones spend it on their own kernel matrix.
MIN_NEW, MAX_NEW, MAX_KEPT = 256, 384, 384
BLOCK_REDUCTION = 0.1  # of the violation; solving a block further is undone by the next ones
PARK_SHARE = 0.25  # of the active rows must look settled to repay compacting the rest
# A solve that is still on this many rows after this many rounds will be long. It then works on a
# share of them at a time, until their violation has fallen by a factor.
FOCUS_ROWS, FOCUS_ROUNDS, FOCUS_SHARE, FOCUS_REDUCTION = 8000, 12, 0.27, 0.4
IDLE_ROUNDS = 100  # with no new lowest violation and no measurable gain


def optimise(state: State, precision: Precision) -> Status:
    """Iterate until all rows are optimal, as far as this precision shows."""
    while True:
        stage = _Stage(state, precision)
        status = stage.run()
        if not stage.parked:
            return status
        for rows, coefficients_then in stage.parked:
            state.catch_up(rows, coefficients_then, precision)
        state.survey(state.all_variables)
        if status != Status.OPTIMAL or state.violation <= state.tolerance:
            return status


class _Stage:
    """Rounds on a set of rows that starts as all of them and only shrinks."""

    def __init__(self, state: State, precision: Precision) -> None:
        self.state, self.precision = state, precision
        self.rows, self.active = state.all_rows, state.all_variables
        self.parked: list[tuple[Indices, Floats]] = []
        self._window: Window | None = None
        self._goal = 0.0  # a violation at which to end early and look at all rows again
        self._kept, self._n_new = self.active[:0], MIN_NEW

    def run(self) -> Status:
        state, lowest, idle = self.state, math.inf, 0
        while True:
            state.survey(self.active)
            if state.violation < self._goal:
                return Status.OPTIMAL
            if status := state.status(self.precision):
                return status
            if state.settings.report:
                state.settings.report(state.violation / (state.tolerance or state.settings.tol))
            if state.settings.shrinking and len(self.active) > MIN_NEW + MAX_NEW + MAX_KEPT:
                self._park()
            idle = 0 if self._round() or state.violation < lowest else idle + 1
            lowest, state.rounds = min(lowest, state.violation), state.rounds + 1
            if idle > IDLE_ROUNDS:
                state.survey(self.active)
                return Status.STALLED

    def _park(self) -> None:
        state, window = self.state, self._window
        if window and not window.is_crowded:
            return
        slack = state.slacks(self.active)[self.rows]
        is_settled = slack > 0
        is_long = state.rounds >= FOCUS_ROUNDS and len(slack) - is_settled.sum() >= FOCUS_ROWS
        if is_long and not self._goal and state.gram.is_cheap:
            is_settled, self._goal = ~self._focus(slack), FOCUS_REDUCTION * state.violation
        if np.count_nonzero(is_settled) > PARK_SHARE * len(slack):
            self.parked.append((self.rows[is_settled], state.coefficients.copy()))
            self.rows = self.active = self.rows[staying := (~is_settled).nonzero()[0]]
            if len(state.all_variables) > len(state.all_rows):
                self.active = np.concatenate([self.rows, self.rows + len(state.all_rows)])
            self._kept = self._kept[np.isin(self._kept, self.active, kind="table")]
            if window:
                window.restrict(staying)

    def _focus(self, slack: Floats) -> Array:
        """The free rows and the worst, and loosely those next worst, or the fit would drift."""
        state = self.state
        (_, lower, upper, _), beta = state.problem.variables, state.iterate.beta
        is_inside = (lower < beta) & (beta < upper)
        is_free = np.isin(self.rows, is_inside.nonzero()[0] % len(state.all_rows), kind="table")
        blur = np.random.default_rng(state.rounds).random(len(slack)) * state.violation / 2
        is_chosen = slack + blur <= np.quantile(slack + blur, FOCUS_SHARE)
        return np.asarray(is_chosen | is_free | (slack <= -0.999 * state.violation))

    def _round(self) -> bool:
        """Solve one block and update the active rows' outputs. Return whether that gained."""
        state, K = self.state, None
        if self._window is None:
            self._window = self._open_window()
            # Where few rows will move, plain SMO on all of them is quickest. If that was a wrong
            # guess its store fills up, and blocks take over.
            if len(state.ends) == 1 and ONE_BLOCK < len(self.rows) == len(self.active) <= MAX_BLOCK:
                K = self._window.panel.on_demand()
        chosen = self.active if K else self._choose()

        (linear, lower, upper, groups), (beta, outputs) = state.problem.variables, state.iterate
        owners = chosen % len(outputs)
        places, old = self.rows.searchsorted(owners), beta[chosen]
        gradient = outputs[owners] + linear[chosen]
        edges = groups[chosen].searchsorted(np.arange(len(state.ends) + 1))
        K = K or at_hand(self._window.block(places))
        block = Block(K, gradient.copy(), old.copy(), lower[chosen], upper[chosen], edges)
        reduction = 1e-4 if len(chosen) == len(self.active) else BLOCK_REDUCTION
        target = max(state.tolerance / 2, reduction * state.violation)
        state.iterations += solve_block(
            block, state.violation, target, state.max_iterations - state.iterations
        )

        beta[chosen], moves = block.beta, block.beta - old
        changes: Array = np.bincount(places, moves)
        if len(moved := changes.nonzero()[0]):
            outputs[self.rows] += self._window.product(moved, changes[moved])
        self._kept = chosen[(block.lower < block.beta) & (block.beta < block.upper)]
        self._n_new = min(max(MIN_NEW, len(moved)), MAX_NEW)
        gain = -float(moves @ (gradient + outputs[owners] + linear[chosen])) / 2
        return gain > 1e-9 * state.violation * math.sqrt(old @ old)

    def _open_window(self) -> Window:
        gram, settings = self.state.gram, self.state.settings
        panel = gram.panel(self.state.problem.rows[self.rows], self.precision)
        if gram.is_cheap or len(self.active) <= ONE_BLOCK:
            return Window(panel, settings.workers)
        return CachedWindow(panel, settings.workers, settings.cache_bytes)

    def _choose(self) -> Indices:
        """The last block's free variables and the worst violators, sorted by group."""
        state, chosen, kept = self.state, self.active, self._kept
        variables = state.problem.variables
        if len(kept) > MAX_KEPT:
            kept = kept[np.arange(MAX_KEPT) * len(kept) // MAX_KEPT]
        if len(chosen) > max(ONE_BLOCK, len(kept) + self._n_new):
            chosen = choose_block(
                variables, state.iterate, chosen, state.ends, kept, self._n_new, state.iterations
            ).nonzero()[0]
        if len(state.ends) == 1:
            return chosen
        return chosen[np.argsort(variables.groups[chosen], kind="stable")]
