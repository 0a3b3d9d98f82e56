"""Cross-validating one gamma at a rising sequence of C."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.models.linear_model import highest
from widemargin.models.pairs import PairwiseSupport, class_pairs, class_scores, combine
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers
from widemargin.solvers.dual import problem as duals
from widemargin.solvers.dual.path import Path, path_precision, solve_paths
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings
from widemargin.training.examples import Examples
from widemargin.training.folds import Fold
from widemargin.training.recipe import Recipe, fit_primal
from widemargin.training.space import Space

SCORES_AT_ONCE = 1 << 21


class Trial(NamedTuple):
    gamma: float | None  # None for a kernel that has none
    Cs: Floats
    folds: Sequence[Fold]


class Outcome(NamedTuple):
    """What one setting makes of one fold's held-out rows."""

    examples: Examples
    C: float
    gamma: float | None
    fold: Fold
    predictions: Array  # class codes, or values
    decisions: Floats  # a column for each class, or just one


class Marks(NamedTuple):
    """Each has a row for each C and a column for each fold."""

    scores: Floats
    is_optimal: Array


@dataclass(frozen=True, eq=False)
class Study:
    examples: Examples
    recipe: Recipe
    scorer: Callable[[Outcome], float]  # higher is better

    def run(self, trial: Trial, settings: Settings) -> Marks:
        marks = Marks(
            *(np.empty((len(trial.Cs), len(trial.folds)), kind) for kind in (float, bool))
        )
        solve = _primal_folds if self.recipe.is_primal else _dual_folds
        for place, results in enumerate(solve(self, trial, settings)):
            for step, (predictions, decisions, is_optimal) in enumerate(results):
                C, fold = float(trial.Cs[step]), trial.folds[place]
                settings.deadline.raise_if_abandoned()
                outcome = Outcome(self.examples, C, trial.gamma, fold, predictions, decisions)
                score = self.scorer(outcome)
                marks.scores[step, place], marks.is_optimal[step, place] = score, is_optimal
        return marks


_Results = list[tuple[Array, Floats, bool]]  # for each C: predictions, decisions, and if optimal


def _primal_folds(study: Study, trial: Trial, settings: Settings) -> Iterator[_Results]:
    for fold in trial.folds:
        examples, held_out = study.examples.take(fold.train), study.examples.rows.take(fold.test)
        fit, results = None, []
        for C in trial.Cs:
            fit = fit_primal(examples, study.recipe.at(C, None), settings, Progress(), fit)
            values = fit.model.values(held_out)
            predictions = values[:, 0] if examples.classes is None else highest(values)
            results.append((predictions, values, fit.certificate.status == Status.OPTIMAL))
        yield results


def _dual_folds(study: Study, trial: Trial, settings: Settings) -> Iterator[_Results]:
    examples, choice = study.examples, study.recipe.at(1.0, trial.gamma).kernel
    gram = Space(examples.rows, choice, examples.weights, settings.cache_bytes, warns=False).gram
    costs = np.array([examples.costs(examples.weights_in(fold.train)) for fold in trial.folds])
    used, targets = np.flatnonzero(costs.any(axis=0)), examples.targets

    def solve(pair: tuple[int, int] | None, settings: Settings) -> list[tuple[Indices, Path]]:
        """Each fold's path, cut down to the rows that support some part of it."""
        if pair is None:
            index, epsilon = used, study.recipe.epsilon
            problems = [
                duals.epsilon_regression(index, targets[index], cost, epsilon)
                for cost in costs[:, index]
            ]
        else:
            index = used[(targets[used] == pair[0]) | (targets[used] == pair[1])]
            index = index if len(index) else used[:1]  # neither class has weight: nothing can move
            signs = (targets[index] == pair[0]) * 2.0 - 1
            problems = [duals.c_classification(index, signs, cost) for cost in costs[:, index]]
        return [_trimmed(index, path) for path in solve_paths(problems, gram, trial.Cs, settings)]

    if examples.classes is None or len(examples.classes) == 2:
        paths = [solve(None if examples.classes is None else (1, 0), settings)]
    else:
        alone = replace(settings, workers=Workers())
        pairs = class_pairs(len(examples.classes))
        paths = settings.workers.map(lambda pair: solve(pair, alone), pairs)
    for fold, pair_paths in zip(trial.folds, zip(*paths, strict=True), strict=True):
        yield _held_out(examples, gram, pair_paths, fold.test, settings.workers)


def _trimmed(index: Indices, path: Path) -> tuple[Indices, Path]:
    support = np.flatnonzero(path.coefficients.any(axis=0))
    return index[support], path._replace(coefficients=path.coefficients[:, support])


def _held_out(
    examples: Examples,
    gram: Gram,
    paths: Sequence[tuple[Indices, Path]],
    test: Indices,
    workers: Workers,
) -> _Results:
    """Each kernel value between a support row and a held-out row serves every pair and every C."""
    pairs = [(rows, path.coefficients) for rows, path in paths]
    n_classes = 0 if examples.classes is None else len(examples.classes)
    if n_classes > 2:
        support = PairwiseSupport.gather(examples.targets, n_classes, pairs)
    else:
        support = PairwiseSupport.single(*pairs[0])
    intercepts = np.array([path.intercepts for _, path in paths]).T
    is_optimal = np.all([path.is_optimal for _, path in paths], axis=0)
    involved, largest = np.append(support.rows, test), np.abs(support.coefficients).max(initial=0)
    is_plain = gram.suits_single_precision(involved)
    tolerance = paths[0][1].tolerance
    precision = path_precision(gram, involved, largest, tolerance) if is_plain else np.float64
    sources = [
        (gram.panel(support.rows[part], precision), support.coefficients[..., part])
        for part in support.groups
    ]
    blocks = []
    for block in np.array_split(test, 1 + len(test) * intercepts.size // SCORES_AT_ONCE):
        panel = gram.panel(block, precision)
        sums = [
            source.product(np.concatenate(factors), panel, workers).reshape(*factors.shape[:2], -1)
            for source, factors in sources
        ]
        scores = (combine([part[step] for part in sums]) + b for step, b in enumerate(intercepts))
        blocks.append([_decided(pair_scores, n_classes) for pair_scores in scores])
    return [
        (np.concatenate([p for p, _ in parts]), np.concatenate([d for _, d in parts]), bool(done))
        for parts, done in zip(zip(*blocks, strict=True), is_optimal, strict=True)
    ]


def _decided(scores: Floats, n_classes: int) -> tuple[Array, Floats]:
    if not n_classes:
        return scores[:, 0], scores
    winners = class_scores(scores, n_classes, break_ties=False).argmax(axis=1)
    return winners, scores if n_classes == 2 else class_scores(scores, n_classes, break_ties=True)
