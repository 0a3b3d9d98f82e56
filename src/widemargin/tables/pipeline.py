"""One fit of a table without one fold: the encoding, the scales, the search, the threshold.

Whatever is learned here sees only that fit's training rows.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.models.predictor import Predictor
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Indices
from widemargin.runtime.deadline import OutOfTime
from widemargin.runtime.threads import cached_property
from widemargin.solvers.linear.hessian import MAX_DIRECT
from widemargin.solvers.settings import Settings
from widemargin.tables.anomalies import fit_anomalies, without_dates
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Encoder, Layout, Profile
from widemargin.tables.model import TableModel
from widemargin.tables.options import EPSILON, Options
from widemargin.tables.sources import Encoding, Preview, Source
from widemargin.tables.statistics import RobustStatistics
from widemargin.training.fit import fit
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import FOLDS, Fold, make_folds, sample_turns, with_scales
from widemargin.tuning.choice import choose_model, settings_for
from widemargin.tuning.metrics import METRICS, Answers, Scoring
from widemargin.tuning.result import Search
from widemargin.tuning.scales import Learned, learn_scales
from widemargin.tuning.search import search
from widemargin.tuning.trials import Study, metric_scorer

WIDE, WIDE_DENSITY = 1000, 0.02  # on such data a kernel gains nothing
CHOICE_SHARE, THRESHOLD_SHARE = 0.2, 0.25  # of the time left
LOPSIDED = 0.8  # the commonest class's share, from which the others may be neglected
LEAST_RARE = 5  # rows of the others, to tell
NEGLECT, NEGLECT_ROWS = 0.1, 6000  # predictions of the rarer classes, over their rows; a fit's rows
ENOUGH_RARE = 400  # held-out rows of the rarer classes, beyond which no more folds are fitted
ROUGH_TOLERANCE = 0.01  # of the fits behind a threshold


class Trained(NamedTuple):
    model: TableModel
    spec: ModelSpec
    search: Search | None
    fit: Fit


class _Training:
    """One fit's rows, and the sample of them on which its choices are made."""

    def __init__(self, source: Source, encoding: Encoding, fold: int | None, seed: int) -> None:
        self.source, self.encoding, self.fold, self.seed = source, encoding, fold, seed
        self.dataset = source.training_rows(encoding, fold)
        self.learned: Learned | None = None

    @cached_property
    def sample(self) -> Dataset:
        return self.source.tuning_rows(self.dataset)

    @cached_property
    def plain_folds(self) -> list[Fold]:
        return make_folds(self.sample, self.seed)

    @property
    def scales(self) -> Scales | None:
        return self.learned.scales if self.learned else None

    def learn_scales(self, spec: ModelSpec, settings: Settings) -> None:
        blocks = self.encoding.encoder.blocks
        self.learned = learn_scales(self.sample, spec, self.plain_folds, settings, blocks)

    def features(self) -> Any:
        """The rows as the model is to see them."""
        if isinstance(self.dataset, Dataset):
            return with_scales(self.dataset, self.scales)
        encoding = self.encoding._replace(scales=self.scales)
        return self.source.training_rows(encoding, self.fold) if self.scales else self.dataset

    def held_out(self, spec: ModelSpec, settings: Settings, most_rows: float) -> Answers | None:
        """From as many folds as show enough of the rarer classes, and as there is time for."""
        sample, parts, n_rare = self.sample, [], 0
        turns, commonest = sample_turns(sample.codes, FOLDS), sample.class_totals().argmax()
        spec, threads = replace(spec, calibration_seed=None), settings.workers.count
        deadline = settings.deadline.share(THRESHOLD_SHARE).cutoff()
        settings = replace(settings_for(spec, settings), deadline=deadline, tol=ROUGH_TOLERANCE)
        with suppress(OutOfTime):
            for fold in self.learned.folds if self.learned else self.plain_folds:
                sides = (sample.take(side[turns[side] < most_rows]) for side in fold[:2])
                train, test = (with_scales(side, fold.scales) for side in sides)
                if not (len(train) and len(test)):
                    continue
                model = fit(train, spec, settings).predictor
                scores = model.decisions(test.rows, threads)
                parts.append(Answers(test.targets, model.predict(test.rows, threads), scores))
                if (n_rare := n_rare + int(np.sum(test.targets != commonest))) >= ENOUGH_RARE:
                    break
        return Answers.joined(parts) if parts else None


class Pipeline:
    """The kind of model and the default metric are settled in its first fit, and then kept."""

    def __init__(
        self,
        seen: Preview,
        schema: Schema,
        source: Source,
        options: Options,
        profiles: Sequence[Profile],
    ) -> None:
        """The profiles are of all the rows."""
        self.seen, self.source, self.options = seen, source, options
        (cells, truths, *_), target = source.sample_rows.table_rows, seen.target
        self.n_rows, self.reasons = sum(profile.n_rows for profile in profiles), list[str]()
        self.is_streamed = source.sample_rows is not source
        layout = Layout.choose(schema, profiles, cells, truths, derives=options.standardises)
        if self.is_streamed and schema.free_texts:  # a streamed plane sums a Hessian in each pass
            room = MAX_DIRECT - 1 - _width(profiles, layout._replace(max_terms=0))
            layout = layout._replace(max_terms=max(room, WIDE) // len(schema.free_texts))
        self.layout, width = layout, _width(profiles, layout)
        is_sparse = cells.n_entries < WIDE_DENSITY * width * len(truths)
        if schema.free_texts:  # a kernel may do better with any other columns
            is_sparse = len(schema.free_texts) == len(schema.names)
        spec, reason = options.spec(target, seen.reading, is_wide=width > WIDE and is_sparse)
        self.reasons += filter(None, [reason])
        self._is_choice_open = not spec.is_primal and options.leaves_choice(
            self.n_rows, has_free_text=bool(schema.free_texts)
        )
        if schema.indices is not None:  # LIBSVM counts the indices that no training row uses
            if options.gamma == "auto":
                spec = replace(spec, gamma=1 / max(1, int(schema.indices[-1])))
            uses_norms = bool(spec.function and spec.function.uses_norms)
            schema = replace(schema, counts_other_indices=uses_norms and not options.standardises)
        needs_kernel = spec.kernel != "linear" or spec.is_hard_margin or spec.cell_size
        if self.is_streamed and target.name and not (spec.is_primal or needs_kernel):
            spec = spec.as_primal(is_squared=False)
        self.schema, self.spec, self._class_sizes = schema, spec, _class_sizes(seen)
        self._learns_scales = options.learns_scales(spec)
        rare = self.n_rows - self._class_sizes.max(initial=0)
        self._may_neglect = (
            target.classes is not None
            and LEAST_RARE <= rare < (1 - LOPSIDED) * self.n_rows
            and not (options.metric or options.class_weight or options.hard or not options.scale)
        )
        self._aim_at(options)

    def encoding(self, profiles: Sequence[Profile]) -> Encoding:
        encoder = Encoder.learn(profiles, self.layout, standardises=self.options.standardises)
        if not self.seen.target.name:
            return Encoding(without_dates(encoder, self.schema), 0.0, 1.0)
        if self.seen.target.classes is not None or not self.options.scale:
            return Encoding(encoder, 0.0, 1.0)
        _, mean, std = RobustStatistics.pooled([own.target for own in profiles]).usual.moments
        return Encoding(encoder, float(mean[0]), float(std[0]) or 1.0)

    def fit(
        self,
        encoding: Encoding,
        fold: int | None,
        settings: Settings,
        earlier: Trained | None = None,
    ) -> Trained:
        """Without that fold. It takes over the settings and the threshold of an `earlier` fit."""
        settings.deadline.raise_if_abandoned()
        training = self._training(encoding, fold, settings, earlier.model if earlier else None)
        spec, found, threshold = self.spec, None, None
        if earlier:
            spec, found, threshold = earlier.spec, earlier.search, earlier.model.threshold
        elif len(training.dataset) > 1:
            spec, found, threshold = self._tune(training, settings)
        settings = settings_for(spec, settings)
        settings.progress.begin("Fitting" if fold is None else "Scoring")
        start = earlier.fit if earlier and self.is_streamed and not training.scales else None
        if spec.kind == "one_class":
            fitted = fit_anomalies(training.sample, spec, settings, self.options.seed)
        else:
            fitted = fit(training.features(), spec, settings, start)
        predictor = fitted.predictor
        if not self.is_streamed and self.schema.indices is not None and not self.options.scale:
            predictor = _with_libsvm_ties(predictor, training.sample.targets)
        encoder, centre, scale, _ = training.encoding
        parts = self.schema, encoder, self.seen.target, predictor.behind(training.scales)
        return Trained(TableModel(*parts, centre, scale, threshold=threshold), spec, found, fitted)

    def _training(
        self, encoding: Encoding, fold: int | None, settings: Settings, earlier: TableModel | None
    ) -> _Training:
        """Earlier scales are kept with their encoder, unless there are new features or times."""
        scales, new = earlier.predictor.scales if earlier else None, encoding.encoder
        old = earlier.encoder if earlier else new
        is_alike = (old.categories, old.width) == (new.categories, new.width) and not old.terms
        if scales and is_alike and not self.options.time:
            encoder = replace(old, least=new.least, most=new.most, pools=new.pools)
            encoding = encoding._replace(encoder=encoder)
            training = _Training(self.source, encoding, fold, self.options.seed)
            training.learned = Learned(scales, [], np.zeros(0, np.intp))
            return training
        training = _Training(self.source, encoding, fold, self.options.seed)
        if self._learns_scales and len(training.dataset) > 1 and (scales or not earlier):
            training.learn_scales(self.spec, settings)
        return training

    def _aim_at(self, options: Options) -> None:
        """A hinge loss ranks a rare class poorly, unless it weighs as much as the others."""
        self.scoring = self._compared = options.scoring(self.seen.target, self._class_sizes)
        if self.scoring.metric.weighs_classes_alike and not (options.class_weight or options.hard):
            self.spec = replace(self.spec, class_weight="balanced")
        if options.class_weight == "balanced" and not options.metric:
            self._compared = Scoring(METRICS["balanced_accuracy"])

    def _tune(
        self, training: _Training, settings: Settings
    ) -> tuple[ModelSpec, Search | None, float | None]:
        """The spec, the search behind it, and the threshold."""
        spec, reason, found = self.spec, None, None
        if self._is_choice_open:
            settings.progress.begin("Choosing a model")
            limited = replace(settings, deadline=settings.deadline.share(CHOICE_SHARE).cutoff())
            may_be_exact = self.options.may_be_exact(self.n_rows)
            spec, reason = choose_model(
                training.sample,
                spec,
                self._compared,
                limited,
                training.scales,
                may_be_exact=may_be_exact,
            )
        chosen = spec
        if self.options.tune:
            found = self._search(training, spec, settings_for(spec, settings))
            spec, found = self._or_plain_rbf(training, spec, found, settings)
            spec = spec.at(found.best.C, found.best.gamma)
        if self._may_neglect and self._neglects(training, spec, settings):
            name = "f1" if len(self._class_sizes) == 2 else "balanced_accuracy"
            self._aim_at(replace(self.options, metric=name))
            self.reasons.append(
                f"The metric is {METRICS[name].title}, as the most accurate model nearly always "
                "gives the commonest class; --metric overrides that."
            )
            return self._tune(training, settings)
        self.spec, self._is_choice_open = chosen, False
        self.reasons += filter(None, [reason])
        if not self.scoring.tunes_threshold:
            return spec, found, None
        settings.progress.begin("Tuning the threshold")
        answers = training.held_out(spec, settings, np.inf)
        return spec, found, self.scoring.threshold(answers) if answers else None

    def _search(self, training: _Training, spec: ModelSpec, settings: Settings) -> Search:
        C, gamma = self.options.C, self.options.gamma
        return search(
            Study(training.sample, spec, partial(metric_scorer, self._compared)),
            training.plain_folds,
            settings,
            None if C is None else [C],
            [gamma] if isinstance(gamma, int | float) else None,
            training.learned,
        )

    def _or_plain_rbf(
        self, training: _Training, spec: ModelSpec, found: Search, settings: Settings
    ) -> tuple[ModelSpec, Search]:
        """Where stretches gain nothing the boundary is smooth, and RBF may follow it better."""
        is_open = not (self.options.kernel or spec.is_primal or spec.cell_size)
        if not (is_open and (learned := training.learned)) or learned.scales.has_stretches:
            return spec, found
        if found.best.n_rows < len(training.sample):  # a sample's gamma would not suit all the rows
            return spec, found
        epsilon = EPSILON if self.options.epsilon is None else spec.epsilon  # a fine one is slow
        training.learned, plain = None, replace(spec, kernel="rbf", epsilon=epsilon)
        other = self._search(training, plain, settings)
        error = other.best.scores.std() / len(other.best.scores) ** 0.5
        if other.best.mean - error / 2 > found.best.mean:  # it is the best of many more settings
            return plain, other
        training.learned = learned
        return spec, found

    def _neglects(self, training: _Training, spec: ModelSpec, settings: Settings) -> bool:
        """Whether it all but never predicts the rarer classes."""
        self._may_neglect, commonest = False, self._class_sizes.argmax()
        # On a sample, a plane of many features would fit noise and seem to find some.
        most_rows = np.inf if spec.is_primal else NEGLECT_ROWS
        if not (answers := training.held_out(spec, settings, most_rows)):
            return False
        return bool(
            np.sum(answers.predictions != commonest) < NEGLECT * np.sum(answers.truths != commonest)
        )


def _width(profiles: Sequence[Profile], layout: Layout) -> int:
    return Encoder.learn(profiles, layout, standardises=False).width


def _class_sizes(seen: Preview) -> Indices:
    if seen.target.classes is None:
        return np.zeros(0, np.intp)
    labels, counts = seen.label_counts.get_columns()
    codes = seen.target.codes(labels, seen.reading)
    return np.bincount(codes, counts.to_numpy(), len(seen.target.classes)).astype(np.intp)


def _with_libsvm_ties(predictor: Predictor, codes: Indices) -> Predictor:
    """LIBSVM gives a tied vote to the class that it met first."""
    if predictor.kernel_model is None or predictor.classes is None:
        return predictor
    met = np.append(codes, np.arange(len(predictor.classes)))
    precedence = np.unique(met, return_index=True)[1].argsort()
    return replace(predictor, kernel_model=replace(predictor.kernel_model, precedence=precedence))
