"""What a run did. Every test works on many runs at once, so a map and a single run agree."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import product

import numpy as np

from widemargin.descent.objective import Objective, softest_directions
from widemargin.runtime.arrays import EPSILON, Array, Floats, Indices

MAX_PERIOD = 16
TAIL_LENGTH = 2 * MAX_PERIOD + 1  # the last points of a run that its verdict looks at
RECENT = 8  # of those, the ones between which the moves must grow
DEFAULT_TOL = 1e-8
STEEPEST = 1e150  # a larger gradient counts as overflow, which its square soon would
RADII = np.geomspace(1e-6, 0.1, 11)  # at which a stationary point is probed for a way down
VALLEY_STEPS = 3
HUGE = 1e100  # a run that fails from a value beyond this has overflowed, not left the domain


class Verdict(StrEnum):
    """How a descent ended. Each compares equal to its string."""

    CONVERGED = "converged"
    CYCLING = "cycling"
    DIVERGED = "diverged"  # the iterates grow and f rises
    UNBOUNDED = "unbounded"  # f falls without limit
    SADDLE = "saddle"  # stationary but no minimum; maxima too
    STALLED = "stalled"  # no move is possible, or the next one leaves f's domain
    STEP_LIMIT = "step_limit"


# Arrays of verdicts hold these codes.
CONVERGED, CYCLING, DIVERGED, UNBOUNDED, SADDLE, STALLED, STEP_LIMIT = range(len(Verdict))


@dataclass(frozen=True)
class Tails:
    """How some runs of equal length ended. The last axis of each array is the run."""

    points: Floats  # up to WINDOW of the last points: (steps, variables, runs)
    values: Floats  # f at those
    milestones: Floats  # f at the `milestone_steps`
    n_steps: int


def milestone_steps(n_steps: int) -> list[int]:
    """About a quarter and half of the way, on the same side of a two-step swing as the end."""
    return [max(0, part - (n_steps - part) % 2) for part in (n_steps // 4, n_steps // 2)]


def is_stationary(objective: Objective, values: Floats, slopes: Floats, tol: float) -> Array:
    """With tol = 0 a run takes every step, and is then judged by the default."""
    return np.asarray(slopes <= np.maximum(tol or DEFAULT_TOL, objective.noise * np.abs(values)))


def judge_failures(last_values: Floats, failures: Floats) -> Array:
    """Runs at whose next point f or its gradient was not finite. `failures` is f there."""
    trend = np.where(np.abs(failures) > HUGE, failures, last_values * (np.abs(last_values) > HUGE))
    return np.select([trend > 0, trend < 0], [DIVERGED, UNBOUNDED], STALLED)


def judge_stationary(objective: Objective, points: Floats) -> Array:
    """Runs whose gradient all but vanished: at a minimum, at a saddle or on an endless slope."""
    values, gradients = objective.values(points), objective.gradients(points)
    slopes = lengths(gradients)
    axes = softest_directions(objective, points, count=3)
    # Where curvature is zero, the way down may lie between the axes.
    mixes = [mix for mix in product((1, 0, -1), repeat=len(axes)) if mix > (0,) * len(axes)]
    directions = [np.tensordot(np.divide(mix, np.linalg.norm(mix)), axes, 1) for mix in mixes]
    is_saddle = np.zeros(len(values), dtype=bool)
    for direction in directions:
        for side in (1, -1):
            is_saddle |= _falls_away(objective, points, values, slopes, side * direction)
    for side in (1, -1) if len(axes) > 1 else ():
        is_saddle |= _falls_away(objective, points, values, slopes, side * axes[0], may_bend=True)
    first_moves = -gradients / slopes * np.maximum(1, lengths(points)) * 1e-3
    is_endless = _falls_for_ever(objective, points, values, first_moves)
    return np.select([is_saddle, is_endless], [SADDLE, UNBOUNDED], CONVERGED)


def judge_unfinished(objective: Objective, tails: Tails) -> tuple[Array, Indices]:
    """Runs that used all their steps: the verdicts, and the periods (0 where there is no cycle)."""
    points, values = tails.points, tails.values
    if len(points) < 3:
        return np.full(values.shape[1], STEP_LIMIT), np.zeros(values.shape[1], np.intp)
    moves = lengths(np.diff(points[-RECENT:], axis=0))
    is_still = (moves[-2:] <= 8 * EPSILON * lengths(points[-1]) + 1e-150).all(axis=0)

    # Growth that levels off gains less in the second half of a run than in the quarter before.
    quarter, half = tails.milestones
    late_gain, early_gain = values[-1] - half, half - quarter
    is_growing = _always_rises(moves) & _always_rises(values[-max(4, tails.n_steps // 2) :])
    is_diverging = is_growing & (late_gain >= np.maximum(early_gain, 0))

    periods = _periods(points, objective.noise) * ~is_still

    is_falling = (late_gain < 0) & (late_gain <= 0.9 * early_gain)
    drift = np.where(is_falling, points[-1] - points[-3], np.nan)
    is_endless = _falls_for_ever(objective, points[-1], values[-1], drift)
    tests = [is_still, periods > 0, is_diverging, is_endless]
    return np.select(tests, [STALLED, CYCLING, DIVERGED, UNBOUNDED], STEP_LIMIT), periods


def lengths(vectors: Floats) -> Floats:
    """Euclidean norms over the variables' axis, which is the last but one."""
    if vectors.shape[-2] == 1:
        return np.abs(vectors[..., 0, :])
    return np.asarray(np.sqrt(np.einsum("...ij,...ij->...j", vectors, vectors)))


def _always_rises(series: Floats) -> Array:
    """Two steps apart, since a swing need not be symmetric."""
    return np.asarray((series[2:] > series[:-2]).all(axis=0) & (len(series) > 2))


def _periods(points: Floats, noise: float) -> Indices:
    """The shortest period with which each run repeats itself, or 0."""
    periods = np.zeros(points.shape[-1], np.intp)
    rounding = 4 * EPSILON * lengths(points[-1])
    swing = lengths(points[-1] - points[-2])
    for period in range(2, min(MAX_PERIOD, len(points) - 1) + 1):
        miss = lengths(points[-1] - points[-1 - period])
        if (is_near := (miss <= rounding + 1e-6 * swing) & (periods == 0)).any():
            repeats = miss <= rounding + (1e-13 + 10 * noise) * swing
            if 2 * period < len(points):
                # The misses of an attracting cycle sum to next to nothing. Those of a slow decay
                # sum to the whole swing.
                earlier = lengths(points[-1 - period] - points[-1 - 2 * period])
                repeats |= (miss < earlier) & (miss * earlier <= 1e-6 * swing * (earlier - miss))
            periods[is_near & repeats & (swing > 1e3 * rounding)] = period
        swing = np.maximum(swing, miss)
    return periods


def _falls_away(
    objective: Objective,
    points: Floats,
    values: Floats,
    slopes: Floats,
    directions: Floats,
    *,
    may_bend: bool = False,
) -> Array:
    """Whether f drops nearby by more than any convex function could, without first rising."""
    falls, runs = np.zeros(len(values), dtype=bool), np.arange(len(values))
    scale, noise = np.maximum(1, lengths(points)), 64 * EPSILON * np.abs(values)
    for radius in RADII:
        reach = radius * scale
        probes = points + reach * directions
        if may_bend:
            probes = _onto_valley_floor(objective, probes, directions, reach)
        rise = objective.values(probes) - values
        doubt = (2 + may_bend) * slopes * reach + noise
        has_fallen = rise < -doubt - 1e-12 * reach**2
        falls[runs[has_fallen]] = True
        is_level = (rise <= doubt) & ~has_fallen
        if not is_level.any():
            break
        if not is_level.all():
            runs, points, values, slopes, directions, scale, noise = (
                part.compress(is_level, axis=-1)
                for part in (runs, points, values, slopes, directions, scale, noise)
            )
    return falls


def _onto_valley_floor(
    objective: Objective, probes: Floats, along: Floats, reach: Floats
) -> Floats:
    """Secant steps across a direction. A valley may curve away from every straight line."""
    for _ in range(VALLEY_STEPS):
        gradients = objective.gradients(probes)
        across = gradients - along * (gradients * along).sum(axis=0)
        slope = lengths(across)
        nudge = across / np.maximum(slope, 1e-300) * reach / VALLEY_STEPS
        curvature = ((gradients - objective.gradients(probes - nudge)) * nudge).sum(axis=0)
        share = np.clip(slope * reach / VALLEY_STEPS / curvature, 0, 1)
        probes = probes - np.nan_to_num(share * nudge)
    return probes


def _falls_for_ever(objective: Objective, points: Floats, values: Floats, moves: Floats) -> Array:
    """Whether f keeps falling along ever longer moves, with no floor and no ledge to stop on."""
    growth, count = 1.25, 400
    endless, runs = np.zeros(len(values), dtype=bool), np.flatnonzero(lengths(moves) > 0)
    last, least_slope, largest_drop = values[runs], np.full(len(runs), np.inf), np.zeros(len(runs))
    for stride in range(count):
        if not len(runs):
            break
        distance = growth**stride
        new = objective.values(points.take(runs, 1) + distance * moves.take(runs, 1))
        drop = last - new
        slope = drop / (distance * (1 - 1 / growth) if stride else 1)
        if not stride:
            first_slope = slope
        was_ledge = (least_slope < 0.05 * first_slope) & (slope > 2 * least_slope)
        goes_on = (drop > 1e-3 * largest_drop) & ~was_ledge
        is_done = goes_on & ((new < -HUGE) | (stride == count - 1))
        endless[runs[is_done]] = True
        keep = goes_on & ~is_done
        runs, last, first_slope = runs[keep], new[keep], first_slope[keep]
        least_slope = np.minimum(least_slope, slope)[keep]
        largest_drop = np.maximum(largest_drop, drop)[keep]
    return endless
