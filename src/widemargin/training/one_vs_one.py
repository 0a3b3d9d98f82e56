"""One against one: the binary problems of a data set, and the batches in which they are solved.

A pair of a hundred rows is solved sooner than Python can set the solve up. So small classes are
gathered into bands, and one stored kernel matrix between two bands serves all their pairs.
"""

import functools
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.kernels.matrix import KernelMatrix, choose_precision, fill_matrix
from widemargin.models.one_vs_one import Coefficients, PairwiseSupport, pair_table
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property
from widemargin.solvers.dual.problem import Subproblems
from widemargin.solvers.dual.stored import StoredMatrix
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.kernel_data import KernelData
from widemargin.training.method import can_store
from widemargin.training.spec import Fit

# A band's rows, and its rows times its classes: so that a batch stays in the cache, and soon ends.
BAND_ROWS, BAND_WORK = 768, 8000
THREADED_FROM = 600  # rows in an average batch; smaller ones spend their time holding the GIL
LEAST_BATCHES = 32  # of larger pairs, which share only the cost of stating them


class ClassPairs:
    """Each pair of classes, on the rows in use. With no classes, one has all the rows."""

    def __init__(self, dataset: Dataset, is_used: Array) -> None:
        self.dataset, self.used, self.codes = dataset, is_used.nonzero()[0], dataset.codes
        self.table = pair_table(dataset.n_classes)
        self.counts = np.bincount(self.codes[self.used], minlength=dataset.n_classes)
        positive, negative = self.counts[self.table]
        self.sizes = positive + negative * (dataset.classes is not None)
        self.has_both = np.minimum(positive, negative) > 0
        # An empty class loses its pairs.
        self.default_intercepts = np.sign(positive - negative) * ~self.has_both * 1.0

    def __len__(self) -> int:
        return len(self.sizes)

    def members(self, classes: Indices) -> Indices:
        """The rows of these classes, one class after another."""
        counts, ends = self.counts[classes], self.counts.cumsum()[classes]
        places: Indices = np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)
        return self._by_class[places]

    def subproblems(self, places: Indices, weightings: Floats, *, by_class: bool) -> Subproblems:
        """These pairs under each weighting in turn. Unless `by_class`, it must be just one pair."""
        rows, sizes, times = self.used, self.sizes[places], len(weightings)
        if self.dataset.classes is not None and (by_class or len(self) > 1):
            rows = self.members(np.sort(self.table[:, places].T).ravel())
            rows = rows if by_class else np.sort(rows, kind="stable")
        targets = self.dataset.targets[rows]
        if self.dataset.classes is not None:
            targets = (targets == self.table[0, places].repeat(sizes)) * 2.0 - 1
        if times > 1:
            rows, targets, sizes = (np.tile(values, times) for values in (rows, targets, sizes))
        weights = weightings.take(rows[: len(rows) // times], axis=1).ravel()
        return Subproblems(rows, targets, weights, np.concatenate([[0], sizes.cumsum()]))

    def batches(self, is_stored: Array, kinds: Indices, most_rows: int) -> list[Indices]:
        """The places of pairs that are solved together. A batch has only one of the `kinds`."""
        places, bands, n_rows, first = self.has_both.nonzero()[0], np.zeros_like(self.counts), 0, 0
        if len(places) < 2:
            return [places] * len(places)
        is_small = np.bincount(self.table[:, is_stored].ravel(), minlength=len(bands)) > 0
        for code, size in enumerate((self.counts * is_small).tolist()):
            if n_rows + size > BAND_ROWS or (code - first) * (n_rows + 1) >= BAND_WORK:
                n_rows, first = 0, code
            n_rows, bands[code] = n_rows + size, first
        one, other = bands[self.table[:, places]]
        n_rows = min(most_rows, max(THREADED_FROM, self.sizes.sum() // LEAST_BATCHES))
        runs = places // max(1, n_rows // self.sizes.max())
        keys = np.where(is_stored[places], one * len(bands) + other, len(bands) ** 2 + runs)
        keys = keys * (kinds.max() + 1) + kinds[places]
        order = np.argsort(keys, kind="stable")
        return np.split(places[order], np.diff(keys[order]).nonzero()[0] + 1)

    @cached_property
    def _by_class(self) -> Indices:
        return self.used[np.argsort(self.codes[self.used], kind="stable")]


class StoredKernel:
    """The kernel matrices of batches. They are in double precision unless some error is allowed."""

    def __init__(
        self, matrix: KernelMatrix, pairs: ClassPairs, allowed_error: float, cache_bytes: int
    ) -> None:
        self.matrix, self.pairs = matrix, pairs
        choice = partial(choose_precision, matrix, pairs.used, float(pairs.sizes.max()) ** 2)
        self.precision = choice(allowed_error, 1.0) if allowed_error else np.float64
        # Where many rows are far out, values are computed in double precision and then rounded.
        self._computed_in = choice() if self.precision is np.float32 else np.float64
        room = cache_bytes // (8 * min(BAND_ROWS, int(pairs.counts.max())) ** 2)
        self._within = functools.lru_cache(room)(self._whole_class)

    def of(self, places: Indices, wanted: Indices, settings: Settings) -> StoredMatrix | None:
        """For these pairs, whose rows are `wanted`, unless double precision makes it too large."""
        size = self.pairs.sizes[places].max()
        if (
            self.precision is np.float64
            and size > BAND_ROWS
            and not can_store(2**0.5 * size, settings)
        ):
            return None
        K, rows = self._values(places, settings)
        where = np.empty(len(self.pairs.dataset), np.intp)
        where[rows] = np.arange(len(rows))
        roundoff = 2.0**-53 * float(self.matrix.error_bounds(rows).mean())
        mixes = np.ones((len(wanted) // self.pairs.sizes[places].sum(), 1))
        return StoredMatrix(K[None], mixes, where[wanted], roundoff, len(places))

    def _values(self, places: Indices, settings: Settings) -> tuple[Array, Indices]:
        """A matrix that has these pairs' blocks, and its rows."""
        left, right = map(np.unique, np.sort(self.pairs.table[:, places], axis=0))
        rows = self.pairs.members(classes := np.union1d(left, right))
        block = self.matrix.row_block(rows, self._computed_in)
        K = np.empty((len(rows),) * 2, self.precision)
        if len(places) == 1:
            fill_matrix(block, K, settings)
            return K, rows
        ends = [0, *self.pairs.counts[classes].cumsum().tolist()]
        # Within one band, each class meets the later ones. Between two, one block has all pairs.
        for start, stop in pairwise(ends[:-1] if left[-1] >= right[0] else [0, ends[len(left)]]):
            one, other = slice(start, stop), slice(stop, None)
            K[one, other] = block.restrict(one).block(block.restrict(other), settings.workers)
            K[other, one] = K[one, other].T
        for code, (start, stop) in zip(classes.tolist(), pairwise(ends), strict=True):
            K[start:stop, start:stop] = self._within(code)
        return K, rows

    def _whole_class(self, code: int) -> Array:
        block = self.matrix.row_block(self.pairs.members(np.array([code])), self._computed_in)
        return block.block(block)


class PairFits:
    """Each pair's Σ coefficientᵢ·K(rowᵢ, x) + intercept, collected as its batch ends."""

    def __init__(self, data: KernelData, pairs: ClassPairs) -> None:
        self.data, self.pairs, self.intercepts = data, pairs, pairs.default_intercepts.copy()
        self.norms, self.iterations = np.zeros(len(pairs)), np.zeros(len(pairs), np.intp)
        self.planes: dict[int, Any] = {}  # see `KernelData.model`
        nothing = Coefficients(pairs.used[:0], pairs.used[:0], np.empty(0))
        self._batches = {-1: (nothing, nothing.values, Certificate(Status.OPTIMAL, 0.0, 0.0, 0.0))}

    def add(self, first: int, found: Coefficients, duals: Floats, certificate: Certificate) -> None:
        """A batch, by its first pair. The `duals` are the coefficients before any rescaling."""
        self._batches[first] = found, duals, certificate

    def result(self, calibration: Calibration | None = None) -> Fit:
        parts, duals, certificates = zip(
            *map(self._batches.get, sorted(self._batches)), strict=True
        )
        dataset, spec, found = self.data.dataset, self.data.spec, Coefficients.joined(parts)
        support = PairwiseSupport.gather(self.pairs.codes, dataset.n_classes, found)
        model = self.data.model(support, self.intercepts, self.norms, self.planes)
        width = len(dataset) if callable(spec.kernel) else dataset.rows.n_columns
        facts = width, dataset.classes, Certificate.joint(certificates), calibration
        predictor = Predictor(*facts, model, finds_outliers=spec.kind == "one_class")
        return Fit(
            predictor, self.iterations, len(dataset), found._replace(values=np.concatenate(duals))
        )
