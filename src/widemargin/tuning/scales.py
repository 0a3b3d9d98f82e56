"""Learning each column's scale: a diagonal recursive feature machine (Radhakrishnan et al. 2024).

Standardising treats noise and signal alike. So each column is multiplied by the root mean square of
the decision function's derivative along it, and the model is fitted again.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.kernels.cpu import CpuBlock
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import OutOfTime
from widemargin.solvers.settings import Settings
from widemargin.training.fit import fit
from widemargin.training.local import CELL_SIZE
from widemargin.training.spec import ModelSpec
from widemargin.training.validation import FOLDS, split_sample
from widemargin.tuning.trials import score_on

ROUNDS, COST = 3, 16.0
SAMPLE_ROWS, SLOPE_ROWS = 50_000, 2000  # that are fitted and validated; that give derivatives
LEAST_FACTOR = 0.02  # so that no round loses a column for good
MAX_COLUMNS = 512  # each has a derivative for every pair of classes


def learn_scales(
    dataset: Dataset, groups: Indices, spec: ModelSpec, settings: Settings, count: int
) -> Floats:
    """For the RBF kernel, a factor for each of the first `count` columns.

    They keep those columns' total variance, and come from the round that validates best.
    """
    whole, held_out = split_sample(dataset, groups, SAMPLE_ROWS, 1 / FOLDS)
    spec = replace(spec, cell_size=min(spec.cell_size or CELL_SIZE, CELL_SIZE))  # which is quick
    spec, rounds = replace(spec, C=COST, gamma="scale", calibration_seed=None), []
    factors, variances = np.ones(count), column_moments(whole.rows)[1][:count] ** 2
    with suppress(OutOfTime):
        for _ in range(1 + ROUNDS):
            train = scaled(whole, factors)
            predictor = fit(train, spec, settings).predictor
            score = score_on(scaled(held_out, factors), predictor, spec, settings.workers.count)
            rounds.append((score, factors))
            some = train.rows.take(slice(None, None, 1 + len(train) // SLOPE_ROWS))
            slopes = _mean_square_slopes(predictor, some)[:count] ** 0.5
            if not slopes @ variances:
                break
            factors = factors * np.maximum(slopes / slopes.max(), LEAST_FACTOR)
            factors *= np.sqrt(variances.sum() / (variances @ factors**2))
    return max(rounds, key=lambda scored: scored[0])[1] if rounds else np.ones(count)


def scaled(dataset: Dataset, factors: Floats) -> Dataset:
    scales = np.append(1 / factors, np.ones(dataset.rows.n_columns - len(factors)))
    return replace(dataset, rows=dataset.rows.standardised(0 * scales, scales))


def _mean_square_slopes(predictor: Predictor, rows: Rows) -> Floats:
    """Summed over the scores. The gradient of Σ aᵢK(sᵢ, x) is 2γ Σ aᵢK(sᵢ, x)(sᵢ - x)."""
    local, total = predictor.local_model, np.zeros(rows.n_columns)
    assert local is not None
    for cell, index in local.tree.cells(rows):
        model = local.cells[cell].kernel_model
        if not (model and model.embedding and model.vectors):
            continue
        sides = (model.vectors, np.arange(len(model.vectors))), (rows, index)
        one, other = (CpuBlock.of(model.embedding, *side, np.float64) for side in sides)
        K, vectors, points = one.block(other), model.vectors.dense(), rows.take(index).dense()
        table = model.support.by_score()
        for score in np.diff(table.indptr).nonzero()[0]:
            own = slice(*table.indptr[score : score + 2])
            terms = K[table.indices[own]].T * (table.data[own] * model.embedding.kernel.gamma)
            slopes = terms @ vectors[table.indices[own]] - terms.sum(axis=1)[:, None] * points
            total += (slopes**2).sum(axis=0)
    return total / len(rows)
