"""A one-class model that flags a given share of a table's rows.

With a small ν, only the outermost rows are support vectors. The score is then flat or even sunken
inside them, and typical rows get flagged. So the model is fitted with a large ν, which makes it
much like a density estimate, and its intercept is then moved to flag the share that was asked for.
"""

from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.solvers.settings import Settings
from widemargin.training.fit import fit
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import sample_turns

FITTED_NU = 0.5
MOST_ROWS = 20_000  # half of them are support vectors


def fit_anomalies(dataset: Dataset, spec: ModelSpec, settings: Settings) -> Fit:
    sample = dataset.take(np.flatnonzero(sample_turns(dataset.codes, 0) < MOST_ROWS))
    found = fit(sample, replace(spec, nu=max(spec.nu, FITTED_NU)), settings)
    model = found.predictor.kernel_model
    assert model is not None
    sums = found.predictor.decisions(sample.rows, settings.workers.count) - model.intercepts
    level = np.quantile(sums, spec.nu, method="lower")
    model = replace(model, intercepts=np.array([1e-9 * abs(level) - level]))  # equal rows stay in
    return replace(
        found, predictor=replace(found.predictor, kernel_model=model, finds_outliers=True)
    )
