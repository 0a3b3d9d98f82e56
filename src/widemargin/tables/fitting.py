"""From a raw table to a tuned and scored model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin.distributed.collections import collected
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch, Reading, read_whole
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.errors import UndecidedError, warn
from widemargin.runtime.progress import Progress
from widemargin.runtime.wording import listed
from widemargin.solvers.certificate import Status
from widemargin.solvers.settings import Settings
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.encoder import Encoder, Profile
from widemargin.tables.evaluation import evaluate
from widemargin.tables.inference import Omission, infer_schema, libsvm_schema
from widemargin.tables.model import TableModel
from widemargin.tables.numeric import split_target
from widemargin.tables.options import Options
from widemargin.tables.remarks import on_features, on_target
from widemargin.tables.spread import Spread
from widemargin.tables.summary import Evaluation, Summary
from widemargin.tables.target import Target, choose_target, labelled, merged_labels, tally, task_for
from widemargin.training.examples import Examples
from widemargin.training.folds import Fold, deal, make_folds
from widemargin.training.recipe import Recipe, train
from widemargin.tuning.result import Search
from widemargin.tuning.scoring import plain_scorer
from widemargin.tuning.search import search
from widemargin.tuning.trials import Study

HOLD_OUT_FROM = 1000  # rows; fewer are cross-validated, since a fifth of them would say too little
HELD_OUT_ROWS = 20_000  # at most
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
        Standardise the number columns.
    drop, keep, categorical : list of str
        Columns to leave out; to keep though they look like IDs; and to treat as categories.
    seed : int, default=0
        For the choice of held-out rows and folds.
    header, decimal, day_first, encoding, sheet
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
    model = fit_batch(read_whole(collected(data)[0], chosen.reading), target, chosen)
    certificate = model.predictor.certificate
    if certificate and certificate.status != Status.OPTIMAL:
        warn(certificate.shortfall)
    return model


def fit_batch(batch: Batch, target_name: str | None, options: Options) -> TableModel:
    features, name, reading = split_target(batch, target_name, options.drop, options.reading)
    table = labelled(batch)
    counts = tally(table.columns[name])
    target = choose_target(
        name, counts, reading, task_for(table, name, options.task), is_typed=table.is_typed
    )
    truths = target.read(batch, reading)
    if target.classes is None and _ends_with_total(truths):
        raise ValueError(
            f"{table.place(len(truths) - 1, name)}: this is the total of the rows above. Remove it."
        )
    schema, omissions = choose_schema(features, reading, options)
    cells = schema.read(features, reading, STRAY_ADVICE)

    width = Encoder.learn([profile := Profile.of(cells)], standardises=False).width
    n_entries = cells.numbers.size + len(batch) * len(cells.texts)
    recipe, reason = options.recipe(target, (len(batch), width), n_entries / len(batch) / width)
    options = replace(options, class_weight=options.class_weights(target, reading))
    with options.solving() as (settings, progress):
        job = _Job(schema, target, cells, profile, truths, options, settings, progress)
        model, recipe, found, evaluation = job.run(recipe)
    remarks = [
        *on_target(target, options, Spread.of(truths[:, None] * 1.0)),
        *on_features(schema, options, [profile], len(batch)),
        *filter(None, [reason]),
    ]
    if merged := merged_labels(target, counts, reading):
        remarks.append(f"Taken for spellings of the same labels: {listed(merged, 8)}.")
    if not (encoding := schema.dialect.encoding or "utf").startswith("utf"):
        remarks.append(f"The file was read as {encoding}; --encoding overrides that.")
    return summarised(model, len(batch), recipe, evaluation, found, omissions, remarks)


def _ends_with_total(values: Floats) -> bool:
    last, others = values[-1], values[:-1]
    is_far = len(others) > 5 and abs(last) > 3 * np.abs(others).max()
    return bool(is_far and math.isclose(last, others.sum(), rel_tol=1e-5))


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
    examples: Examples, recipe: Recipe, options: Options, settings: Settings, progress: Progress
) -> tuple[Recipe, Search]:
    is_balanced = options.class_weight == "balanced"
    found = search(
        Study(examples, recipe, partial(plain_scorer, examples, is_balanced=is_balanced)),
        make_folds(examples.targets, options.seed),
        replace(settings, deadline=settings.deadline.share(0.5)),
        progress,
        Cs=None if options.C is None else [options.C],
        gammas=[options.gamma] if isinstance(options.gamma, int | float) else None,
    )
    return recipe.at(found.best.C, found.best.gamma), found


def target_frame(spread: Spread) -> tuple[float, float]:
    """The centre and scale that standardise a regression target."""
    _, mean, deviation = spread.usual.moments
    return float(mean[0]), float(deviation[0]) or 1.0


@dataclass(frozen=True, eq=False)
class _Job:
    schema: Schema
    target: Target
    cells: Cells
    profile: Profile  # of all the cells
    truths: Array  # class codes or values
    options: Options
    settings: Settings
    progress: Progress

    def run(self, recipe: Recipe) -> tuple[TableModel, Recipe, Search | None, Evaluation | None]:
        """The model comes before its score, which is what a time limit cuts first."""
        everything, seed = np.arange(len(self.truths)), self.options.seed
        if len(everything) < HOLD_OUT_FROM:
            folds, tuned_on = make_folds(self.truths, seed), everything
        else:
            hands = deal(self.truths, max(5, len(everything) // HELD_OUT_ROWS), seed)
            folds = [Fold(tuned_on := hands.nonzero()[0], (hands == 0).nonzero()[0])]
        chosen, found = self._tune(tuned_on, recipe)
        model, answers = self._fit(everything, chosen, "Fitting"), []
        for fold in folds:
            # Each fold is tuned anew, or the choice of settings would have seen its held-out rows.
            own = chosen if len(folds) == 1 else self._tune(fold.train, recipe)[0]
            try:
                part = self._fit(fold.train, own, "Scoring")
            except UndecidedError:
                return model, chosen, found, None
            if self.settings.deadline.passed:
                return model, chosen, found, None
            rows = part.encoder.encode(self.cells.take(fold.test))
            answers.append(part.answers(rows, self.settings.workers.count))
        truths = self.truths[np.concatenate([fold.test for fold in folds])]
        return (
            model,
            chosen,
            found,
            evaluate(self.target, truths, np.concatenate(answers), len(folds)),
        )

    def _prepare(self, index: Indices) -> tuple[Examples, Encoder, tuple[float, float]]:
        """Learn the encoding, and the target's centre and scale, from these rows alone."""
        cells, profile = self.cells, self.profile
        if len(index) < len(self.truths):
            profile = Profile.of(cells := cells.take(index))
        encoder = Encoder.learn([profile], standardises=self.options.scale)
        targets, centre, scale = self.truths[index], 0.0, 1.0
        if self.target.classes is None:
            centre, scale = target_frame(Spread.of(targets[:, None]))
            targets = (targets - centre) / scale
        examples = Examples(
            encoder.encode(cells),
            targets,
            np.ones(len(index)),
            self.target.classes,
            self.options.class_weight,
        )
        return examples, encoder, (centre, scale)

    def _fit(self, index: Indices, recipe: Recipe, title: str) -> TableModel:
        examples, encoder, frame = self._prepare(index)
        self.progress.begin(title)
        predictor = train(examples, recipe, self.settings, self.progress)
        return TableModel(self.schema, encoder, self.target, predictor, *frame)

    def _tune(self, index: Indices, recipe: Recipe) -> tuple[Recipe, Search | None]:
        if not self.options.tune or len(index) < 2:
            return recipe, None
        return tuned(self._prepare(index)[0], recipe, self.options, self.settings, self.progress)
