"""Cross-validating gammas at a rising sequence of C, on threads or on an open Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.tree import sample_of
from widemargin.distributed.chunks import open_client
from widemargin.kernels.matrix import choose_precision
from widemargin.models.one_vs_one import Coefficients, PairwiseSupport, class_scores, decisions_from
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property
from widemargin.solvers.dual.problem import coefficients_of
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings
from widemargin.training.family import Family, SolvedBatch
from widemargin.training.fit import fit
from widemargin.training.kernel_data import KernelData
from widemargin.training.local import cells_of, with_fixed_class_weights
from widemargin.training.method import can_store
from widemargin.training.one_vs_one import ClassPairs
from widemargin.training.scheduling import solve_each
from widemargin.training.spec import ModelSpec
from widemargin.training.tasks import run_tasks
from widemargin.training.validation import Fold, accuracy, r_squared, with_scales
from widemargin.tuning.metrics import Answers, Scoring

SCORES_AT_ONCE = 1 << 21


class Trial(NamedTuple):
    gamma: float | None  # None for a kernel that has none
    Cs: Floats
    folds: Sequence[Fold]


class Outcome(NamedTuple):
    """What one setting makes of one fold's held-out rows."""

    dataset: Dataset
    spec: ModelSpec
    fold: Fold
    predictions: Array  # class codes, or values
    decisions: Floats  # a column for each class, or just one score


class FoldScores(NamedTuple):
    """Each has a row for each C and a column for each fold."""

    scores: Floats
    is_optimal: Array


def plain_scorer(outcome: Outcome) -> float:
    """R² or accuracy, by the rows' weights."""
    dataset, test = outcome.dataset, outcome.fold.test
    weights, measure = dataset.weights[test], r_squared if dataset.classes is None else accuracy
    return measure(dataset.targets[test], outcome.predictions, weights if weights.any() else None)


def metric_scorer(scoring: Scoring, outcome: Outcome) -> float:
    truths = outcome.dataset.targets[outcome.fold.test]
    return scoring.merit(Answers(truths, outcome.predictions, outcome.decisions))


def score_on(dataset: Dataset, predictor: Predictor, scoring: Scoring, threads: int) -> float:
    """A model's merit on all these rows."""
    reads_scores = scoring.tunes_threshold or scoring.metric.reads != "predictions"
    scores = predictor.decisions(dataset.rows, threads) if reads_scores else None
    return scoring.merit(Answers(dataset.targets, predictor.predict(dataset.rows, threads), scores))


@dataclass(frozen=True, eq=False)
class Study:
    dataset: Dataset
    spec: ModelSpec
    scorer: Callable[[Outcome], float]  # higher is better
    most_rows: int | None = None  # that a search fits, if not all

    def run(self, trial: Trial, settings: Settings) -> FoldScores:
        if trial.folds[0].scales:
            ((train, test, scales),), index = trial.folds, np.union1d(*trial.folds[0][:2])
            study = replace(self, dataset=with_scales(self.dataset.take(index), scales))
            fold = Fold(index.searchsorted(train), index.searchsorted(test))
            return study.run(trial._replace(folds=[fold]), settings)
        shape = len(trial.Cs), len(trial.folds)
        found = FoldScores(np.empty(shape), np.empty(shape, bool))
        specs = [self.spec.at(C, trial.gamma) for C in trial.Cs.tolist()]
        solve = self._primal_folds if self.spec.is_primal else self._dual_folds
        solve = self._local_folds if self.spec.cell_size else solve
        for place, results in enumerate(solve(trial, settings)):
            for step, (*answers, found.is_optimal[step, place]) in enumerate(results):
                settings.deadline.raise_if_abandoned()
                outcome = Outcome(self.dataset, specs[step], trial.folds[place], *answers)
                found.scores[step, place] = self.scorer(outcome)
        return found

    @cached_property
    def cells(self) -> tuple[list[Indices], Indices]:
        """Of a local model, each cell's rows and the cell that answers for each row.

        The tree knows no targets, so one serves all the folds.
        """
        tree, cells = cells_of(self.dataset, self.spec)
        return cells, tree.locate(self.dataset.rows)

    def _local_folds(self, trial: Trial, settings: Settings) -> Iterator["_Results"]:
        """Only the cells that answer for some held-out row are fitted."""
        (cells, homes), dataset = self.cells, self.dataset
        spec = replace(with_fixed_class_weights(self.spec, dataset), cell_size=None)
        uses = [np.bincount(fold.train, minlength=len(dataset)) for fold in trial.folds]
        costs = dataset.costs(spec.class_weight)
        parts: list[list[Any]] = [[] for _ in trial.folds]
        for cell in np.unique(homes[np.concatenate([fold.test for fold in trial.folds])]).tolist():
            trains, tests, wanted = [], [], []
            for fold, counts, found in zip(trial.folds, uses, parts, strict=True):
                if len(places := np.flatnonzero(homes[fold.test] == cell)):
                    train = cells[cell].repeat(counts[cells[cell]])
                    if not costs[train].any():  # the fold holds out the whole cell
                        train = sample_of(fold.train[costs[fold.train] > 0])
                    trains.append(train)
                    tests.append(fold.test[places])
                    wanted.append((found, places))
            index = np.unique(np.concatenate([*trains, *tests]))
            folds = [
                Fold(index.searchsorted(train), index.searchsorted(test))
                for train, test in zip(trains, tests, strict=True)
            ]
            study = Study(dataset.take(index), spec, self.scorer)
            results = study._dual_folds(trial._replace(folds=folds), settings)
            for (found, places), result in zip(wanted, results, strict=True):
                found.append((places, result))
        for found in parts:
            order = np.concatenate([places for places, _ in found]).argsort()
            steps = (zip(*step, strict=True) for step in zip(*(r for _, r in found), strict=True))
            yield [
                (np.concatenate(a)[order], np.concatenate(b)[order], all(c)) for a, b, c in steps
            ]

    def _primal_folds(self, trial: Trial, settings: Settings) -> Iterator["_Results"]:
        for train, test, _ in trial.folds:
            dataset, held_out = self.dataset.take(train), self.dataset.rows.take(test)
            found, results = None, []
            for C in trial.Cs.tolist():
                found = fit(
                    dataset, replace(self.spec, C=C, calibration_seed=None), settings, found
                )
                model, is_optimal = found.predictor, found.certificate.status == Status.OPTIMAL
                results.append((model.predict(held_out), model.decisions(held_out), is_optimal))
            yield results

    def _dual_folds(self, trial: Trial, settings: Settings) -> Iterator["_Results"]:
        dataset, spec = self.dataset, self.spec.at(1.0, trial.gamma)
        costs = np.array(
            [dataset.only(train).costs(spec.class_weight) for train, *_ in trial.folds]
        )
        data = KernelData(dataset, spec, replace(settings, warns=False))
        pairs = ClassPairs(dataset, costs.sum(axis=0) > 0)
        family = Family(data, pairs, costs, settings, np.ones(len(pairs), bool), Cs=trial.Cs)
        batches = solve_each(partial(family.solve, _paths), *family.schedule())
        for place, fold in enumerate(trial.folds):
            yield _held_out(family, len(trial.Cs), [paths[place] for paths in batches], fold.test)


_Results = list[tuple[Array, Floats, bool]]  # for each C: predictions, decisions, and if optimal


class _Path(NamedTuple):
    """Some pairs' fits to one fold, with a leading axis over the values of C."""

    places: Indices
    coefficients: Coefficients
    intercepts: Floats
    is_optimal: Array


def _paths(solved: SolvedBatch) -> list[_Path]:
    places, parts, solutions, _ = solved
    n_folds = len(solutions.n_solved) // len(places)
    count, n_rows, paths = len(places), len(parts.rows) // n_folds, []
    values = coefficients_of(solutions.beta, len(parts.rows))
    owners = parts.per_row(np.tile(places, n_folds))
    intercepts = -np.nan_to_num(solutions.rho[..., 0], posinf=0, neginf=0)
    for fold, start in enumerate(range(0, len(parts.rows), n_rows)):
        support = start + np.flatnonzero(values[:, start : start + n_rows].any(axis=0))
        found = Coefficients(owners[support], parts.rows[support], values[:, support])
        own = slice(fold * count, (fold + 1) * count)
        paths.append(
            _Path(places, found, intercepts[:, own], solutions.statuses[:, own].sum(axis=1) == 0)
        )
    return paths


def _held_out(family: Family, n_steps: int, paths: Sequence[_Path], test: Indices) -> _Results:
    """A kernel value between a support vector and a held-out row serves every pair and C."""
    matrix, pairs, n_classes = family.data.matrix, family.pairs, family.data.dataset.n_classes
    intercepts, is_optimal = np.tile(pairs.default_intercepts, (n_steps, 1)), np.ones(n_steps, bool)
    for path in paths:
        intercepts[:, path.places], is_optimal = path.intercepts, is_optimal & path.is_optimal
    nothing = Coefficients(test[:0], test[:0], np.empty((n_steps, 0)))
    found = Coefficients.joined([nothing, *(path.coefficients for path in paths)])
    support = PairwiseSupport.gather(pairs.codes, n_classes, found)
    allowed = family.allowed_error(np.abs(found.values).max(initial=0))
    involved, n_values = np.append(support.rows, test), len(support.rows) * len(test)
    precision = choose_precision(matrix, involved, n_values, allowed)
    vectors, predictions, decisions = matrix.row_block(support.rows, precision), [], []
    for block in np.array_split(test, 1 + len(test) * intercepts.size // SCORES_AT_ONCE):
        scores = support.scores(
            vectors, matrix.row_block(block, precision), family.settings.workers
        )
        scores += intercepts[:, None]
        decisions.append([decisions_from(own, n_classes) for own in scores])
        votes = (class_scores(own, n_classes, break_ties=False).argmax(axis=1) for own in scores)
        predictions.append(list(votes) if n_classes > 1 else decisions[-1])
    tables = (np.concatenate(blocks, axis=1) for blocks in (predictions, decisions))
    return list(zip(*tables, is_optimal.tolist(), strict=True))


def run_trials(study: Study, trials: Sequence[Trial], settings: Settings) -> list[FoldScores]:
    """Folds stay together where they can share a kernel matrix, unless a cluster awaits them."""
    client, count = open_client(), max(len(fold.train) for t in trials for fold in t.folds)
    may_share = can_store(min(count, 2 * count / study.dataset.n_classes), settings)
    is_alike = not (study.spec.is_primal or trials[0].folds[0].scales)
    if client is None and (may_share or study.spec.cell_size) and is_alike:
        return _on_threads(study, trials, settings)
    parts = [trial._replace(folds=[fold]) for trial in trials for fold in trial.folds]
    if client is None:
        found = iter(_on_threads(study, parts, settings))
    else:
        rough = replace(settings, is_rough=True)
        found = iter(run_tasks(study.run, parts, len(parts), rough, len(parts)))
    groups = ([next(found) for _ in trial.folds] for trial in trials)
    return [FoldScores(*map(np.hstack, zip(*group, strict=True))) for group in groups]


def _on_threads(study: Study, trials: Sequence[Trial], settings: Settings) -> list[FoldScores]:
    def run(place: int, settings: Settings) -> FoldScores:
        return study.run(trials[place], settings)

    # A larger gamma makes more support vectors, and so takes longer.
    return solve_each(run, [t.gamma or 0.0 for t in trials], settings, len(trials))
