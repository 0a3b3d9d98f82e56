"""A one-class model that flags a given share of new rows.

With a small ν, only the outermost rows are support vectors. The score is then flat or even sunken
inside them, and typical rows get flagged. So the model is fitted with a large ν, which makes it
much like a density estimate, and its intercept is then moved to flag the share that was asked for.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Floats
from widemargin.runtime.deadline import OutOfTime
from widemargin.solvers.settings import Settings
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Encoder
from widemargin.training.fit import fit
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import make_folds, sample_turns

FITTED_NU = 0.5
MOST_ROWS = 20_000  # half of them are support vectors
ENOUGH_HELD_OUT = 2000  # rows, beyond which no more folds are fitted
NO_SAY = 1e30  # a scale that leaves nothing of a column


def without_dates(encoder: Encoder, schema: Schema) -> Encoder:
    """New rows have new dates, which is no anomaly. Their hour, weekday and season still count."""
    is_date = np.zeros(len(encoder.mean), bool)
    is_date[: len(schema.numbers)] = [column.is_date for column in schema.numbers]
    return replace(
        encoder,
        scale=np.where(is_date, NO_SAY, encoder.scale),
        least=np.where(is_date, -np.inf, encoder.least),
        most=np.where(is_date, np.inf, encoder.most),
    )


def fit_anomalies(dataset: Dataset, spec: ModelSpec, settings: Settings, seed: int) -> Fit:
    """The level comes from held-out rows, since a support vector adds to its own score."""
    sample = dataset.take(np.flatnonzero(sample_turns(dataset.codes, 0) < MOST_ROWS))
    share, spec = spec.nu, replace(spec, nu=max(spec.nu, FITTED_NU))
    found, threads = fit(sample, spec, settings), settings.workers.count
    model, means = found.predictor.kernel_model, list[float]()
    assert model is not None
    with suppress(OutOfTime):
        for train, test, _ in make_folds(sample, seed):
            if len(train) and len(means) < ENOUGH_HELD_OUT:
                limited = replace(settings, deadline=settings.deadline.cutoff())
                part = fit(sample.take(train), spec, limited)
                means += _kernel_means(part, sample.rows.take(test), threads).tolist()
    level = np.quantile(means or _kernel_means(found, sample.rows, threads), share, method="lower")
    level *= model.support.coefficients.sum()
    model = replace(model, intercepts=np.array([1e-9 * abs(level) - level]))  # equal rows stay in
    predictor = replace(found.predictor, kernel_model=model, finds_outliers=True)
    return replace(found, predictor=predictor)


def _kernel_means(found: Fit, rows: Rows, threads: int) -> Floats:
    """With the support vectors, weighted by their coefficients."""
    model = found.predictor.kernel_model
    assert model is not None
    sums = model.scores(rows, threads)[:, 0] - model.intercepts
    return np.asarray(sums / model.support.coefficients.sum())
