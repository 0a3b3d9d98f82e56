"""Many classes from machines for two: one against one, with the pairs shared among threads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.models.pairs import class_pairs
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import calibrate_pair, calibration_of
from widemargin.training.folds import FOLDS, count_apart, deal
from widemargin.training.machine import Guess, Machine, constant_machine
from widemargin.training.parallel import solve_each
from widemargin.training.small_pairs import Fitted, fit_small_pairs
from widemargin.training.soft_margin import CFitter, NuFitter, certify_sampled
from widemargin.training.space import Space
from widemargin.training.task import Fitter, Task
from widemargin.training.time_limit import fit_in_time

THREADED_FROM = 600  # rows in an average pair; smaller ones spend their time holding the GIL
CACHE_SHARES = 4  # with many pairs each has this fraction of the cache, whatever the threads


class Labelling(NamedTuple):
    classes: Array
    codes: Indices  # each row's place in `classes`
    weights: Floats  # with the class weights in them
    class_weights: Floats

    def only(self, index: Indices) -> "Labelling":
        weights = np.zeros(len(self.weights))
        weights[index] = self.weights[index]
        return self._replace(weights=weights)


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
    whole = _Pairs(space, labelling, guesses)
    if not isinstance(fitter, CFitter | NuFitter):  # a sample's hard margin is none of the whole
        return whole.fit(fitter, settings, progress, calibration_seed)

    def fit(sample: Indices | None, settings: Settings) -> tuple[list[Machine], Calibration | None]:
        pairs = whole if sample is None else _Pairs(space, labelling.only(whole.kept[sample]))
        return pairs.fit(fitter, settings, progress, calibration_seed)

    (machines, calibration), size = fit_in_time(fit, labelling.codes[whole.kept], settings)
    if size:
        tasks = (whole.task(place, settings) for place in range(len(machines)))
        machines = certify_sampled(machines, tasks, fitter, size)
    return machines, calibration


class _Pairs:
    """The pairs of classes, on the rows that have weight."""

    def __init__(
        self, space: Space, labelling: Labelling, guesses: Sequence[Guess | None] = ()
    ) -> None:
        self.space, self.labelling, self.guesses = space, labelling, guesses
        self.pairs, self.labels = class_pairs(len(labelling.classes)), labelling.classes.tolist()
        self.kept = np.flatnonzero(labelling.weights != 0)
        codes = labelling.codes[self.kept]
        self.members = [self.kept.compress(codes == code) for code in range(len(self.labels))]
        # Asking also builds the kernel, before the threads share it.
        self.needs_cache = len(self.pairs) > 1 and not (space.is_linear or space.gram.is_cheap)

    def task(self, place: int, settings: Settings) -> Task:
        (positive, negative), index = self.pairs[place], self.kept
        if len(self.pairs) > 1:
            index = np.sort(np.concatenate([self.members[positive], self.members[negative]]))
        return Task(
            self.space,
            index,
            targets=(self.labelling.codes[index] == positive) * 2.0 - 1,
            weights=self.labelling.weights[index],
            settings=settings,
            guess=self.guesses[place] if len(self.guesses) == len(self.pairs) else None,
            labels=(self.labels[min(positive, negative)], self.labels[max(positive, negative)]),
        )

    def fit(
        self, fitter: Fitter, settings: Settings, progress: Progress, seed: int | None
    ) -> tuple[list[Machine], Calibration | None]:
        pairs, members, weights = self.pairs, self.members, self.labelling.weights
        hands, counts = self._folds(seed)
        sizes = [len(members[one]) + len(members[other]) for one, other in pairs]
        at_once = len(members) if sum(sizes) > THREADED_FROM * len(pairs) else 1
        at_once = min(at_once, CACHE_SHARES) if self.needs_cache else at_once
        if len(pairs) > 1:
            settings = replace(settings, cache_bytes=settings.cache_bytes // CACHE_SHARES)

        def fit(place: int, settings: Settings) -> Fitted:
            positive, negative = (len(members[code]) for code in pairs[place])
            if not (positive and negative):  # a class with no weight loses
                certificate = Certificate(Status.OPTIMAL, 0.0, 0.0, 0.0)
                return constant_machine(positive - negative, certificate), (0.0, 0.0)
            machine = fitter(task := self.task(place, settings))
            if hands is None or counts[list(pairs[place])].min() < FOLDS:
                return machine, (0.0, 0.0)
            return machine, calibrate_pair(task, fitter, machine, hands[task.index])

        small = {}
        may_batch = not self.guesses and settings.max_iterations < 0
        if may_batch and isinstance(fitter, CFitter | NuFitter):
            small = fit_small_pairs(self.space, members, weights, fitter, settings, hands)
        fitted = {place: small[pair] for place, pair in enumerate(pairs) if pair in small}
        rest = [place for place in range(len(pairs)) if place not in fitted]
        sizes = [sizes[place] for place in rest]
        found = solve_each(
            lambda k, settings: fit(rest[k], settings), sizes, settings, progress, at_once
        )
        fitted |= zip(rest, found, strict=True)
        machines, sigmoids = zip(*(fitted[place] for place in range(len(pairs))), strict=True)
        if hands is None:
            return list(machines), None
        class_weights = self.labelling.class_weights * [len(rows) > 0 for rows in members]
        return list(machines), calibration_of(sigmoids.__getitem__, counts, class_weights)

    def _folds(self, seed: int | None) -> tuple[Indices | None, Indices]:
        """Each row's fold for calibration, and how many rows each class can hold out."""
        if seed is None:
            return None, self.kept[:0]
        codes, groups = self.labelling.codes[self.kept], self.space.groups[self.kept]
        hands = np.zeros(len(self.labelling.codes), np.intp)
        hands[self.kept] = deal(codes, groups, FOLDS, seed)
        return hands, count_apart(codes, groups, len(self.members))
