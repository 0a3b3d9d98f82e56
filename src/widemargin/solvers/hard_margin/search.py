"""From a pool to all the rows: solve, find the rows that the plane fails, and solve again.

A pass over the rows is the cost that grows with n, so large data is solved in tiers. A sample
gives the first plane. After each pass, the rows nearest the plane form a smaller problem, which
is solved in the same way. Two or three passes over everything usually suffice.

A large support is first guessed by coordinate descent on the hinge loss's dual, with no cap on its
multipliers. That finds hundreds of support vectors while Wolfe's method would gain a few
dozen, and on wide sparse data, whose rows are nearly orthogonal, often reaches the optimum.
"""

from dataclasses import dataclass

import numpy as np

from widemargin.data.scan import score_floors
from widemargin.data.storage import Storage
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit
from widemargin.solvers.hard_margin.pool import Pool
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised
from widemargin.solvers.hard_margin.wolfe import MAX_ACTIVE, nearest_in_pool
from widemargin.solvers.linear.coordinate_descent import (
    EXCESS,
    INTERCEPT,
    WORST,
    CoordinateState,
    run_epoch,
    shuffle,
)
from widemargin.solvers.linear.loss import Loss

PROBE_ROWS = 96  # if half of such a sample is support, coordinate descent goes first
MIN_NEW_ROWS = 320  # added to the pool after a pass: more saves passes, but slows each pivot
NEW_PER_SUPPORT = 2
ROUGH_ROUNDS = 6  # of coordinate descent, after which its gains fall below Wolfe's
ROUGH_ROWS_PER_COLUMN = 4  # in its first pool
CACHED_ENTRIES = 1 << 20  # epochs over this many stay in the cache, so they need no pool
TIER_RATIO = 32  # each tier holds this many times fewer rows than the one above
TOLERANCE = 1e-11  # how far inside the margin, relative to it, a row may lie unchallenged
MAX_PASSES = 200  # over one tier; only rounding could call for so many
GOLDEN_RATIO = (5**0.5 - 1) / 2

EPOCHS = 30  # in one compiled call; the first visits every point, the rest only those near 1
NEAR = 0.2  # how far beyond the margin a point stays in the epochs
OVERSHOOT = 1.6  # over-relaxation; it empties the weights of non-support points sooner
SETTLED = 1e-12  # the violation at which no factorisation is needed
# How many of a factorisation's multiplications fit in the time that an epoch spends on one entry.
BLAS_ADVANTAGE = 20
DIFFUSE = 2.5  # weighted rows per column at which the classes overlap, or all but do
MAX_BURSTS = 1000


def search(
    problem: Problem, deadline: Deadline, start: Candidate | None = None
) -> tuple[Candidate, float]:
    """The best candidate that floating point finds, and a floor on y(w·x + b) over all rows."""
    everything = _Tier(problem, None, deadline)
    return everything.solve(start and everything.improve(start, start.support))


@dataclass(frozen=True)
class _Tier:
    """The problem on the rows in sorted `index`, or on all if that is None."""

    problem: Problem
    index: Indices | None
    deadline: Deadline

    def __len__(self) -> int:
        return len(self.problem.rows if self.index is None else self.index)

    def solve(self, candidate: Candidate | None) -> tuple[Candidate, float]:
        candidate = candidate or self._first_candidate()
        passes_left = MAX_PASSES
        while candidate.w is not None:
            floors, places = self._scan(candidate)
            lowest = float(floors.min())
            is_optimal = not candidate.is_rough and lowest >= floors[places].min() - TOLERANCE
            if is_optimal or not passes_left or len(places) > MAX_ACTIVE or self.deadline.passed:
                return candidate, lowest
            previous, tier_size = candidate, len(self) // TIER_RATIO
            if tier_size > 2 * self._new_rows(candidate):
                near = self._nearest(floors, places, tier_size)
                candidate, _ = _Tier(self.problem, near, self.deadline).solve(candidate)
            else:
                near = self._nearest(floors, places, self._new_rows(candidate))
                candidate = self.improve(candidate, near)
            # If the violators changed nothing, their violations are noise.
            is_stuck = not previous.is_rough and np.array_equal(candidate.support, previous.support)
            passes_left = 0 if is_stuck else passes_left - 1
        return candidate, -np.inf

    def improve(self, candidate: Candidate | None, pool: Indices) -> Candidate:
        return nearest_in_pool(self.problem, pool, candidate, self.deadline)

    def _first_candidate(self) -> Candidate:
        count, columns = len(self), self.problem.rows.n_columns
        if count <= MIN_NEW_ROWS:
            return self.improve(None, self._sample(count))
        if count // TIER_RATIO > 2 * max(MIN_NEW_ROWS, NEW_PER_SUPPORT * columns):
            sample = self._sample(count // TIER_RATIO)
            return _Tier(self.problem, sample, self.deadline).solve(None)[0]
        probe = self.improve(None, self._sample(PROBE_ROWS))
        is_crowded = probe.w is not None and 2 * len(probe.support) > PROBE_ROWS
        return self._guess() if is_crowded else probe

    def _guess(self) -> Candidate:
        """A rough candidate from coordinate descent, on a pool that follows the plane."""
        columns = self.problem.rows.n_columns
        size = ROUGH_ROWS_PER_COLUMN * columns
        if len(self) <= size or (len(self) <= 4 * size and len(self) * columns <= CACHED_ENTRIES):
            pool = self._sample(len(self))
            bursts = min(ROUGH_ROUNDS, 1 + len(self) // columns)
            guess = coordinate_descent_on_pool(self.problem, pool, None, bursts, self.deadline)
        else:
            pool = self._sample(size)
            guess = coordinate_descent_on_pool(self.problem, pool, None, 1, self.deadline)
            for _ in range(ROUGH_ROUNDS):
                if guess.w is None or len(guess.support) > DIFFUSE * columns:
                    break
                pool = self._nearest(*self._scan(guess), self._new_rows(guess))
                guess = coordinate_descent_on_pool(self.problem, pool, guess, 1, self.deadline)
        return self.improve(guess, pool) if guess.w is None else guess

    def _scan(self, candidate: Candidate) -> tuple[Floats, Indices]:
        """The floor of y(w·x + b) for each row of the tier, and the support's places in it."""
        assert candidate.w is not None
        rows, support = self.problem.rows, candidate.support
        floors = score_floors(rows, self.problem.signs, candidate.w, candidate.b, self.index)
        if not np.isfinite(floors.min()):
            rows.require_finite()
        return floors, support if self.index is None else np.searchsorted(self.index, support)

    def _new_rows(self, candidate: Candidate) -> int:
        active = min(len(candidate.support), self.problem.rows.n_columns)
        return max(MIN_NEW_ROWS, NEW_PER_SUPPORT * active)

    def _nearest(self, floors: Floats, places: Indices, count: int) -> Indices:
        """The rows at `places`, and the `count` others with the lowest floors."""
        count += len(places)
        if count >= len(self):
            return self._rows_at(np.arange(len(self)))
        floors[places] = -np.inf
        cut = np.partition(floors, count - 1)[count - 1]
        is_chosen = floors < cut
        is_chosen[np.flatnonzero(floors == cut)[: count - np.count_nonzero(is_chosen)]] = True
        return self._rows_at(np.flatnonzero(is_chosen))

    def _sample(self, size: int) -> Indices:
        """Rows spread evenly, with both classes among them."""
        edges = np.arange(size + 1) * len(self) // size
        # The golden ratio's multiples fall in with no period that the rows' order may have.
        offsets = np.arange(size) * GOLDEN_RATIO % 1 * (edges[1:] - edges[:-1])
        places = edges[:-1] + offsets.astype(np.intp)
        signs = self.problem.signs if self.index is None else self.problem.signs[self.index]
        if abs(signs[places].sum()) == size:
            places[0] = np.argmax(signs != signs[places[0]])
            places.sort()
        return self._rows_at(places)

    def _rows_at(self, places: Indices) -> Indices:
        return places if self.index is None else self.index[places]


def coordinate_descent_on_pool(
    problem: Problem, index: Indices, start: Candidate | None, bursts: int, deadline: Deadline
) -> Candidate:
    """Descend for `bursts` calls, and on for as long as factoring the support would cost more."""
    pool = Pool.around(problem, index, start)
    signs = problem.signs[index].astype(np.float64)
    row_entries = max(1.0, pool.rows.n_entries / len(index))
    # The intercept acts as one more column, about as large as an ordinary entry.
    iterate = _scaled_start(
        pool, signs, bias_square=min(1.0, 2 / row_entries) * problem.fit_intercept
    )
    loss = Loss.of(signs, np.ones(len(index)), is_squared=False)._replace(cap=np.inf)
    with pool.unsigned() as X:
        for done in range(1, MAX_BURSTS):
            shuffle(order := np.arange(len(index)), done)
            violation = _burst(X, loss, iterate, order)
            active = np.count_nonzero(iterate.multipliers)
            if active > DIFFUSE * pool.rows.n_columns:
                break
            factor_in_bursts = active**2 / 3 / (BLAS_ADVANTAGE * EPOCHS * row_entries)
            if violation < SETTLED or done >= max(bursts, factor_in_bursts) or deadline.passed:
                break
    alphas = np.abs(iterate.multipliers)
    if not np.bincount(pool.points.groups, alphas).min() > 0:
        alphas += 1
    weights = normalised(alphas, pool.points.groups)
    return pool.candidate(weights, pool.rows.weighted_sum(weights), is_rough=violation >= SETTLED)


def _scaled_start(pool: Pool, signs: Floats, bias_square: float) -> CoordinateState:
    """At the best multiple of the pool's starting weights."""
    v, scalars = pool.rows.weighted_sum(pool.start), np.zeros(WORST + 1)
    rho, factor = pool.rho(pool.start, v), 0.0
    if rho.mean() > 0:
        factor = 1 / rho.mean()
        scalars[INTERCEPT] = rho[0] * factor - 1
    diagonal = np.maximum(pool.points.lifted_norms - 1 + bias_square, SETTLED) / OVERSHOOT
    return CoordinateState(v * factor, signs * pool.start * factor, diagonal, bias_square, scalars)


@jit
def _burst(X: Storage, loss: Loss, iterate: CoordinateState, order: Indices) -> float:
    """Return the worst violation of the first, full epoch."""
    scalars, count, worst = iterate.scalars, len(order), 0.0
    scalars[WORST] = abs(scalars[EXCESS])
    for done in range(EPOCHS):
        count = run_epoch(X, loss, iterate, order[:count], NEAR)
        scalars[INTERCEPT] += scalars[EXCESS]
        worst = worst if done else scalars[WORST]
    return worst
