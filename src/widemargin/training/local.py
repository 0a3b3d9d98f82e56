"""Local models: an exact SVM in each overlapping cell of a tree (Meister and Steinwart 2016).

The tree is learned from rows picked by their numbers alone, so chunked data gets the same one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.data.tree import Cut, Tree, sample_of, two_means
from widemargin.models.predictor import LocalModel, Predictor
from widemargin.runtime.arrays import Array, Indices
from widemargin.solvers.result import Certificate
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import CERTAIN_SLOPE
from widemargin.training.family import CACHE_SHARES
from widemargin.training.kernel import KernelTrainer
from widemargin.training.kernel_data import KernelData
from widemargin.training.scheduling import solve_each
from widemargin.training.spec import Fit, ModelSpec

CELL_SIZE = 4000
TREE_ROWS, TREE_ROWS_EACH = 20_000, 100  # that the tree is learned from: at least; for each cell
# This share of a part's rows goes to both sides of its cut. In a part of over so many cells the
# share falls, since its cut borders on few of them; so the total stays linear in the rows.
OVERLAP, FULL_OVERLAP_CELLS = 0.1, 32
LEAST_SIDE = 0.2  # of a part's rows, so that a few outliers do not get a cell of their own


class LocalTrainer:
    """Fits a data set, or samples of it."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, settings: Settings) -> None:
        self.dataset, self.spec = dataset, with_fixed_class_weights(spec, dataset)
        KernelData(dataset, spec, settings).moments  # noqa: B018  (for its checks)

    def fit(self, sample: Indices | None, settings: Settings, warm_start: Fit | None) -> Fit:
        dataset = self.dataset if sample is None else self.dataset.only(sample)
        tree, cells = cells_of(dataset, self.spec)
        earlier = warm_start.duals if warm_start and len(warm_start.duals) == len(cells) else None

        def solve(cell: int, settings: Settings) -> Fit:
            index = cells[cell]
            return fit_cell(
                dataset.take(index), index, self.spec, settings, earlier and earlier[cell]
            )

        shared = replace(settings, cache_size=settings.cache_size / min(len(cells), CACHE_SHARES))
        return joined(tree, solve_each(solve, [*map(len, cells)], shared, len(cells)), len(dataset))

    def certify_sample(self, found: Fit, size: int) -> Certificate:
        return Certificate.of_sample(size)


def with_fixed_class_weights(spec: ModelSpec, dataset: Dataset) -> ModelSpec:
    """Those of all the rows, which a cell could not work out from its own."""
    if spec.class_weight is None or dataset.classes is None:
        return spec
    weights = dataset.class_weights(spec.class_weight).tolist()
    return replace(spec, class_weight=dict(zip(dataset.classes.tolist(), weights, strict=True)))


def cells_of(dataset: Dataset, spec: ModelSpec) -> tuple[Tree, list[Indices]]:
    """The tree, and each cell's rows that have weight."""
    assert spec.cell_size is not None
    used = dataset.weights.nonzero()[0]
    share = tree_share(len(used), spec.cell_size)
    tree = grow_tree(dataset.rows.take(used[is_in_share(used, share)]), spec.cell_size * share)
    cells = dict(tree.cells(dataset.rows, used, overlapping=True))
    return tree, [cells[cell] for cell in range(tree.n_cells)]


def tree_share(n_rows: int, cell_size: int) -> float:
    return min(1.0, max(TREE_ROWS / n_rows, TREE_ROWS_EACH / cell_size))


def is_in_share(numbers: Indices, share: float) -> Array:
    """For rows by their numbers, whether they are in an irregular sample of this share."""
    return np.asarray(numbers * ((5**0.5 - 1) / 2) % 1 < share)


def grow_tree(sample: Rows, most_rows: float) -> Tree:
    return Tree.grow(sample, partial(_choose_cut, sample, most_rows))[0]


def _choose_cut(rows: Rows, most_rows: float, index: Indices, _: int) -> Cut | None:
    if len(index) <= most_rows or not (cut := two_means(sample := rows.take(sample_of(index)))):
        return None
    heights = sample.times(cut.normal)
    offset = np.clip(cut.offset, *np.quantile(heights, [LEAST_SIDE, 1 - LEAST_SIDE]))
    offset -= 1e-9 * np.ptp(heights)  # off any tied rows, whose side rounding would decide
    share = OVERLAP * min(1.0, FULL_OVERLAP_CELLS * most_rows / len(index)) ** 0.5
    even = Cut(cut.normal, float(offset), float(np.quantile(np.abs(heights - offset), share)))
    largest = max(map(len, even.sides(sample, np.arange(len(sample)))))
    return even if largest <= (1 - LEAST_SIDE / 4) * len(sample) else cut  # ties can spoil it


def cell_spec(spec: ModelSpec, cell: Dataset) -> ModelSpec:
    """A cell lies off centre, so "scale" goes by its columns' variances and not their means."""
    if spec.gamma == "scale" and spec.function:
        stds = column_moments(cell.rows, cell.weights)[1]
        spec = replace(spec, gamma=spec.function.gamma_for(float(stds @ stds)))
    return replace(spec, cell_size=None)


def fit_cell(
    cell: Dataset, numbers: Indices, spec: ModelSpec, settings: Settings, earlier: Fit | None = None
) -> Fit:
    """`numbers` are its rows' in the whole data."""
    settings = replace(settings, warns=False)
    found = KernelTrainer(cell, cell_spec(spec, cell), settings).fit(None, settings, earlier)
    if calibration := found.predictor.calibration:  # a class that is absent here is only rare
        calibration.slopes[calibration.slopes == CERTAIN_SLOPE] = np.log(len(cell) + 1)
    return found.renumbered(numbers)


def joined(tree: Tree, fits: Sequence[Fit], n_rows: int) -> Fit:
    first, model = fits[0].predictor, LocalModel(tree, [found.predictor for found in fits])
    certificate = Certificate.joint([found.certificate for found in fits])
    predictor = Predictor(first.n_columns, first.classes, certificate, local_model=model)
    return Fit(predictor, np.sum([found.iterations for found in fits], axis=0), n_rows, fits)
