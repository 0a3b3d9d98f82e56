"""From a raw table to a tuned and scored model, whether its rows are in memory or streamed."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.distributed.collections import collected, require_room
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.parquet_set import Part, whole_table
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.deadline import Deadline, OutOfTime
from widemargin.runtime.errors import UndecidedError, warn
from widemargin.runtime.threads import Workers, thread_budget, thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Encoder, Profile, vocabularies
from widemargin.tables.inference import Omission, infer_schema, libsvm_schema
from widemargin.tables.model import TableModel
from widemargin.tables.options import Options
from widemargin.tables.remarks import on_features, on_placeholders, on_target
from widemargin.tables.sources import (
    HOLD_OUT_FROM,
    Encoding,
    InMemory,
    Preview,
    Source,
    TableRows,
    preview,
)
from widemargin.tables.statistics import RobustStatistics, Sums
from widemargin.tables.streaming import Streamed, preview_parts
from widemargin.tables.summary import Evaluation, Summary, evaluate
from widemargin.training.calibration import Calibrator
from widemargin.training.fit import fit
from widemargin.training.one_vs_one import ClassPairs
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import FOLDS, make_folds, sample_turns
from widemargin.tuning.choice import LARGE_CELL, choose_model, settings_for
from widemargin.tuning.result import Search
from widemargin.tuning.scales import MAX_COLUMNS, learn_scales
from widemargin.tuning.search import search
from widemargin.tuning.trials import Study, plain_scorer

FIT_SHARE, SCORED_AT_ONCE = 0.85, 4000  # under a time limit: the rest is for the score; rows
LAST_PASSES = 2  # that a streamed fit takes to stop and to be scored
SCALES_FROM = 10_000  # rows; on fewer, the rounds cannot be told apart
CHOICE_SHARE, SCALES_SHARE = 0.2, 0.25  # of the time left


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
    kernel : {"rbf", "linear", "poly", "sigmoid", "tanimoto"}, optional
        By default RBF, or linear on wide sparse data. From 30,000 rows, the best of a linear, a
        local and an exact RBF model on held-out rows.
    cell_size : int, optional
        Fit a local model with such cells, as `LocalSVC` does.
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


def fit_batch(batch: Batch, target: str | None, options: Options) -> TableModel:
    seen = preview(batch, target, options.drop, options.reading, options.task)
    return _fit_rows(seen, InMemory, options)


def fit_parts(
    parts: Sequence[Part], target: str | None, options: Options
) -> tuple[TableModel, Batch]:
    """The model, and some of its rows. Planes and cells are streamed; one kernel needs memory."""
    n_rows = sum(part.length for part in parts)
    seen, tables = preview_parts(parts, target, options.drop, options.reading, options.task)
    spec, _ = options.spec(seen.target, seen.reading, 1, 1.0)
    is_one_vs_one = len(seen.target.spellings) > 2 and not (spec.is_primal or spec.is_hard_margin)
    is_linear = spec.kernel == "linear" and not is_one_vs_one
    if (
        not (is_linear or spec.cell_size or not options.may_be_exact(n_rows))
        or n_rows < HOLD_OUT_FROM
    ):
        require_room(8 * n_rows * parts[0].width)
        return fit_batch(whole := whole_table(parts), target, options), whole
    return _fit_rows(seen, partial(Streamed, tables), options), seen.batch


def _fit_rows(
    seen: Preview, open_source: Callable[[Preview, Schema, int], Source], options: Options
) -> TableModel:
    if isinstance(seen.features, LibsvmData):
        schema, omissions = libsvm_schema(seen.features), list[Omission]()
    else:
        schema, omissions = infer_schema(
            seen.features, seen.reading, options.keep, options.categorical
        )
    source = open_source(seen, schema, options.seed)
    with options.solving() as settings:
        job = _Job(seen, schema, source, options, settings)
        best, evaluation = job.run()
    model, profiles = best.model, job.profiles[None]
    (cells, truths, _) = source.sample_rows.table_rows
    statistics = RobustStatistics.pooled([profile.target for profile in profiles])
    remarks = (
        *on_target(seen.target, options, statistics, seen.label_counts, seen.reading),
        *on_features(schema, model.encoder, options, profiles, job.n_rows),
        *on_placeholders(schema, cells, seen.target, truths),
        *filter(None, [job.reason]),
        *["Each number column's scale was learned."] * bool(np.ptp(best.factors)),
    )
    epsilon = best.spec.epsilon if seen.target.classes is None else None
    facts = job.n_rows, best.spec.C, epsilon, evaluation, best.search, tuple(omissions), remarks
    return replace(model, summary=Summary(*facts))


class _Trained(NamedTuple):
    model: TableModel
    spec: ModelSpec
    search: Search | None
    fit: Fit
    factors: Floats  # learned for the number columns, or just a 1

    def with_predictor(self, **changes: Any) -> "_Trained":
        predictor = replace(self.model.predictor, **changes)
        return self._replace(model=replace(self.model, predictor=predictor))


class _Job:
    def __init__(
        self, seen: Preview, schema: Schema, source: Source, options: Options, settings: Settings
    ) -> None:
        """A first pass profiles the rows, which settles the categories and the kind of model."""
        self.seen, self.source, self.options, started = seen, source, options, time.monotonic()
        folds = [None, *range(source.n_folds)]
        looks, sums = zip(*source.map(partial(_look, folds, bool(schema.numbers))), strict=True)
        seconds = time.monotonic() - started
        for runs in zip(*sums, strict=True):
            reduce(Sums.then, runs).refuse_total(source.last_row)
        self.profiles = {fold: [look[fold] for look in looks if fold in look] for fold in folds}
        profiles, (cells, truths, _) = self.profiles[None], source.sample_rows.table_rows
        self.n_rows = sum(p.n_rows for p in profiles)
        self.is_streamed = source.sample_rows is not source
        self.vocabulary = vocabularies(profiles, cells, truths, source.sample_rows.groups)
        width = Encoder.learn(profiles, self.vocabulary, standardises=False).width
        density = (cells.numbers.size / len(truths) + len(cells.texts)) / width
        spec, self.reason = options.spec(seen.target, seen.reading, width, density)
        if self.is_streamed:
            settings = replace(settings, deadline=settings.deadline.sooner(LAST_PASSES * seconds))
        if options.leaves_choice(self.n_rows) and not spec.is_primal:
            spec, self.reason = self._choose(spec, settings)
        if schema.indices is not None:  # LIBSVM counts the indices that no training row uses
            if options.gamma == "auto":
                spec = replace(spec, gamma=1 / max(1, int(schema.indices[-1])))
            uses_norms = bool(spec.function and spec.function.uses_norms)
            schema = replace(schema, counts_other_indices=uses_norms and not options.standardises)
        if self.is_streamed and not (spec.is_primal or spec.is_hard_margin or spec.cell_size):
            spec = spec.as_primal(is_squared=False)
        self.schema, self.spec, self.settings = schema, spec, settings_for(spec, settings)

    def _choose(self, spec: ModelSpec, settings: Settings) -> tuple[ModelSpec, str]:
        """Without the first fold, which is to score the result."""
        settings.progress.begin("Choosing a model")
        limited = replace(settings, deadline=settings.deadline.share(CHOICE_SHARE).cutoff())
        dataset = self.source.training_rows(self._encoding(self.profiles[0]), 0)
        may_be_exact = self.options.may_be_exact(self.n_rows)
        return choose_model(
            *self.source.tuning_rows(dataset, 0), spec, limited, may_be_exact=may_be_exact
        )

    def run(self) -> tuple[_Trained, Evaluation | None]:
        """The first fold's model comes first. If time runs out it stands in, and has its score.

        But a hard margin must hold for all the rows, so nothing can stand in for that.
        """
        deadline, n_folds = self.settings.deadline, self.source.n_folds
        calibrates = self.is_streamed and self.options.probability and not self.spec.cell_size
        best, answered = self._fit(None, deadline) if self.options.hard else None, list[Any]()
        with suppress(OutOfTime, UndecidedError):
            for fold in range(n_folds):
                # Each fold is tuned anew, or the settings would have seen its held-out rows.
                part = self._fit(fold, deadline.cutoff() if best else deadline.share(FIT_SHARE))
                limit = Deadline() if self.is_streamed else deadline
                answer = partial(_answer, part.model, fold, limit, calibrates)
                answered += chain.from_iterable(self.source.map(answer))
                if best is None:
                    best = self._standing_in(part, fold)
                    if part.fit.certificate.status == Status.TIME_LIMIT:
                        break
                    best = self._fit(None, deadline.cutoff(), part if n_folds == 1 else None)
        assert best is not None
        if not answered:
            return best, None
        truths, answers, scores = map(np.concatenate, zip(*answered, strict=True))
        if calibrates:
            calibration = self._calibrate(truths, scores)
            best = best.with_predictor(calibration=calibration)
            answers = calibration.winners(scores)
        n_folds = n_folds if len(truths) == self.n_rows else 1
        return best, evaluate(self.seen.target, truths, answers, n_folds)

    def _fit(
        self, fold: int | None, deadline: Deadline, earlier: _Trained | None = None
    ) -> _Trained:
        """Without that fold. It is tuned if that is asked for, unless an `earlier` fit was."""
        deadline.raise_if_abandoned()
        settings, options = replace(self.settings, deadline=deadline), self.options
        factors = earlier.factors if earlier else self._learn_scales(fold, settings)
        encoding = self._encoding(self.profiles[fold], factors)
        dataset = self.source.training_rows(encoding, fold)
        spec, found = (earlier.spec, earlier.search) if earlier else (self.spec, None)
        if options.tune and not earlier and len(dataset) > 1:
            (sample, groups), searched = self.source.tuning_rows(dataset, fold), spec
            if (
                spec.cell_size or 0
            ) > LARGE_CELL // 2:  # a search on several such cells would take hours
                index = np.flatnonzero(sample_turns(sample.codes, FOLDS) < LARGE_CELL)
                sample, groups, searched = (
                    sample.take(index),
                    groups[index],
                    replace(spec, cell_size=None),
                )
            scorer = partial(plain_scorer, is_balanced=options.class_weight == "balanced")
            found = search(
                Study(sample, searched, scorer),
                make_folds(sample.targets, groups, options.seed),
                settings,
                Cs=None if options.C is None else [options.C],
                gammas=[options.gamma] if isinstance(options.gamma, int | float) else None,
            )
            spec = spec.at(found.best.C, found.best.gamma)
        settings.progress.begin("Fitting" if fold is None else "Scoring")
        fitted = fit(dataset, spec, settings, earlier.fit if earlier and self.is_streamed else None)
        predictor = fitted.predictor
        if isinstance(dataset, Dataset) and self.schema.indices is not None and not options.scale:
            predictor = _with_libsvm_ties(predictor, dataset.targets)
        model = TableModel(
            self.schema, encoding.encoder, self.seen.target, predictor, *encoding[1:]
        )
        return _Trained(model, spec, found, fitted, factors)

    def _learn_scales(self, fold: int | None, settings: Settings) -> Floats:
        spec, count = self.spec, len(self.schema.number_names)
        is_wanted = self.options.tune and self.options.standardises and self.options.gamma is None
        is_possible = spec.function and spec.function.decays and count > 1
        if not (is_wanted and is_possible and self.n_rows >= SCALES_FROM):
            return np.ones(1)
        if (encoding := self._encoding(self.profiles[fold])).encoder.width > MAX_COLUMNS:
            return np.ones(1)
        settings.progress.begin("Learning scales")
        limited = replace(settings, deadline=settings.deadline.share(SCALES_SHARE).cutoff())
        rows = self.source.tuning_rows(self.source.training_rows(encoding, fold), fold)
        return learn_scales(*rows, spec, limited, count)

    def _encoding(self, profiles: Sequence[Profile], factors: Floats | float = 1.0) -> Encoding:
        encoder = Encoder.learn(profiles, self.vocabulary, standardises=self.options.standardises)
        encoder = replace(encoder, scale=encoder.scale / factors)
        if self.seen.target.classes is not None or not self.options.scale:
            return Encoding(encoder, 0.0, 1.0)
        _, mean, std = RobustStatistics.pooled(
            [profile.target for profile in profiles]
        ).usual.moments
        return Encoding(encoder, float(mean[0]), float(std[0]) or 1.0)

    def _standing_in(self, part: _Trained, fold: int) -> _Trained:
        """A fold's model, in place of one of all the rows for which there may be no time."""
        size = part.fit.certificate.sample_size or sum(p.n_rows for p in self.profiles[fold])
        return part.with_predictor(certificate=Certificate.of_sample(size))

    def _calibrate(self, codes: Indices, scores: Floats) -> Calibration:
        """On the held-out rows, since five more streamed fits would take five times as long."""
        target, (labels, counts) = self.seen.target, self.seen.label_counts.get_columns()
        whole = Dataset(
            None, target.codes(labels, self.seen.reading), counts.to_numpy() * 1.0, target.classes
        )
        pairs = ClassPairs(Dataset(None, codes, np.ones(len(codes)), target.classes), codes >= 0)
        class_weights = whole.class_weights(self.spec.class_weight)
        return Calibrator(pairs, np.arange(len(codes)), class_weights, 0).add_all(scores)


def _look(
    folds: Sequence[int | None], has_numbers: bool, table_rows: TableRows
) -> tuple[dict[int | None, Profile], list[Sums]]:
    """The profile without each fold, and the sums that would show a row of totals."""
    parts = ((fold, table_rows.without(fold)) for fold in folds)
    profiles = {fold: Profile.of(*part[:2]) for fold, part in parts if len(part.truths)}
    has_values = table_rows.truths.dtype.kind == "f"
    blocks = [table_rows.cells.numbers] * has_numbers + [table_rows.truths[:, None]] * has_values
    return profiles, list(map(Sums.of, blocks))


def _answer(
    model: TableModel, fold: int, deadline: Deadline, with_scores: bool, table_rows: TableRows
) -> list[tuple[Array, Array, Floats]]:
    """A fold's truths, answers and scores: of evenly spread rows, for as long as there is time."""
    rows, answered = (table_rows.fold_ids == fold).nonzero()[0], []
    n_parts = min(len(rows), 1 + len(rows) // SCORED_AT_ONCE * deadline.is_limited)
    for cells, truths, _ in (table_rows.take(rows[first::n_parts]) for first in range(n_parts)):
        encoded = model.encoder.encode(cells)
        scores = model.predictor.scores(encoded, 1) if with_scores else np.empty(0)
        answered.append((truths, model.answers(encoded, thread_budget()), scores))
        if deadline.passed:
            break
    return answered


def _with_libsvm_ties(predictor: Predictor, codes: Indices) -> Predictor:
    """LIBSVM gives a tied vote to the class that it met first."""
    if predictor.kernel_model is None or predictor.classes is None:
        return predictor
    met = np.append(codes, np.arange(len(predictor.classes)))
    precedence = np.unique(met, return_index=True)[1].argsort()
    return replace(predictor, kernel_model=replace(predictor.kernel_model, precedence=precedence))
