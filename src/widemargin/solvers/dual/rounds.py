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
from widemargin.solvers.dual.block import solve_block
from widemargin.solvers.dual.selection import choose_block
from widemargin.solvers.dual.smo import MAX_BLOCK, Block
from widemargin.solvers.dual.state import State
from widemargin.solvers.result import Status

ONE_BLOCK = 320  # variables, up to which there is nothing to choose
# A block's new variables follow how many moved last time. Small blocks repeat work between rounds;
# large ones spend it on their own kernel matrix.
MIN_NEW, MAX_NEW, MAX_KEPT = 256, 384, 640
BLOCK_REDUCTION = 0.1  # of the violation; solving a block further is undone by the next ones
PARK_FROM = 1024  # variables; fewer fit in a block or two
PARK_SHARE = 0.25  # of the active rows must look settled to repay compacting the rest
PARK_SAMPLE = 400  # rows that tell whether they do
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
        state.survey(state.all_rows)
        if status != Status.OPTIMAL or state.violation <= state.tolerance:
            return status


class _Stage:
    """Rounds on a set of rows that starts as all of them and only shrinks."""

    def __init__(self, state: State, precision: Precision) -> None:
        self.state, self.precision, self.rows = state, precision, state.all_rows
        self.parked: list[tuple[Indices, Floats]] = []
        self._window: Window | None = None
        self._goal = 0.0  # a violation at which to end early and look at all rows again
        self._kept, self._n_new = self.rows[:0], MIN_NEW
        self._offsets = np.arange(0, len(state.iterate.beta), len(self.rows))[:, None]

    @property
    def n_variables(self) -> int:
        return len(self.rows) * len(self._offsets)

    def run(self) -> Status:
        state, lowest, idle = self.state, math.inf, 0
        while True:
            state.survey(self.rows)
            if state.violation < self._goal:
                return Status.OPTIMAL
            if status := state.status(self.precision):
                return status
            if state.settings.report:
                state.settings.report(state.violation / (state.tolerance or state.settings.tol))
            if state.settings.shrinking and self.n_variables > PARK_FROM:
                self._park()
            idle = 0 if self._round() or state.violation < lowest else idle + 1
            lowest, state.rounds = min(lowest, state.violation), state.rounds + 1
            if idle > IDLE_ROUNDS:
                state.survey(self.rows)
                return Status.STALLED

    def _park(self) -> None:
        state, window, count = self.state, self._window, len(self.rows)
        if window and not window.is_crowded:
            return
        sample = state.slacks(self.rows[:: 1 + count // PARK_SAMPLE].copy())
        settled_share = np.count_nonzero(sample > 0) / len(sample)
        is_long = state.rounds >= FOCUS_ROUNDS and count * (1 - settled_share) >= FOCUS_ROWS
        if is_long and not self._goal and state.gram.is_cheap:
            is_settled = ~self._focus(state.slacks(self.rows))
            self._goal = FOCUS_REDUCTION * state.violation
        elif settled_share > PARK_SHARE:
            is_settled = state.slacks(self.rows) > 0
        else:
            return
        settled, staying = is_settled.nonzero()[0], (~is_settled).nonzero()[0]
        self.parked.append((self.rows[settled], state.coefficients.copy()))
        self._kept = self._kept[~is_settled[self._places(self._kept)]]
        self.rows = self.rows[staying]
        if window:
            window.restrict(staying)

    def _places(self, variables: Indices) -> Indices:
        """Of these variables' rows among the stage's."""
        count = len(self.state.all_rows)
        owners = variables % count if len(self._offsets) > 1 else variables
        return owners if len(self.rows) == count else self.rows.searchsorted(owners)

    def _focus(self, slack: Floats) -> Array:
        """The free rows and the worst, and loosely those next worst, or the fit would drift."""
        state = self.state
        (_, lower, upper, _), beta = state.problem.variables, state.iterate.beta
        is_free = ((lower < beta) & (beta < upper))[self.rows + self._offsets].any(axis=0)
        blur = np.random.default_rng(state.rounds).random(len(slack)) * state.violation / 2
        rank = int(FOCUS_SHARE * len(slack))
        is_chosen = slack + blur <= np.partition(slack + blur, rank)[rank]
        return np.asarray(is_chosen | is_free | (slack <= -0.999 * state.violation))

    def _round(self) -> bool:
        """Solve one block and update the active rows' outputs. Return whether that gained."""
        state, K = self.state, None
        if self._window is None:
            self._window = self._open_window()
            # Where few rows will move, plain SMO on all of them is quickest. If that was a wrong
            # guess its store fills up, and blocks take over.
            is_plain = len(state.ends) == len(self._offsets) == 1
            if is_plain and ONE_BLOCK < len(self.rows) <= MAX_BLOCK:
                K = self._window.panel.on_demand()
        chosen = self.rows if K else self._choose()

        (linear, lower, upper, groups), (beta, outputs) = state.problem.variables, state.iterate
        places, old = self._places(chosen), beta[chosen]
        owners, linear = self.rows[places], linear[chosen]
        gradient = outputs[owners] + linear
        edges = groups[chosen].searchsorted(np.arange(len(state.ends) + 1))
        K = K or at_hand(self._window.block(places))
        block = Block(K, gradient.copy(), old.copy(), lower[chosen], upper[chosen], edges)
        reduction = 1e-4 if len(chosen) == self.n_variables else BLOCK_REDUCTION
        target = max(state.tolerance / 2, reduction * state.violation)
        state.iterations += solve_block(
            block, state.violation, target, state.max_iterations - state.iterations
        )

        beta[chosen], moves = block.beta, block.beta - old
        changes: Array = np.bincount(places, moves)
        if len(moved := (changes != 0).nonzero()[0]):
            np.add.at(outputs, self.rows, self._window.product(moved, changes[moved]))
        self._kept = chosen[(block.lower < block.beta) & (block.beta < block.upper)]
        self._n_new = min(max(MIN_NEW, len(moved)), MAX_NEW)
        gain = -float(moves @ (gradient + outputs[owners] + linear)) / 2
        return gain > 1e-9 * state.violation * math.sqrt(old @ old)

    def _open_window(self) -> Window:
        gram, settings = self.state.gram, self.state.settings
        panel = gram.panel(self.state.problem.rows[self.rows], self.precision)
        if gram.is_cheap or self.n_variables <= ONE_BLOCK:
            return Window(panel, settings.workers)
        return CachedWindow(panel, settings.workers, settings.cache_bytes)

    def _choose(self) -> Indices:
        """The last block's free variables and the worst violators, sorted by group."""
        state, kept = self.state, self._kept
        variables = state.problem.variables
        if len(kept) > MAX_KEPT:
            kept = kept[np.arange(MAX_KEPT) * len(kept) // MAX_KEPT]
        if self.n_variables > max(ONE_BLOCK, len(kept) + self._n_new):
            chosen = choose_block(
                variables, state.iterate, self.rows, state.ends, kept, self._n_new, state.iterations
            )
        else:
            chosen = (self.rows + self._offsets).ravel()
        if len(state.ends) == 1:
            return chosen
        return chosen[np.argsort(variables.groups[chosen], kind="stable")]
