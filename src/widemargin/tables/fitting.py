"""From a raw table to a tuned and scored model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.duplicates import row_groups
from widemargin.distributed.collections import collected
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.deadline import Deadline, OutOfTime
from widemargin.runtime.errors import UndecidedError, warn
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.encoder import Encoder, Profile, vocabularies
from widemargin.tables.inference import Omission, infer_schema, libsvm_schema
from widemargin.tables.model import TableModel
from widemargin.tables.numeric import split_target
from widemargin.tables.options import Options
from widemargin.tables.remarks import on_features, on_placeholders, on_target
from widemargin.tables.statistics import Spread, Sums
from widemargin.tables.summary import Evaluation, Summary, evaluate
from widemargin.tables.target import Target, choose_target, labelled, tally, task_for
from widemargin.training.examples import Examples
from widemargin.training.folds import Fold, deal, make_folds
from widemargin.training.recipe import Recipe, train
from widemargin.tuning.result import Search
from widemargin.tuning.scoring import plain_scorer
from widemargin.tuning.search import search
from widemargin.tuning.trials import Study

HOLD_OUT_FROM = 1000  # rows; fewer are cross-validated, since a fifth of them would say too little
HELD_OUT_ROWS = 20_000  # at most
FIT_SHARE, SCORED_AT_ONCE = 0.85, 4000  # under a time limit: the rest is for the score; rows
STRAY_ADVICE = " Mend the cell, or name the column with --categorical or --drop."


def fit_table(data: Any, target: str | None = None, **options: Any) -> TableModel:
    """Encode a raw table, fit a model to it and score that on held-out rows.

    This is `widemargin fit`, and the options are that command's.

    Parameters
    ----------
    data : data frame or path
    target : str, optional
        The column to predict; by default the last.
    task : {"classify", "regress"}, optional
        By default, what the target suggests.
    tune : bool, default=False
        Search for C and gamma, or for whichever is not given.
    hard : bool, default=False
        The exact hard margin, which is linear unless a kernel is named.
    kernel : {"rbf", "linear", "poly", "sigmoid"}, optional
        By default RBF, or linear where the data is very long, or wide and sparse.
    C, gamma, degree, coef0, epsilon, class_weight, probability, max_time, n_jobs, verbose
        As for `SVC` and `SVR`. They apply to the standardised features and target.
    scale : bool, default=True
        Standardise the number columns, and the target of a regression.
    drop, keep, categorical : list of str
        Columns to leave out; to keep though they look like IDs; and to treat as categories.
    seed : int, default=0
        For the choice of held-out rows and folds.
    missing : list of str or number
        What else stands for a missing value, such as -999. The model remembers it.
    header, separator, decimal, day_first, encoding, sheet
        Override what is detected in a file.

    Examples
    --------
    >>> table = {"size": [1, 2, None, 8, 9, 7], "ink": list("rrgbbb"), "kind": list("aaazzz")}
    >>> fit_table(table, "kind").predict({"ink": ["b"], "size": [8.5]}).tolist()
    ['z']
    """
    if target is not None and np.ndim(target):
        raise TypeError("target must name a column of the table. For separate X and y, use SVC.")
    reading = {f.name: options.pop(f.name) for f in fields(Reading) if f.name in options}
    chosen = Options(**options, reading=Reading(**reading))
    with Workers(thread_count(chosen.n_jobs)):
        model = fit_batch(read_whole(collected(data)[0], chosen.reading), target, chosen)
    certificate = model.predictor.certificate
    if certificate and certificate.status != Status.OPTIMAL:
        warn(certificate.shortfall)
    return model


def fit_batch(batch: Batch, target_name: str | None, options: Options) -> TableModel:
    batch, features, name, reading = split_target(batch, target_name, options.drop, options.reading)
    table = labelled(batch)
    counts, task = tally(table, name), task_for(table, name, options.task)
    is_typed = table.is_typed or name in table.strings
    target = choose_target(name, counts, reading, task, is_typed=is_typed)
    truths = target.read(batch, reading)
    schema, omissions = choose_schema(features, reading, options)
    cells = schema.read(features, reading, STRAY_ADVICE)

    for sums in sums_of(schema, cells, target, truths):
        sums.refuse_total(table.place(len(truths) - 1, name))
    groups = row_groups(cells.coded(), len(cells.texts))
    vocabulary = vocabularies([profile := Profile.of(cells)], cells, truths, groups)
    width = Encoder.learn([profile], vocabulary, standardises=False).width
    n_entries = cells.numbers.size + len(batch) * len(cells.texts)
    recipe, reason = options.recipe(target, (len(batch), width), n_entries / len(batch) / width)
    if schema.indices is not None:  # LIBSVM counts the indices that no training row uses
        if options.gamma == "auto":
            recipe = recipe.at(recipe.C, 1 / max(1, int(schema.indices[-1])))
        is_unscaled_rbf = recipe.kernel.kernel == "rbf" and not options.scale
        schema = replace(schema, counts_other_indices=is_unscaled_rbf)
    options = replace(options, class_weight=options.class_weights(target, reading))
    with options.solving() as (settings, progress):
        job = _Job(
            schema, target, cells, profile, vocabulary, truths, groups, options, settings, progress
        )
        (model, recipe, found), evaluation = job.run(recipe)
    remarks = [
        *on_target(target, options, Spread.of(truths[:, None] * 1.0), counts, reading),
        *on_features(schema, model.encoder, options, [profile], len(batch)),
        *on_placeholders(schema, cells, target, truths),
        *filter(None, [reason]),
    ]
    return summarised(model, len(batch), recipe, evaluation, found, omissions, remarks)


def sums_of(schema: Schema, cells: Cells, target: Target, truths: Array) -> list[Sums]:
    """A row of totals may sum the features, or just the target."""
    blocks = [cells.numbers] * bool(schema.numbers) + [truths[:, None]] * (target.classes is None)
    return list(map(Sums.of, blocks))


def summarised(
    model: TableModel,
    n_rows: int,
    recipe: Recipe,
    evaluation: Evaluation | None,
    found: Search | None,
    omissions: Sequence[Omission],
    remarks: Sequence[str],
) -> TableModel:
    epsilon = recipe.epsilon if model.target.classes is None else None
    notes = tuple(omissions), tuple(remarks)
    return replace(model, summary=Summary(n_rows, recipe.C, epsilon, evaluation, found, *notes))


def choose_schema(
    features: Batch, reading: Reading, options: Options
) -> tuple[Schema, list[Omission]]:
    if isinstance(features, LibsvmData):
        return libsvm_schema(features), []
    return infer_schema(features, reading, options.keep, options.categorical)


def tuned(
    examples: Examples,
    groups: Indices,
    recipe: Recipe,
    options: Options,
    settings: Settings,
    progress: Progress,
) -> tuple[Recipe, Search]:
    found = search(
        Study(
            examples, recipe, partial(plain_scorer, is_balanced=options.class_weight == "balanced")
        ),
        make_folds(examples.targets, groups, options.seed),
        settings,
        progress,
        Cs=None if options.C is None else [options.C],
        gammas=[options.gamma] if isinstance(options.gamma, int | float) else None,
    )
    return recipe.at(found.best.C, found.best.gamma), found


def target_frame(spread: Spread, options: Options) -> tuple[float, float]:
    """The centre and scale that standardise a regression target."""
    _, mean, deviation = spread.usual.moments
    return (float(mean[0]), float(deviation[0]) or 1.0) if options.scale else (0.0, 1.0)


def is_cut_short(model: TableModel) -> bool:
    certificate = model.predictor.certificate
    return certificate is not None and certificate.status == Status.TIME_LIMIT


def standing_in(model: TableModel, n_rows: int) -> TableModel:
    """A model of this many rows, in place of one of them all for which there was no time."""
    certificate = model.predictor.certificate
    sampled = Certificate.of_sample((certificate and certificate.sample_size) or n_rows)
    return replace(model, predictor=replace(model.predictor, certificate=sampled))


def _with_libsvm_ties(predictor: Predictor, codes: Indices) -> Predictor:
    """LIBSVM gives a tied vote to the class that it met first."""
    if predictor.kernel_model is None or predictor.classes is None:
        return predictor
    met = np.append(codes, np.arange(len(predictor.classes)))
    precedence = np.unique(met, return_index=True)[1].argsort()
    return replace(predictor, kernel_model=replace(predictor.kernel_model, precedence=precedence))


class _Fit(NamedTuple):
    model: TableModel
    recipe: Recipe
    search: Search | None


@dataclass(frozen=True, eq=False)
class _Job:
    schema: Schema
    target: Target
    cells: Cells
    profile: Profile  # of all the cells
    vocabulary: list[frozenset[str]]
    truths: Array  # class codes or values
    groups: Indices  # of rows that no split may part
    options: Options
    settings: Settings
    progress: Progress

    def run(self, recipe: Recipe) -> tuple[_Fit, Evaluation | None]:
        """The first fold's model comes first. If time runs out it stands in, and has its score.

        But a hard margin must hold for all the rows, so nothing can stand in for that.
        """
        everything, deadline = np.arange(len(self.truths)), self.settings.deadline
        folds, best, answered = self._folds(), None, list[tuple[Indices, Array]]()
        if self.options.hard:
            best = self._fit(everything, recipe, deadline, "Fitting")
        with suppress(OutOfTime, UndecidedError):
            for fold in folds:
                # Each fold is tuned anew, or the settings would have seen its held-out rows.
                own = deadline.cutoff() if best else deadline.share(FIT_SHARE)
                part = self._fit(fold.train, recipe, own, "Scoring")
                answered += self._answer(part.model, fold.test)
                if best is None:
                    best = part._replace(model=standing_in(part.model, len(fold.train)))
                    if is_cut_short(part.model):
                        break
                    tuning = part if len(folds) == 1 else None
                    best = self._fit(everything, recipe, deadline.cutoff(), "Fitting", tuning)
        assert best is not None
        if not answered:
            return best, None
        rows, answers = map(np.concatenate, zip(*answered, strict=True))
        n_folds = len(folds) if len(rows) == len(everything) else 1
        return best, evaluate(self.target, self.truths[rows], answers, n_folds)

    def _folds(self) -> list[Fold]:
        groups, count = self.groups, len(self.truths)
        if count <= HELD_OUT_ROWS and len(np.unique(groups)) < HOLD_OUT_FROM:
            return make_folds(self.truths, groups, self.options.seed)
        hands = deal(self.truths, groups, max(5, count // HELD_OUT_ROWS), self.options.seed)
        return [Fold(hands.nonzero()[0], (hands == 0).nonzero()[0])]

    def _answer(self, model: TableModel, rows: Indices) -> Iterator[tuple[Indices, Array]]:
        """Under a time limit, evenly spread parts of the rows for as long as there is time."""
        deadline = self.settings.deadline
        n_parts = 1 + len(rows) // SCORED_AT_ONCE * deadline.is_limited
        for part in (rows[first::n_parts] for first in range(n_parts)):
            encoded = model.encoder.encode(self.cells.take(part))
            yield part, model.answers(encoded, self.settings.workers.count)
            if deadline.passed:
                return

    def _prepare(self, index: Indices) -> tuple[Examples, Encoder, tuple[float, float]]:
        """Learn the encoding, and the target's centre and scale, from these rows alone."""
        cells, profile = self.cells, self.profile
        if len(index) < len(self.truths):
            profile = Profile.of(cells := cells.take(index))
        encoder = Encoder.learn([profile], self.vocabulary, standardises=self.options.scale)
        targets, centre, scale = self.truths[index], 0.0, 1.0
        if self.target.classes is None:
            centre, scale = target_frame(Spread.of(targets[:, None]), self.options)
            targets = (targets - centre) / scale
        examples = Examples(
            encoder.encode(cells),
            targets,
            np.ones(len(index)),
            self.target.classes,
            self.options.class_weight,
        )
        return examples, encoder, (centre, scale)

    def _fit(
        self,
        index: Indices,
        recipe: Recipe,
        deadline: Deadline,
        title: str,
        tuning: _Fit | None = None,
    ) -> _Fit:
        """Tune if that is asked for, unless `tuning` has done so."""
        settings, found = replace(self.settings, deadline=deadline), None
        deadline.raise_if_abandoned()
        examples, encoder, frame = self._prepare(index)
        if tuning:
            recipe, found = tuning.recipe, tuning.search
        elif self.options.tune and len(index) > 1:
            recipe, found = tuned(
                examples, self.groups[index], recipe, self.options, settings, self.progress
            )
        self.progress.begin(title)
        predictor = train(examples, recipe, settings, self.progress)
        if self.schema.indices is not None and not self.options.scale:
            predictor = _with_libsvm_ties(predictor, examples.targets)
        return _Fit(TableModel(self.schema, encoder, self.target, predictor, *frame), recipe, found)
