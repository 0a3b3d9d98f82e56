"""One estimator, fitted again and again to parts of one data set.

Fits that differ in their folds, labels or columns are solved together on stored data. Any that the
compiled solvers do not take, or do not finish, is made alone by a clone of the estimator.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing, get_tags, indexable

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.distributed.collections import collected
from widemargin.estimators.kernel import SVC, SVR, NuSVC, NuSVR
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.scoring import HeldOut, StandIn, quick_scores
from widemargin.estimators.validation import check_dataset
from widemargin.models.one_vs_one import class_scores, decisions_from
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.errors import listed, warn
from widemargin.runtime.progress import Progress
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Method, Settings, solving
from widemargin.training.kernel_data import count_samples
from widemargin.training.method import choose_stored_methods
from widemargin.training.stored_data import (
    MOST_NODES,
    FoldColumns,
    Scaler,
    StoredData,
    depends_on_fold,
)
from widemargin.training.stored_family import StoredFamily
from widemargin.training.tasks import run_tasks

TASK_ROWS = 1 << 17  # in all the binary problems of a task's folds
TASK_SUBSETS, TASK_SCORES = 64, 1 << 21  # that share the cost of stating those; and their scores
SMALL_ENTRIES = 1 << 18  # a fit made alone on more has work for all the threads

Result = TypeVar("Result")
Split = tuple[Indices, Indices]  # the rows to train on, and those to hold out


class Task(NamedTuple):
    """Each of some subsets of the columns, with each of some folds."""

    case: int  # the number of its permutation, or of its first subset
    order: Indices | None  # of the labels, if they are permuted
    folds: list[Split]
    subsets: Sequence[Indices | None]


class Scored(NamedTuple):
    """Both tables have a row for each subset and a column for each fold."""

    case: int
    scores: Floats
    is_short: Array  # whether the fit stopped short


def svm_of(estimator: Any) -> Any:
    """Our classifier or regressor, if it is alone or after a `StandardScaler`. Otherwise None."""
    *before, last = dict(estimator.steps).values() if type(estimator) is Pipeline else [estimator]
    is_ours = type(last).__module__.startswith("widemargin.estimators.")
    if not is_ours or list(map(type, before)) not in ([], [StandardScaler]):
        return None
    is_routed = get_config()["enable_metadata_routing"]
    return last if (is_classifier(last) or is_regressor(last)) and not is_routed else None


def stopped_short(model: Any) -> bool:
    table = getattr(svm := svm_of(model), "model_", None)
    certificate = table.predictor.certificate if table else svm.certificate_
    return certificate is not None and certificate.status != Status.OPTIMAL


class Refitter:
    """For an estimator that `svm_of` knows. `dataset` is None if every fit must be made alone."""

    def __init__(self, estimator: Any, X: Any, y: Any, scoring: Any = None) -> None:
        self.estimator, self.svm, self.scoring = estimator, svm_of(estimator), scoring
        self.X, self._given_y = indexable(*collected(X, y)[:2])
        self.y = np.asarray(self._given_y)
        self.scorer, self.scaler = check_scoring(estimator, scoring), None
        if estimator is not self.svm and len(estimator) > 1:
            self.scaler = Scaler(bool(estimator[0].with_mean), bool(estimator[0].with_std))
        self.dataset = self._shared_dataset()
        self._last: tuple[bytes, StoredData] | None = None  # with all the columns, for these folds

    @contextmanager
    def running(self, title: str, n_jobs: int | None, verbose: int) -> Iterator[Settings]:
        """Fits that stop short are counted, and not warned of one by one: see `report`."""
        progress = Progress(title if verbose or getattr(self.svm, "verbose", False) else None)
        limits = {} if self.dataset is None else self.svm._limits()
        with (
            solving(progress, n_jobs or self.svm.n_jobs, None, **limits) as settings,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", ConvergenceWarning)
            yield settings

    def methods(
        self, settings: Settings, n_columns: int | None, n_folds: int, n_permutations: int = 1
    ) -> tuple[Method, ...]:
        if (dataset := self.dataset) is None:
            return ()
        n_matrices = min(n_folds, MOST_NODES) if depends_on_fold(self.spec, None) else 1
        fits_each = n_folds * n_permutations / (n_folds if self.scaler else n_matrices)
        n_columns = n_columns or dataset.rows.n_columns
        return choose_stored_methods(dataset, self.spec, settings, n_columns, fits_each)

    def run(
        self,
        job: Callable[[Task, Settings], Result],
        splits: Callable[[Any], Iterable[Split]],
        n_folds: int,
        settings: Settings,
        orders: Iterable[Indices | None] = (None,),
        n_orders: int = 1,
        subsets: Sequence[Indices | None] = (None,),
    ) -> list[Result]:
        """Do `job` for each order of the labels, its `splits` and the subsets, in tasks."""
        self._n_fits, count = (n_folds, n_orders), count_samples(self.X)
        widest = max(1 if own is None else len(own) for own in subsets)
        shape = (
            getattr(self.X, "shape", (1,))
            if self.dataset is None
            else self.dataset.rows.matrix.shape
        )
        width = shape[-1] if subsets[0] is None else widest
        n_together = n_subsets = 1
        if is_shared := bool(methods := self.methods(settings, width, *self._n_fits)):
            assert self.dataset is not None
            n_classes = self.dataset.n_classes
            n_together = TASK_ROWS // (count * n_classes)
            if self.scaler:  # each fold has its own data
                size = count * (count if Method.STORED_SMO in methods else min(count, width))
                n_together = min(n_together, settings.cache_bytes // (16 * size + 16 * width))
            n_together = -(-n_folds // -(-n_folds // max(1, n_together)))
            n_subsets = min(TASK_SUBSETS, 1 + TASK_SCORES // (count * n_classes**2))
            n_subsets = min(n_subsets, 1 + len(subsets) // (8 * settings.workers.count))

        def tasks() -> Iterator[Task]:
            for case, order in enumerate(orders):
                waiting = iter(splits(self.labels(order)))
                while chosen := list(itertools.islice(waiting, n_together)):
                    every = np.arange(count)  # a split may also be a mask, or count from the end
                    folds = [(every[train], every[test]) for train, test in chosen]
                    for first in range(0, len(subsets), n_subsets):
                        yield Task(case + first, order, folds, subsets[first : first + n_subsets])

        n_tasks = n_orders * -(-n_folds // n_together) * -(-len(subsets) // n_subsets)
        at_once = n_tasks if is_shared or count * (width + count // 16) <= SMALL_ENTRIES else 1
        return run_tasks(job, tasks(), n_tasks, settings, at_once)

    def score(self, task: Task, settings: Settings) -> Scored:
        found, is_solved = self.held_out(task, settings)
        return self.scored(task, found, is_solved, settings)

    def scored(
        self, task: Task, found: HeldOut | None, is_solved: Array, settings: Settings
    ) -> Scored:
        """From the answers of the fits that were solved together. The others are made here."""
        scores, is_short = np.full(is_solved.shape, np.nan), np.zeros(is_solved.shape, bool)
        if found is not None:
            quick = quick_scores(self.scoring, found, has_classes=is_classifier(self.svm))
            scores[is_solved], edges = quick[is_solved], np.append(0, found.sizes.cumsum())
        for subset, fold in np.argwhere(np.isnan(scores)).tolist():
            settings.deadline.raise_if_abandoned()
            (train, test), columns = task.folds[fold], task.subsets[subset]
            labels, X = self.labels(task.order), self.part(test, train, columns)
            fit = partial(self.fit_alone, labels, train, columns, settings)
            if found is not None and is_solved[subset, fold]:
                own = subset, slice(*edges[fold : fold + 2])
                answers = self.named(found.predictions[own]), found.decisions[own]
                model = StandIn(self.estimator, fit, self.classes, X, *answers)
            else:
                is_short[subset, fold] = stopped_short(model := fit())
            truths = _safe_indexing(self._given_y, test if task.order is None else task.order[test])
            scores[subset, fold] = self.scorer(model, X, truths)
        return Scored(task.case, scores, is_short)

    def held_out(self, task: Task, settings: Settings) -> tuple[HeldOut | None, Array]:
        """What the compiled solvers make of a task, and which of its fits they have solved."""
        is_solved = np.zeros((len(task.subsets), len(task.folds)), bool)
        if (dataset := self.dataset) is None:
            return None, is_solved
        if task.order is not None:
            dataset = replace(dataset, targets=dataset.targets[task.order])
        counts, is_usable = self.counts(dataset, task.folds)
        sizes = np.array([len(test) for _, test in task.folds])
        widths = [None if columns is None else len(columns) for columns in task.subsets]
        methods = {width: self.methods(settings, width, *self._n_fits) for width in set(widths)}
        if not (is_usable.any() and any(methods.values()) and sizes.all()):
            return None, is_solved
        family, tests = StoredFamily(dataset, self.spec, counts), [test for _, test in task.folds]
        rows, places = np.concatenate(tests), (is_usable.cumsum() - 1).clip(0).repeat(sizes)
        scores = np.zeros((len(task.subsets), len(rows), family.period))
        stored = self._stored(task.subsets, counts, [methods[width] for width in widths], settings)
        for subset, data in enumerate(stored):
            if data:
                solved = family.solve(data, settings)
                scores[subset] = family.scores(solved, rows, places)
                is_solved[subset, is_usable] = solved.is_optimal
        return self.answers(dataset.targets[rows], sizes, scores), is_solved

    def counts(self, dataset: Dataset, folds: list[Split]) -> tuple[Floats, Array]:
        """How often each fold that has every class trains on each row; and which those are."""
        counts = np.array([np.bincount(train, minlength=len(dataset)) for train, _ in folds], float)
        members = dataset.codes[:, None] == np.arange(dataset.n_classes)
        is_usable = (counts @ members).all(axis=1)
        return counts[is_usable], is_usable

    def answers(self, truths: Array, sizes: Indices, scores: Floats) -> HeldOut:
        """From each model's score for each row and each pair or plane."""
        shape, n_classes = scores.shape[:2], 1 if self.classes is None else len(self.classes)
        table = scores.reshape(-1, scores.shape[2])
        predictions: Array = scores[..., 0]
        decisions = scores if n_classes > 2 else predictions
        if n_classes > 1 and self.spec.is_primal:
            predictions = scores.argmax(axis=2) if n_classes > 2 else (predictions > 0) * 1
        elif n_classes > 1:
            votes = class_scores(table, n_classes, break_ties=self.svm.break_ties)
            predictions = votes.argmax(axis=1).reshape(shape)
            if n_classes > 2 and self.svm.decision_function_shape == "ovr":
                decisions = decisions_from(table, n_classes).reshape(*shape, n_classes)
        return HeldOut(truths, sizes, predictions, decisions)

    @property
    def classes(self) -> Array | None:
        return None if self.dataset is None else self.dataset.classes

    def named(self, predictions: Array) -> Array:
        return predictions if self.classes is None else self.classes[predictions]

    def labels(self, order: Indices | None) -> Any:
        return self.y if order is None else self.y[order]

    def part(self, rows: Indices, train: Indices, columns: Indices | None) -> Any:
        """These rows of X, as the model of those training rows and columns takes them."""
        columns = train if get_tags(self.estimator).input_tags.pairwise else columns
        if columns is None:
            return _safe_indexing(self.X, rows)
        X = np.asarray(self.X) if isinstance(self.X, list) else self.X
        return _safe_indexing(_safe_indexing(X, columns, axis=1), rows)

    def fit_alone(self, y: Any, train: Indices, columns: Indices | None, settings: Settings) -> Any:
        with quiet_clone(self.estimator, settings) as model:
            return model.fit(self.part(train, train, columns), y[train])

    def _shared_dataset(self) -> Dataset | None:
        svm, scaler = self.svm, self.scaler
        if type(svm) not in (SVC, NuSVC, SVR, NuSVR, LinearSVC, LinearSVR):
            return None
        self.spec = spec = svm._spec()
        is_refused = bool(vars(svm).get("break_ties")) and svm.decision_function_shape == "ovo"
        if scaler:
            is_refused |= spec.kernel == "precomputed" or (
                scaler.centres and sparse.issparse(self.X)
            )
        # A scorer that scikit-learn did not make may do anything, so it gets real estimators.
        maker = type(self.scoring).__module__
        is_custom = callable(self.scoring) and not maker.startswith("sklearn.")
        if is_refused or is_custom or callable(spec.kernel):
            return None
        dataset = check_dataset(clone(svm), spec, self.X, self.y, None)
        dataset.rows.require_finite()
        return dataset if dataset.class_weights(spec.class_weight).all() else None

    def _stored(
        self,
        subsets: Sequence[Any],
        counts: Floats,
        methods: list[tuple[Method, ...]],
        settings: Settings,
    ) -> Iterator[StoredData]:
        assert self.dataset is not None
        rows, spec, last = self.dataset.rows, self.spec, self._last
        if subsets[0] is None:
            key = counts.tobytes() if depends_on_fold(spec, self.scaler) else b""
            if not (last and last[0] == key):
                columns = FoldColumns(rows, spec, counts, self.scaler)
                data = columns.stored(None, methods[0], settings, last and last[1])
                self._last = last = key, data
            yield last[1]
            return
        used, places = np.unique(np.concatenate(subsets), return_inverse=True)
        columns = FoldColumns(Rows(rows.matrix[:, used]), spec, counts, self.scaler)
        ends = np.cumsum(list(map(len, subsets)))
        for own, chosen in zip(np.split(places, ends[:-1]), methods, strict=True):
            yield columns.stored(own, chosen, settings) if chosen else StoredData()


@contextmanager
def quiet_clone(estimator: Any, settings: Settings) -> Iterator[Any]:
    """Within the block it has its share of the threads, and no progress bar of its own."""
    model = clone(estimator)
    own = vars(svm_of(model))
    given = {name: own[name] for name in ("n_jobs", "verbose") if name in own}
    own |= dict(zip(given, (settings.workers.count, False), strict=False))
    yield model
    vars(svm_of(model)).update(given)


def report(is_short: Array, cases: str | None = None, n_fits: int | None = None) -> None:
    """Warn of the fits that stopped short. `is_short` counts them for each of the `cases`."""
    if n_short := int(is_short.sum()):
        where = f", in {cases} {listed(is_short.nonzero()[0].tolist(), 8)}" if cases else ""
        warn(
            f"{n_short:,} of {n_fits or len(is_short):,} fits stopped short of their optimum"
            f"{where}. Their results are included. Fit one alone to see why: it may help to "
            "standardise X, or to raise max_iter or max_time.",
            ConvergenceWarning,
        )
