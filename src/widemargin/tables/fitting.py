"""From a raw table to a tuned and scored model, whether its rows are in memory or streamed."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from widemargin.distributed.collections import collected, require_room
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.parquet_set import Part, find_parts, is_set, whole_table
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading, Table
from widemargin.runtime.deadline import Deadline, OutOfTime
from widemargin.runtime.errors import UndecidedError, warn
from widemargin.runtime.threads import Workers, thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.tables.audit import Audit
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Profile
from widemargin.tables.evaluation import Evaluation, evaluate
from widemargin.tables.held_out import Scored, importances, rows_to_shuffle, score_fold
from widemargin.tables.inference import Omission, infer_schema, libsvm_schema
from widemargin.tables.model import TableModel
from widemargin.tables.options import Options
from widemargin.tables.pipeline import Pipeline, Trained
from widemargin.tables.remarks import on_features, on_model, on_placeholders, on_target
from widemargin.tables.sources import (
    HOLD_OUT_FROM,
    InMemory,
    Preview,
    Source,
    TableRows,
    preview,
)
from widemargin.tables.splits import likely_splits
from widemargin.tables.statistics import RobustStatistics, Sums
from widemargin.tables.streaming import Streamed, preview_parts
from widemargin.tables.summary import Summary
from widemargin.tables.target import UNSEEN
from widemargin.tuning.metrics import Answers

FIT_SHARE = 0.85  # under a time limit; the rest is for the score
LAST_PASSES = 2  # that a streamed fit takes to stop and to be scored


def fit_table(data: Any, target: str | None = None, **options: Any) -> TableModel:
    """Encode a raw table, fit a model to it and score that on held-out rows.

    This is `widemargin fit`, and the options are that command's.

    Parameters
    ----------
    data : data frame or path
    target : str, optional
        The column to predict; by default the last.
    task : {"classify", "regress", "anomaly"}, optional
        By default, what the target suggests. Anomalies need no target, and a share `nu` of the
        rows is flagged: 0.05 by default.
    tune : bool, default=False
        Learn the columns' scales, and search for C and gamma or for whichever is not given.
    metric : str, optional
        "accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision", "log_loss", "r2" or
        "mae". The score, the search and the threshold between two classes go by it.
    group, time : str, optional
        A column whose groups no split parts, and which is no feature; one by which the latest rows
        are held out.
    test : data frame or path, optional
        Score on these rows, and hold out none.
    hard : bool, default=False
        The exact hard margin, which is linear unless a kernel is named.
    kernel : {"rbf", "linear", "poly", "sigmoid", "tanimoto", "laplace"}, optional
        By default RBF, Laplace if tuned, or linear on wide sparse data. From 30,000 rows, the best
        of a linear, a local and an exact model on held-out rows.
    cell_size : int, optional
        Fit a local model with such cells, as `LocalSVC` does.
    C, gamma, degree, coef0, epsilon, class_weight, probability, max_time, n_jobs, verbose
        As for `SVC` and `SVR`. They apply to the standardised features and target.
    scale : bool, default=True
        Standardise the number columns, and the target of a regression.
    drop, keep, categorical, text : list of str
        Columns to leave out; to keep though they look like IDs; and to take for categories or for
        free text.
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
    return fit_frame(data, target, chosen)


def fit_frame(data: Any, target: str | None, options: Options) -> TableModel:
    """From a data frame or a path, with a warning if the solve stopped short."""
    with Workers(thread_count(options.n_jobs)):
        model = fit_batch(read_whole(collected(data)[0], options.reading), target, options)
    certificate = model.predictor.certificate
    if certificate and certificate.status != Status.OPTIMAL:
        warn(certificate.shortfall)
    return model


def fit_batch(batch: Batch, target: str | None, options: Options) -> TableModel:
    return _fit_rows(preview(batch, options.roles(target), options.reading), InMemory, options)


def fit_parts(
    parts: Sequence[Part], target: str | None, options: Options
) -> tuple[TableModel, Batch]:
    """The model, and some of its rows. Planes and cells are streamed; one kernel needs memory."""
    n_rows = sum(part.length for part in parts)
    seen, tables = preview_parts(parts, options.roles(target), options.reading)
    spec, _ = options.spec(seen.target, seen.reading)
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
    seen: Preview, open_source: Callable[[Preview, Schema], Source], options: Options
) -> TableModel:
    if isinstance(seen.features, LibsvmData):
        if options.text:
            raise ValueError("A LIBSVM file holds only numbers, so --text does not apply.")
        schema, omissions = libsvm_schema(seen.features), list[Omission]()
    else:
        declared = options.keep, options.categorical, options.text
        schema, omissions = infer_schema(seen.features, seen.reading, *declared)
    source = open_source(seen, schema)
    with options.solving() as settings:
        job = _Job(seen, schema, source, options, settings)
        best, evaluation = job.run()
    model, spec, profiles, n_rows = best.model, best.spec, job.profiles[None], job.pipeline.n_rows
    cells, truths, *_ = source.sample_rows.table_rows
    statistics = RobustStatistics.pooled([profile.target for profile in profiles])
    remarks = (
        *on_target(seen.target, options, statistics, seen.label_counts, seen.reading),
        *on_features(schema, model.encoder, options, profiles, n_rows),
        *on_placeholders(schema, cells, seen.target, truths),
        *job.pipeline.reasons,
        *on_model(model, job.pipeline.scoring, n_rows, best.fit.n_rows),
    )
    epsilon = spec.epsilon if spec.kind.endswith("svr") else None
    facts = n_rows, spec.C, epsilon, evaluation, best.search, tuple(omissions), remarks
    return replace(model, summary=Summary(*facts, spec.nu if spec.kind == "one_class" else None))


_Folds = list[tuple[TableModel, Scored]]  # each one's model, and what it made of the held-out rows


class _Job:
    """The fits that give the score, and the one that gives the model."""

    def __init__(
        self, seen: Preview, schema: Schema, source: Source, options: Options, settings: Settings
    ) -> None:
        """A first pass profiles the rows, which settles the features and the kind of model."""
        self.seen, self.source, self.options, started = seen, source, options, time.monotonic()
        self.n_folds = source.n_folds * (options.test is None and options.is_scored)
        folds = [None, *range(self.n_folds)]
        looks, sums = zip(*source.map(partial(_look, folds, bool(schema.numbers))), strict=True)
        seconds = time.monotonic() - started
        for runs in zip(*sums, strict=True):
            reduce(Sums.then, runs).refuse_total(source.last_row)
        self.profiles = {fold: [look[fold] for look in looks if fold in look] for fold in folds}
        self.pipeline = Pipeline(seen, schema, source, options, self.profiles[None])
        if self.pipeline.is_streamed:
            settings = replace(settings, deadline=settings.deadline.sooner(LAST_PASSES * seconds))
        self.settings = settings

    def run(self) -> tuple[Trained, Evaluation | None]:
        if self.options.test is not None:
            return self._run_with_test()
        if not self.n_folds:
            return self._fit(None, self.settings.deadline), None
        best, scored = self._run_with_folds()
        if not scored:
            return best, None
        count, split = sum(len(own.clusters) for _, own in scored), self.seen.split
        is_whole = self.n_folds > 1 and count == self.pipeline.n_rows
        method = (
            f"by {self.n_folds}-fold cross-validation"
            if is_whole
            else f"on {count:,} held-out rows"
        )
        cautions = (
            ()
            if split.is_given
            else likely_splits(self.seen.batch, best.model.schema, self.seen.target.name)
        )
        return best, self._evaluate(scored, method + split.wording, cautions)

    def _run_with_folds(self) -> tuple[Trained, _Folds]:
        """The first fold's model comes first. If time runs out it stands in, and has its score.

        But a hard margin must hold for all the rows, so nothing can stand in for that.
        """
        deadline, n_folds = self.settings.deadline, self.n_folds
        best, scored = self._fit(None, deadline) if self.options.hard else None, _Folds()
        with suppress(OutOfTime, UndecidedError):
            for fold in range(n_folds):
                # Each fold is tuned anew, or the settings would have seen its held-out rows.
                part = self._fit(fold, deadline.cutoff() if best else deadline.share(FIT_SHARE))
                limit = Deadline() if self.pipeline.is_streamed else deadline
                job = partial(score_fold, part.model, fold, limit, self._n_shuffled // n_folds)
                if batches := list(filter(None, self.source.map(job))):
                    scored.append((part.model, Scored.joined(batches, self._n_shuffled)))
                if best is None:
                    best = self._standing_in(part, fold)
                    if part.fit.certificate.status == Status.TIME_LIMIT:
                        break
                    best = self._fit(None, deadline.cutoff(), part if n_folds == 1 else None)
        assert best is not None
        return best, scored

    def _run_with_test(self) -> tuple[Trained, Evaluation]:
        """The test rows are read first, so that a fault in them wastes no fit."""
        target, schema, options = self.seen.target, self.pipeline.schema, self.options
        audit = Audit(
            schema, self.pipeline.encoding(self.profiles[None]).encoder, target, options.reading
        )
        try:
            batch = _read_test(options.test, options.reading, schema)
            rows, found = audit.encode(batch), audit.truths(batch)
        except ValueError as error:
            raise ValueError(f"In the test data: {error}") from error
        truths, is_known = (
            found
            if found and target.name
            else (np.zeros(len(rows)), np.full(len(rows), not target.name))
        )
        if not (is_known & (truths != UNSEEN if target.spellings else True)).any():
            raise ValueError(
                f"The test data has none of the target's values in column {target.name!r}."
            )
        if target.classes is not None:
            truths = np.where(truths == UNSEEN, len(target.classes), truths)
        best = self._fit(None, self.settings.deadline.share(FIT_SHARE))
        index = is_known.nonzero()[0]
        clusters = np.random.default_rng(0).permutation(len(index))
        if (
            isinstance(batch, Table)
            and (group := self.seen.split.group)
            and batch.match(group.name)
        ):
            clusters = group.read(batch).hash().to_numpy()[index]
        scored = Scored.of(best.model, rows.take(index), truths[index], clusters, self._n_shuffled)
        audit.n_scored = len(index)
        for notice in audit.notices:
            warn(f"In the test data: {notice}")
        return best, self._evaluate([(best.model, scored)], f"on {len(index):,} test rows", ())

    @property
    def _n_shuffled(self) -> int:
        return rows_to_shuffle(self.pipeline.n_rows, len(self.pipeline.schema.names))

    def _fit(self, fold: int | None, deadline: Deadline, earlier: Trained | None = None) -> Trained:
        encoding = self.pipeline.encoding(self.profiles[fold])
        return self.pipeline.fit(encoding, fold, replace(self.settings, deadline=deadline), earlier)

    def _standing_in(self, part: Trained, fold: int) -> Trained:
        """A fold's model, in place of one of all the rows for which there may be no time."""
        size = part.fit.certificate.sample_size or sum(p.n_rows for p in self.profiles[fold])
        predictor = replace(part.model.predictor, certificate=Certificate.of_sample(size))
        return part._replace(model=replace(part.model, predictor=predictor))

    def _evaluate(self, scored: _Folds, method: str, cautions: Iterable[str]) -> Evaluation:
        scoring, n_classes = self.pipeline.scoring, len(self.seen.target.spellings)
        answers = Answers.joined([own.answers for _, own in scored])
        clusters = np.concatenate([own.clusters for _, own in scored])
        found = replace(
            evaluate(answers, clusters, scoring, n_classes, method), cautions=tuple(cautions)
        )
        if absent := [
            self.seen.target.spellings[k]
            for k in range(n_classes)
            if n_classes == 2 and k not in answers.truths
        ]:
            caution = f"No scored row is of class {absent[0]!r}, so the score says nothing of it."
            found = replace(found, cautions=(caution, *found.cautions))
        if not self.seen.target.name:
            return replace(found, baseline=self.pipeline.spec.nu)
        if self.settings.deadline.passed:
            return found
        return replace(found, importances=importances(scored, scoring))


def _read_test(test: Any, reading: Reading, schema: Schema) -> Batch:
    if isinstance(test, str | os.PathLike) and is_set([os.fspath(test)]):
        return whole_table(find_parts([os.fspath(test)]))
    return read_whole(collected(test)[0], reading, schema.expected)


def _look(
    folds: Sequence[int | None], has_numbers: bool, table_rows: TableRows
) -> tuple[dict[int | None, Profile], list[Sums]]:
    """The profile without each fold, and the sums that would show a row of totals."""
    parts = ((fold, table_rows.without(fold)) for fold in folds)
    profiles = {fold: Profile.of(*part[:2]) for fold, part in parts if len(part.truths)}
    has_values = table_rows.truths.dtype.kind == "f"
    clusters = [table_rows.cells.numbers] * has_numbers + [table_rows.truths[:, None]] * has_values
    return profiles, list(map(Sums.of, clusters))
