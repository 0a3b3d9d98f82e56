"""Choosing between a linear, a local and an exact kernel model, by scores on held-out rows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.data.moments import column_moments
from widemargin.models.scales import Scales
from widemargin.runtime.deadline import OutOfTime
from widemargin.solvers.settings import Settings
from widemargin.training.fit import fit
from widemargin.training.local import CELL_SIZE
from widemargin.training.spec import ModelSpec
from widemargin.training.validation import split_sample, with_scales
from widemargin.tuning.metrics import Scoring
from widemargin.tuning.trials import score_on

SAMPLE_ROWS, SAMPLE_FOLDS = 24_000, 3
LEAST_DISTINCT = 3000  # rows; on fewer the scores are noise, and duplicates are solved as one
LEAST_GAIN = 0.02  # of the error, that makes a dearer model worth its time
LARGE_CELL = 8 * CELL_SIZE  # stands in for an exact model that would take too long


def settings_for(spec: ModelSpec, settings: Settings) -> Settings:
    """A linear model gets `LinearSVC`'s limits."""
    return replace(settings, tol=1e-4, max_iter=1000) if spec.is_primal else settings


def choose_model(
    dataset: Dataset,
    spec: ModelSpec,
    scoring: Scoring,
    settings: Settings,
    scales: Scales | None,
    *,
    may_be_exact: bool,
) -> tuple[ModelSpec, str]:
    """One like this kernel model, and the reason. All three are fitted to the same sample."""
    if len(np.unique(row_groups(dataset.rows))) < LEAST_DISTINCT:
        name, cell_size = ("exact", None) if may_be_exact else ("local", CELL_SIZE)
        reason = f"The model is {name}, as too few rows are distinct to compare others."
        return replace(spec, cell_size=cell_size), reason
    sides = split_sample(dataset, SAMPLE_ROWS, SAMPLE_FOLDS)
    train, held_out = (with_scales(side, scales) for side in sides)
    if scales and spec.function and spec.gamma == "scale":  # which would count the features' means
        variance = float(np.sum(column_moments(train.rows)[1] ** 2))
        spec = replace(spec, gamma=spec.function.gamma_for(variance))
    linear = replace(spec, kernel="linear").as_primal(is_squared=dataset.classes is not None)
    candidates = {"linear": linear, "local": replace(spec, cell_size=CELL_SIZE), "exact": spec}
    scores, best = dict[str, float](), "linear"
    error = scoring.compared.error
    with suppress(OutOfTime):
        for name, candidate in candidates.items():
            found = fit(
                train, replace(candidate, calibration_seed=None), settings_for(candidate, settings)
            )
            scores[name] = score_on(held_out, found.predictor, scoring, settings.workers.count)
            # Under scales the kernel models are yet to be tuned, and will gain more by it.
            gain = 0 if scales and best == "linear" else LEAST_GAIN
            best = name if error(scores[name]) < (1 - gain) * error(scores[best]) else best
    if "local" not in scores:
        return candidates["local"], "The model is local, as time was too short to compare others."
    shown = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
    reason = f"by the scores of fits to {len(train):,} rows ({shown})"
    if best == "exact" and not may_be_exact:
        reason += "; an exact one on all the rows would take too long"
        return replace(
            spec, cell_size=LARGE_CELL
        ), f"The model is local with large cells, {reason}."
    return candidates[best], f"The model is {best}, {reason}."
