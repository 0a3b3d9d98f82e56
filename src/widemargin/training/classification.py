"""Many classes from machines for two: one against one, with the pairs shared among threads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.models.pairs import class_pairs
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.certificate import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import calibrate_pair, presumed_sigmoid
from widemargin.training.machine import Guess, Machine, constant_machine
from widemargin.training.parallel import solve_each
from widemargin.training.small_pairs import Fitted, fit_small_pairs
from widemargin.training.soft_margin import CFitter, NuFitter
from widemargin.training.space import Space
from widemargin.training.task import Fitter, Task

THREADED_FROM = 600  # rows in an average pair; smaller ones spend their time holding the GIL
CACHE_SHARES = 4  # with many pairs each has this fraction of the cache, whatever the threads


class Labelling(NamedTuple):
    classes: Array
    codes: Indices  # each row's place in `classes`
    weights: Floats


def fit_pairs(
    space: Space,
    labelling: Labelling,
    fitter: Fitter,
    settings: Settings,
    progress: Progress,
    guesses: Sequence[Guess | None] = (),
    calibration_seed: int | None = None,
) -> tuple[list[Machine], Calibration | None]:
    """A machine for each pair and, given a seed for its folds, their calibration."""
    classes, codes, weights = labelling
    pairs, labels = class_pairs(len(classes)), classes.tolist()
    members = _members(codes, weights, len(classes))
    sizes = [len(members[one]) + len(members[other]) for one, other in pairs]
    at_once = len(classes) if sum(sizes) > THREADED_FROM * len(pairs) else 1
    if len(pairs) > 1:
        settings = replace(settings, cache_bytes=settings.cache_bytes // CACHE_SHARES)
        # Asking also builds the kernel, before the threads share it.
        if not space.is_linear and not space.gram.is_cheap:
            at_once = min(at_once, CACHE_SHARES)

    def presumed(place: int) -> tuple[float, float] | None:
        one, other = (len(members[code]) for code in pairs[place])
        return presumed_sigmoid((one, other), len(classes)) if one and other else None

    def fit(place: int, settings: Settings) -> Fitted:
        positive, negative = pairs[place]
        if not (len(members[positive]) and len(members[negative])):
            lead = len(members[positive]) - len(members[negative])  # a class with no weight loses
            return constant_machine(lead, Certificate(Status.OPTIMAL, 0.0, 0.0, 0.0)), (100.0, 0.0)
        index = (
            members[-1]
            if len(pairs) == 1
            else np.sort(np.concatenate([members[positive], members[negative]]))
        )
        task = Task(
            space,
            index,
            targets=(codes[index] == positive) * 2.0 - 1,
            weights=weights[index],
            settings=settings,
            guess=guesses[place] if len(guesses) == len(pairs) else None,
            labels=(labels[min(positive, negative)], labels[max(positive, negative)]),
        )
        machine = fitter(task)
        if calibration_seed is None or presumed(place):
            return machine, (0.0, 0.0)
        return machine, calibrate_pair(task, fitter, machine, calibration_seed)

    small = {}
    if isinstance(fitter, CFitter | NuFitter) and not guesses and settings.max_iterations < 0:
        small = fit_small_pairs(space, members[:-1], weights, fitter, settings, calibration_seed)
    fitted = {place: small[pair] for place, pair in enumerate(pairs) if pair in small}
    rest = [place for place in range(len(pairs)) if place not in fitted]
    sizes = [sizes[place] for place in rest]
    found = solve_each(
        lambda k, settings: fit(rest[k], settings), sizes, settings, progress, at_once
    )
    fitted |= zip(rest, found, strict=True)
    machines, sigmoids = zip(*(fitted[place] for place in range(len(pairs))), strict=True)
    if calibration_seed is None:
        return list(machines), None
    slopes, offsets = np.array([presumed(place) or own for place, own in enumerate(sigmoids)]).T
    return list(machines), Calibration(slopes, offsets, len(classes))


def _members(codes: Indices, weights: Floats, n_classes: int) -> list[Indices]:
    """The rows with weight in each class, and last those of all classes."""
    kept = np.flatnonzero(weights != 0)
    kept_codes = codes if len(kept) == len(codes) else codes[kept]
    return [*(kept.compress(kept_codes == code) for code in range(n_classes)), kept]
