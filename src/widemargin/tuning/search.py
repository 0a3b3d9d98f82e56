"""Which settings to try, on how many rows.

A grid that the user gives is searched whole. An axis left open is a ladder whose middle comes from
the data, and which grows while the best setting is at its end. On large data the whole ladder is
climbed only on a sample, and each larger sample keeps the best few settings of the last.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.moments import column_moments
from widemargin.runtime.arrays import Indices
from widemargin.runtime.deadline import OutOfTime
from widemargin.solvers.settings import Settings
from widemargin.training.scheduling import fit_in_time
from widemargin.training.validation import Fold, sample_turns, with_scales
from widemargin.tuning.result import CVResult, Search
from widemargin.tuning.scales import Learned
from widemargin.tuning.trials import Study, Trial, run_trials

RATIO = 4.0  # between neighbours on a ladder
C_STEPS, LINEAR_C_STEPS, GAMMA_STEPS = range(-1, 4), range(-2, 5), range(-2, 3)
# With the Laplace kernel, only C × gamma matters once gamma is small, and small does best.
LAPLACE_C_STEPS, LAPLACE_GAMMA_STEP = range(4), -1
LAPLACE_ROWS = 6000  # with learned scales; more rows hardly move the best C
FURTHEST_STEP = 8
WORTH_WIDENING = 0.1  # the edge's lead over the next step in, in standard errors
FIRST_ROWS, LINEAR_FIRST_ROWS = 2000, 30_000  # in the first sample, at least
TIME_SHARE, HURRIED_ROWS = 0.6, 250  # under a time limit: the rest is for the fit; the first sample
MAX_FOLDS = 20  # folds that a sample tells apart
LEAST_EACH = 25  # rows of a class in any sample, if it has them
LOCAL_FIRST_CELLS, LOCAL_LAST_CELLS = 2, 20  # full ones, that a local model's samples amount to
LARGEST_CELL = 16_000  # with larger ones, an exact model of one cell's size is tuned instead
LEAST_SCORED = 500  # rows in a fold
GROWTH = 3  # of the rows from one sample to the next
RISING = 3  # the gain from one sample to the next that is much, in the folds' standard deviations
FINALISTS = 2  # settings that reach all the rows; each earlier sample has twice as many


class Setting(NamedTuple):
    C: float
    gamma: float | None


def search(
    study: Study,
    folds: Sequence[Fold],
    settings: Settings,
    Cs: Sequence[float] | None = None,
    gammas: Sequence[float] | None = None,
    learned: Learned | None = None,
) -> Search:
    """It takes a share of the time left. If that is too short, it searches a sample of the rows."""
    if (study.spec.cell_size or 0) > LARGEST_CELL:  # a search on several would take hours
        study = replace(
            study, spec=replace(study.spec, cell_size=None), most_rows=study.spec.cell_size
        )
    if study.spec.kernel == "laplace" and Cs is None and learned and not study.spec.cell_size:
        study = replace(study, most_rows=LAPLACE_ROWS)
    if learned:
        study, folds = _with_learned(study, learned)
    dataset, deadline = study.dataset, settings.deadline.share(TIME_SHARE)

    def attempt(sample: Indices | None, settings: Settings) -> Search:
        part, own = (study, folds) if sample is None else _sampled(study, folds, sample)
        limited = replace(settings, deadline=settings.deadline.cutoff(), is_rough=True)
        return _search(part, own, limited, _axes(part, Cs, gammas))

    try:
        limited = replace(settings, deadline=deadline)
        found, size = fit_in_time(attempt, _strata(dataset.codes, folds), limited, HURRIED_ROWS)
    except OutOfTime:
        C, gamma = (axis.values[len(axis.values) // 2] for axis in _axes(study, Cs, gammas))
        return Search([CVResult(C, gamma, np.full(len(folds), np.nan), 0, True)], [], 0)
    return replace(found, sample_size=size)


def _with_learned(study: Study, learned: Learned) -> tuple[Study, Sequence[Fold]]:
    """Cells need the same scales in every fold, so no row that those came from is scored."""
    folds = [Fold(train, np.setdiff1d(test, learned.rows)) for train, test, _ in learned.folds]
    if study.spec.cell_size and min(len(fold.test) for fold in folds) >= LEAST_SCORED:
        return replace(study, dataset=with_scales(study.dataset, learned.scales)), folds
    return study, learned.folds


def _strata(classes: Indices, folds: Sequence[Fold]) -> Indices:
    """Some scores need every class among each fold's held-out rows, in a sample too."""
    fold_ids = np.zeros(len(classes), np.intp)
    for place, fold in enumerate(folds):
        fold_ids[fold.test] = place % MAX_FOLDS
    return classes * MAX_FOLDS + fold_ids


def _sampled(study: Study, folds: Sequence[Fold], sample: Indices) -> tuple[Study, Sequence[Fold]]:
    places = np.full(len(study.dataset.targets), -1)
    places[sample] = np.arange(len(sample))
    sides = ([own[own >= 0] for own in map(places.take, fold[:2])] for fold in folds)
    cut = [Fold(train, test, fold.scales) for (train, test), fold in zip(sides, folds, strict=True)]
    usable = [fold for fold in cut if len(fold.train) and len(fold.test)]
    return (
        (replace(study, dataset=study.dataset.take(sample)), usable) if usable else (study, folds)
    )


def _search(
    study: Study, folds: Sequence[Fold], settings: Settings, axes: "Sequence[_Axis]"
) -> Search:
    count = min(len(study.dataset), study.most_rows or len(study.dataset))
    sizes = _sample_sizes(study, count) if any(axis.unit for axis in axes) else [count]
    thin, results = _thinning(study), dict[Setting, CVResult]()

    def attempt(wanted: Iterable[Setting], size: int) -> list[CVResult]:
        """Score those settings that are new at this size. Return all of that size, best first."""
        paths = defaultdict(list)
        for setting in sorted(set(wanted), key=lambda setting: setting.C):
            if setting not in results or results[setting].n_rows < size:
                paths[setting.gamma].append(setting.C)
        thinned = [thin(fold, size) for fold in folds]
        trials = [Trial(gamma, np.array(path), thinned) for gamma, path in paths.items()]
        settings.progress.begin(f"Tuning on {size:,} rows")
        for trial, found in zip(trials, run_trials(study, trials, settings), strict=True):
            for C, scores, is_optimal in zip(trial.Cs.tolist(), *found, strict=True):
                results[Setting(C, trial.gamma)] = CVResult(
                    C, trial.gamma, scores, size, bool(is_optimal.all())
                )
        level = [results[key] for key in sorted(results) if results[key].n_rows == size]
        return sorted(level, key=lambda tried: tried.merit, reverse=True)

    wanted = [Setting(C, gamma) for C in axes[0].values for gamma in axes[1].values]
    edges, before = list[str](), -np.inf
    for stage, size in enumerate(sizes):
        ranked = attempt(wanted, size)
        # More rows move the optimum, so the search goes on climbing. In the dearest stage it does
        # so only upwards, and only if more rows have just been worth much.
        is_last, is_rising = (
            0 < stage == len(sizes) - 1,
            ranked[0].mean - before > RISING * ranked[0].scores.std(),
        )
        before = ranked[0].mean
        while not is_last or is_rising:
            beyond, edges = _next_steps(axes, ranked, (1,) if is_last else (-1, 1))
            if not beyond:
                break
            ranked = attempt(beyond, size)
        keep = FINALISTS << max(0, len(sizes) - stage - 2)
        wanted = [Setting(tried.C, tried.gamma) for tried in ranked[:keep]]
    found = Search([results[key] for key in sorted(results)], [])
    tried = {name: [getattr(setting, name) for setting in results] for name in edges}
    ends = [
        n for n, values in tried.items() if getattr(found.best, n) in (min(values), max(values))
    ]
    return replace(found, edges=ends)


class _Axis(NamedTuple):
    values: list[Any]
    unit: float | None = None  # the middle of its ladder, if it may grow

    @classmethod
    def ladder(cls, unit: float, steps: range) -> "_Axis":
        return cls([unit * RATIO**step for step in steps], unit)

    def beside(self, value: float, direction: int) -> float | None:
        """The next value up or down, if there may be one."""
        if self.unit is None:
            place = self.values.index(value) + direction
            return self.values[place] if 0 <= place < len(self.values) else None
        step = round(np.log(value / self.unit) / np.log(RATIO)) + direction
        return self.unit * RATIO**step if abs(step) <= FURTHEST_STEP else None


def _axes(
    study: Study, Cs: Sequence[float] | None, gammas: Sequence[float] | None
) -> tuple[_Axis, _Axis]:
    dataset, kernel = study.dataset, study.spec.kernel
    parts = [*map(dataset.take, _some(study.cells[0]))] if study.spec.cell_size else [dataset]
    variances = [np.sum(column_moments(part.rows, part.weights)[1] ** 2) for part in parts]
    variance = float(np.median(variances)) or 1.0
    # Coefficients are of the size of the target, over the size of the kernel's values.
    unit = 1.0 if dataset.classes is not None else float(np.std(dataset.targets)) or 1.0
    if Cs is not None:
        C_axis = _Axis(sorted(set(map(float, Cs))))
    elif kernel == "linear":
        C_axis = _Axis.ladder(unit / variance, LINEAR_C_STEPS)
    else:
        C_axis = _Axis.ladder(unit, LAPLACE_C_STEPS if kernel == "laplace" else C_STEPS)
    if not (study.spec.function and "gamma" in study.spec.function.parameters):
        return C_axis, _Axis([None])
    if gammas is not None:
        return C_axis, _Axis(sorted(set(map(float, gammas))))
    gamma = study.spec.function.gamma_for(variance)
    if kernel == "laplace" and Cs is None:
        return C_axis, _Axis([gamma * RATIO**LAPLACE_GAMMA_STEP])
    return C_axis, _Axis.ladder(gamma, GAMMA_STEPS)


def _next_steps(
    axes: Sequence[_Axis], ranked: list[CVResult], directions: Sequence[int]
) -> tuple[list[Setting], list[str]]:
    """The best setting's untried neighbours where the score still rises, and any closed edges."""
    best, means = ranked[0], {Setting(tried.C, tried.gamma): tried.mean for tried in ranked}
    here, error = Setting(best.C, best.gamma), best.scores.std() / len(best.scores) ** 0.5
    beyond, edges = [], []
    for name, axis in zip(Setting._fields, axes, strict=True):
        for direction in directions if len(axis.values) > 2 else ():
            values: list[Any] = [
                axis.beside(getattr(here, name), way) for way in (direction, -direction)
            ]
            ahead, behind = (here._replace(**{name: value}) for value in values)
            if ahead in means or best.mean - means.get(behind, -np.inf) <= WORTH_WIDENING * error:
                continue
            if values[0] is None:
                edges.append(name)
            else:
                beyond.append(ahead)
    return beyond, edges


def _some(cells: list[Indices]) -> list[Indices]:
    return cells[:: 1 + len(cells) // LOCAL_LAST_CELLS]


def _sample_sizes(study: Study, count: int) -> list[int]:
    sizes, first_rows = (
        [count],
        LINEAR_FIRST_ROWS if study.spec.is_primal else FIRST_ROWS,
    )
    if cell_size := study.spec.cell_size:
        sizes, first_rows = (
            [min(sizes[0], LOCAL_LAST_CELLS * cell_size)],
            LOCAL_FIRST_CELLS * cell_size,
        )
    while sizes[0] >= 2 * first_rows:
        sizes.insert(0, max(first_rows, sizes[0] // GROWTH))
    return sizes


def _thinning(study: Study) -> Callable[[Fold, int], Fold]:
    """From a fold to its part in a sample of some size.

    A local model's sample is of whole cells, since the best setting depends on their density.
    """
    if not study.spec.cell_size:
        turns = sample_turns(study.dataset.codes, LEAST_EACH)
        return lambda fold, size: fold._replace(train=fold.train[turns[fold.train] < size])
    cells, homes = study.cells
    order, counts = (
        np.random.default_rng(0).permutation(len(cells)),
        np.bincount(homes, minlength=len(cells)),
    )
    turns = (counts[order].cumsum() - counts[order])[order.argsort()][homes]

    def thin(fold: Fold, size: int) -> Fold:
        own = turns[fold.test]  # a fold of whole groups may have no row in the first cells
        return fold._replace(test=fold.test[own < max(size, own.min() + 1)])

    return thin
