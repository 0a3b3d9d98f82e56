"""A table model from a set of Parquet files that need not fit in memory."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widemargin.data.duplicates import first_copies, may_split, row_groups
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.distributed.collections import require_room
from widemargin.distributed.survey import Survey
from widemargin.files.cells import with_missing
from widemargin.files.parquet_set import Part, joined_frames, whole_table
from widemargin.files.table import Reading, Table
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.deadline import Deadline, OutOfTime
from widemargin.runtime.progress import Progress
from widemargin.solvers.linear.design import Design
from widemargin.solvers.result import Certificate
from widemargin.solvers.settings import Settings
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Encoder, Profile, vocabularies
from widemargin.tables.fitting import (
    HELD_OUT_ROWS,
    HOLD_OUT_FROM,
    STRAY_ADVICE,
    choose_schema,
    fit_batch,
    is_cut_short,
    standing_in,
    summarised,
    sums_of,
    target_frame,
    tuned,
)
from widemargin.tables.model import TableModel
from widemargin.tables.numeric import split_target
from widemargin.tables.options import Options
from widemargin.tables.remarks import on_features, on_placeholders, on_target
from widemargin.tables.statistics import Spread, Sums
from widemargin.tables.summary import Evaluation, evaluate
from widemargin.tables.target import Target, choose_target, labelled, pooled_tally, tally, task_for
from widemargin.training.calibration import calibrate_scores
from widemargin.training.class_weights import class_factors, class_weights
from widemargin.training.examples import Examples
from widemargin.training.linear import LinearFit
from widemargin.training.passes import fit_hard_margin_in_passes, fit_planes_in_passes
from widemargin.training.recipe import Recipe, primal_settings

GLIMPSE_CELLS, GLIMPSE_ROWS = 1 << 21, 20_000
TUNING_ROWS = 100_000
LAST_PASSES = 2


class Glimpse(NamedTuple):
    """What a first pass shows of a set of files."""

    tables: Chunks[Table]
    sample: Table
    target: Target
    counts: pl.DataFrame  # of each label, in all the files
    features: Any  # the sample's
    reading: Reading


def glimpse(
    parts: Sequence[Part],
    target: str | None,
    drop: Sequence[str],
    reading: Reading,
    task: str | None,
) -> Glimpse:
    chunks = Chunks({}, [(part,) for part in parts], [part.title for part in parts], Part.read)
    n_rows, width = sum(part.length for part in parts), parts[0].width
    name = split_target(replace(parts[0], length=1).read(), target, drop, reading)[2]
    share = min(GLIMPSE_ROWS, GLIMPSE_CELLS // width) / n_rows
    looks: Any = replace(chunks, load=partial(_look, name, share)).map(tuple)  # type: ignore[arg-type]
    frames, lines, tallies = zip(*looks, strict=True)
    sample = replace(parts[0].table_of(joined_frames(frames)), lines=np.concatenate(lines))
    blanked, features, name, reading = split_target(sample, name, drop, reading)
    sample = labelled(blanked)
    counts = pooled_tally(tallies)
    chosen = choose_target(name, counts, reading, task_for(sample, name, task), is_typed=True)
    tables = chunks.through(partial(with_missing, markers=reading.missing, decimal=reading.decimal))
    return Glimpse(tables, sample, chosen, counts, features, reading)


def _look(target: str, share: float, part: Part) -> tuple[pl.DataFrame, Indices, pl.DataFrame]:
    """A sample in which no column is empty or constant by chance, and the labels' counts."""
    table = part.table_of(frame := part.frame())
    rng = np.random.default_rng(part.first_row)
    size = min(part.length, 1 + int(share * part.length))
    firsts = [0, *(cells.ne_missing(cells[:1]).arg_max() or 0 for cells in table.columns.values())]
    rows = np.union1d(rng.choice(part.length, size, replace=False), np.array(firsts, np.intp))
    return frame[rows], part.first_row + rows, tally(table, table.find_column(target))


def fit_parts(
    parts: Sequence[Part], target: str | None, options: Options
) -> tuple[TableModel, Table]:
    """The model, and some of its rows. A linear one streams; a kernel needs all rows in memory."""
    n_rows = sum(part.length for part in parts)
    seen = glimpse(parts, target, options.drop, options.reading, options.task)
    recipe, reason = options.recipe(seen.target, (n_rows, 1), 1.0)
    if recipe.kernel.kernel != "linear" or n_rows < HOLD_OUT_FROM:
        require_room(8 * n_rows * parts[0].width)
        whole = whole_table(parts)
        return fit_batch(whole, target, options), whole

    schema, omissions = choose_schema(seen.features, seen.reading, options)
    options = replace(options, class_weight=options.class_weights(seen.target, seen.reading))
    one_in, common = max(5, n_rows // HELD_OUT_ROWS), _common_rows(seen.sample, schema)
    reader = _Reader(schema, seen.target, seen.reading, one_in, options.seed, common)
    with options.solving() as (settings, progress):
        start = time.monotonic()
        looks: Any = seen.tables.map(reader.look)
        # A fit in passes takes a few more to stop, and one to be scored.
        deadline = settings.deadline.sooner(LAST_PASSES * (time.monotonic() - start))
        for runs in zip(*(sums for *_, sums in looks), strict=True):
            reduce(Sums.then, runs).refuse_total("The last row")
        everything = [learned for look in looks for learned in look[:2] if learned]
        profiles, spreads = zip(*everything, strict=True)
        cells = schema.read(seen.sample, seen.reading)
        truths = seen.target.read(seen.sample, seen.reading)
        groups = row_groups(cells.coded(), len(cells.texts))
        learn = partial(reader.learn, vocabularies(profiles, cells, truths, groups), options)
        trial = replace(learn([kept for kept, *_ in looks if kept]), skips_held_out=True)
        sooner = replace(settings, deadline=deadline)
        job, found, final = _Job(seen, options, sooner, progress), None, learn(everything)
        if options.tune:
            examples = job.sample(trial)
            recipe, found = tuned(
                examples, row_groups(examples.rows), recipe, options, sooner, progress
            )
        model, evaluation = job.fit_and_score(final, trial, recipe, n_rows)
    remarks = [
        *on_target(seen.target, options, Spread.pooled(spreads), seen.counts, seen.reading),
        *on_features(schema, model.encoder, options, profiles, n_rows),
        *on_placeholders(schema, cells, seen.target, truths),
        *filter(None, [reason]),
    ]
    return summarised(model, n_rows, recipe, evaluation, found, omissions, remarks), seen.sample


def _row_hashes(table: Table, schema: Schema) -> Array:
    """Equal for rows with equal features, in whichever part they lie."""
    columns = {str(k): table.columns[name] for k, name in enumerate(schema.names)}
    return pl.DataFrame(columns).hash_rows().to_numpy()


def _common_rows(sample: Table, schema: Schema) -> Array | None:
    """The hashes of the rows whose copies may be parted, as a sample shows, or None if all may."""
    ranks = [sample.columns[name].rank("dense").fill_null(0) for name in schema.names]
    rows = Rows(np.column_stack(ranks) * 1.0)
    is_split = may_split(rows, first_copies(rows), len(schema.texts))
    return None if is_split.all() else np.unique(_row_hashes(sample, schema)[is_split])


_Learned = tuple[Profile, Spread]  # of the features, and of the target


@dataclass(frozen=True, eq=False)
class _Reader:
    """What a worker needs to turn a part into numbers."""

    schema: Schema
    target: Target
    reading: Reading
    held_out_one_in: int
    seed: int
    common: Array | None  # the hashes of the rows whose copies need not stay together; None for all
    encoder: Any = None
    frame: tuple[float, float] = (0.0, 1.0)  # the target's centre and scale
    skips_held_out: bool = False

    def is_held_out(self, table: Table) -> Array:
        hashes = _row_hashes(table, self.schema)
        is_common = self.common is None or np.isin(hashes, self.common)
        keys = np.where(is_common, table.lines.astype(np.uint64), hashes)
        return (pl.Series(keys).hash(self.seed) % self.held_out_one_in == 0).to_numpy()

    def look(self, table: Table) -> tuple[_Learned | None, _Learned | None, list[Sums]]:
        """At the rows kept for training, at those held out, and for a row of totals."""
        cells = self.schema.read(table, self.reading, STRAY_ADVICE)
        truths = self.target.read(table, self.reading) * 1.0
        is_held_out = self.is_held_out(table)
        kept, held_out = (
            (Profile.of(cells.take(rows)), Spread.of(truths[rows, None])) if len(rows) else None
            for rows in map(np.flatnonzero, (~is_held_out, is_held_out))
        )
        return kept, held_out, sums_of(self.schema, cells, self.target, truths)

    def learn(
        self, vocabulary: list[frozenset[str]], options: Options, parts: list[_Learned]
    ) -> "_Reader":
        encoder = Encoder.learn(
            [profile for profile, _ in parts], vocabulary, standardises=options.scale
        )
        spread = Spread.pooled([spread for _, spread in parts])
        frame = target_frame(spread, options) if self.target.classes is None else (0.0, 1.0)
        return replace(self, encoder=encoder, frame=frame)

    def chunk(self, table: Table) -> Chunk:
        y, (centre, scale) = self.target.read(table, self.reading), self.frame
        return Chunk(
            self.encoder.encode(self.schema.read(table, self.reading)),
            (y - centre) / scale if self.target.classes is None else y,
            ~self.is_held_out(table) * 1.0 if self.skips_held_out else None,
        )

    def answer_held_out(
        self, model: TableModel, table: Table
    ) -> tuple[Array, Array, Floats] | None:
        if not len(index := np.flatnonzero(self.is_held_out(table))):
            return None
        rows = self.encoder.encode(self.schema.read(table, self.reading).take(index))
        truths = self.target.read(table, self.reading)[index]
        return truths, model.answers(rows, 1), model.predictor.model.scores(rows)


@dataclass(frozen=True, eq=False)
class _Job:
    seen: Glimpse
    options: Options
    settings: Settings
    progress: Progress

    def sample(self, reader: _Reader) -> Examples:
        _, rows, y, _ = self._survey(reader, TUNING_ROWS).sample
        return Examples(rows, y, np.ones(len(y)), reader.target.classes, self.options.class_weight)

    def fit_and_score(
        self, final: _Reader, trial: _Reader, recipe: Recipe, n_rows: int
    ) -> tuple[TableModel, Evaluation | None]:
        """The held-out rows give the score, and the probabilities too.

        The model without them comes first, and stands in if time runs out.
        """
        deadline, evaluation = self.settings.deadline, None
        scored, planes = self._fit(trial, recipe, None, deadline, "Scoring")
        held_out = [*filter(None, self.seen.tables.map(partial(trial.answer_held_out, scored)))]
        model, calibration = standing_in(scored, n_rows - sum(len(h[0]) for h in held_out)), None
        if held_out:
            truths, answers, scores = map(np.concatenate, zip(*held_out, strict=True))
            if self.options.probability:
                calibration = self._calibrate(trial.target, scores, truths)
                answers = calibration.winners(scores)
            evaluation = evaluate(model.target, truths, answers, 1)
        if self.options.hard:
            model = self._fit(final, recipe, planes, deadline, "Fitting")[0]
        elif not (is_cut_short(scored) or deadline.passed):
            with suppress(OutOfTime):
                model = self._fit(final, recipe, planes, deadline.cutoff(), "Fitting")[0]
        predictor = replace(model.predictor, calibration=calibration)
        return replace(model, predictor=predictor), evaluation

    def _calibrate(self, target: Target, scores: Floats, codes: Indices) -> Calibration:
        assert target.classes is not None
        labels, n_each = self.seen.counts.get_columns()
        sizes = np.bincount(target.codes(labels, self.seen.reading), n_each.to_numpy())
        weights = class_factors(self.options.class_weight, target.classes, sizes)
        return calibrate_scores(scores, codes, np.bincount(codes, minlength=len(sizes)), weights)

    def _fit(
        self,
        reader: _Reader,
        recipe: Recipe,
        previous: LinearFit | None,
        deadline: Deadline,
        title: str,
    ) -> tuple[TableModel, LinearFit | None]:
        self.progress.begin(title)
        survey, classes, planes = self._survey(reader), reader.target.classes, None
        settings = replace(self.settings, deadline=deadline)
        if classes is not None and self.options.hard:
            predictor = self._hard_margin(survey, classes)
        else:
            planes = self._planes(survey, classes, recipe, previous, settings)
            width = reader.encoder.width
            predictor = Predictor(width, classes, planes.certificate, linear_model=planes.model)
        parts = reader.schema, reader.encoder, reader.target, predictor
        return TableModel(*parts, *reader.frame), planes

    def _hard_margin(self, survey: Survey, classes: Array) -> Predictor:
        """It goes by the labels and not their codes, so that a refusal can name them."""
        sample = survey.sample._replace(y=classes[survey.sample.y])
        chunks = survey.chunks.through(partial(_named, classes))
        named = replace(survey, chunks=chunks, classes=classes, sample=sample)
        model, machines = fit_hard_margin_in_passes(named, True, self.settings, self.progress)
        certificate = Certificate.joint([machine.certificate for machine in machines])
        return Predictor(sample.rows.n_columns, classes, certificate, kernel_model=model)

    def _planes(
        self,
        survey: Survey,
        classes: Array | None,
        recipe: Recipe,
        previous: LinearFit | None,
        settings: Settings,
    ) -> LinearFit:
        _, rows, y, weights = survey.sample
        factors = None
        if classes is not None:
            factors = class_weights(self.options.class_weight, classes, y, weights)
        design, objective = Design.of(rows, True, None), recipe.objective(factors)
        settings = primal_settings(settings)
        return fit_planes_in_passes(survey, design, objective, settings, self.progress, previous)

    def _survey(self, reader: _Reader, size: int | None = None) -> Survey:
        has_classes = reader.target.classes is not None
        return Survey.of(self.seen.tables.through(reader.chunk), has_classes=has_classes, size=size)


def _named(classes: Array, chunk: Chunk) -> Chunk:
    return chunk._replace(y=classes[chunk.y])
