"""A fitted kernel SVM: everything that prediction needs, and nothing that can change."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.kernels.cpu import CpuBlock
from widemargin.kernels.matrix import RowBlock, choose_precision
from widemargin.kernels.pruned import PrunableMatrix, PrunedBlock
from widemargin.kernels.row_scaling import RowScaling
from widemargin.kernels.uncompiled import UncompiledKernel, stays_uncompiled
from widemargin.models.one_vs_one import PairwiseSupport, class_scores, combine, pair_table
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.threads import Workers, cached_property, single_threaded_blas

# Rows are scored in chunks of about this many multiplications: enough to fill tiles and repay a
# thread, and few enough to share out evenly and answer Ctrl-C.
CHUNK_WORK, CHUNK_ROWS, CHUNK_VALUES = 3e8, 256, 1 << 20
PRUNE_FROM, PRUNED_ROWS = 5e7, 1 << 16  # kernel values that repay finding cells; rows at once
NEGLIGIBLE = 2.0**-53  # all such kernel values change a score by less than its rounding may
FAR_VECTORS = 0.3  # the share of support vectors that may be far out; new rows seldom are
DENSE_PLANE_ENTRIES = 1 << 18  # up to this many are stored in full, which scores faster


@dataclass(frozen=True, eq=False)
class KernelModel:
    """Scores Σ coefficientᵢ·K(supportᵢ, x) + intercept, one for each pair of classes.

    A regressor or one-class model has one score. K comes from one of three places: `planes` if it
    is linear, `embedding` and `vectors` if it is another built-in, and otherwise the rows given.
    """

    support: PairwiseSupport
    intercepts: Floats
    norms: Floats  # ‖w‖ for each score
    vectors: Rows | None = None
    embedding: RowScaling | None = None  # under the name that model files give it
    planes: Any = None  # w for each score: an array, or CSR if that is far smaller
    precedence: Indices | None = None  # the classes as tied votes favour them, if not in order

    @property
    def n_scores(self) -> int:
        return len(self.intercepts)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def scores(self, rows: Rows, threads: int = 1, *, signs_only: bool = False) -> Floats:
        """Shaped (rows, scores). With `signs_only` the signs are right but the values are rough."""
        if self.vectors is None:  # the rows hold the kernel to each training row
            parts = (Rows(rows.matrix[block]) for block in rows.blocks(size=CHUNK_VALUES // 4))
            return np.concatenate(
                [self._from_kernel(own.in_columns(self.support.rows).T) for own in parts]
            )
        if sparse.issparse(self.planes):
            return Rows(rows.matrix @ self._planes_by_column).dense() + self.intercepts
        if self.planes is not None:
            return rows.times(self.planes.T) + self.intercepts
        if stays_uncompiled(len(rows), self.vectors) and len(rows):
            found = self._uncompiled.apply(rows, self._from_kernel)
            if found is not None:
                return found
        with single_threaded_blas(), Workers(threads) as workers:
            if len(rows) * len(self.vectors) < PRUNE_FROM or not (cells := self._matrix.partition):
                return self._whole_scores(rows, np.arange(len(rows)), workers, signs_only)
            scores = np.empty((len(rows), self.n_scores))
            for start in range(0, len(rows), PRUNED_ROWS):
                part, own = rows.take(slice(start, start + PRUNED_ROWS)), scores[start:]
                near, index = cells.around(part, workers)
                is_near, every = near.is_near(cells, NEGLIGIBLE), np.arange(len(self.vectors))
                vectors = PrunedBlock(cells, every, np.float64, is_near)
                targets = PrunedBlock(near, index, np.float64, is_near)
                own[index] = self.support.scores(vectors, targets, workers) + self.intercepts
                if len(others := np.delete(np.arange(len(part)), index)):
                    own[others] = self._whole_scores(part, others, workers, signs_only)
            return scores

    def _whole_scores(
        self, rows: Rows, chosen: Indices, workers: Workers, signs_only: bool
    ) -> Floats:
        """From every support vector."""
        assert self.vectors is not None
        work_each = max(1, self.vectors.n_entries + 20 * len(self.vectors))
        length = max(CHUNK_ROWS, int(CHUNK_WORK / work_each))
        length = min(length, max(64, CHUNK_VALUES // len(self.intercepts)))
        score, function = self._scores, self._matrix.scaling.kernel.function
        if signs_only and len(chosen) > 1 and function.decays and function.is_smooth:
            index = np.arange(len(self.vectors))
            if (
                choose_precision(
                    self._matrix, index, len(chosen) * len(index), far_share=FAR_VECTORS
                )
                is np.float32
            ):
                score = self._rough_scores
        chunks = [chosen[start : start + length] for start in range(0, len(chosen), length)]
        return np.concatenate(workers.map(partial(score, rows), chunks))

    def winners(self, scores: Floats, *, break_ties: bool) -> Indices:
        """For each row, the class that wins the most pairs."""
        votes = class_scores(scores, len(self.support.counts), break_ties=break_ties)
        if self.precedence is None:
            return votes.argmax(axis=1)  # type: ignore[no-any-return]
        return self.precedence[votes[:, self.precedence].argmax(axis=1)]  # type: ignore[no-any-return]

    def widened(self) -> "KernelModel":
        """The model for rows with one more column, in which the support vectors are zero."""
        assert self.vectors is not None
        assert self.embedding is not None
        centre = self.embedding.centre
        embedding = replace(self.embedding, centre=None if centre is None else np.append(centre, 0))
        vectors = self.vectors.with_column(np.zeros(len(self.vectors)))
        return replace(self, vectors=vectors, embedding=embedding)

    def measure_norms(self) -> Floats:
        """‖w‖ for each score, as the root of Σ coefficientᵢ·(w·supportᵢ)."""
        assert self.vectors is not None
        groups, squares = self.support.groups, []
        for own, part in enumerate(groups):
            rows, total = self.vectors.take(part), np.zeros(len(self.support.coefficients))
            if len(rows):
                is_its_pair = (pair_table(len(groups)) == own).any(axis=0) if len(groups) > 1 else 0
                outputs = (self.scores(rows) - self.intercepts)[:, np.atleast_1d(is_its_pair)]
                total = np.einsum("ji,ij->j", self.support.coefficients[:, part], outputs)
            squares.append(total[:, None])
        return np.asarray(np.maximum(combine(squares)[0], 0) ** 0.5)

    def _from_kernel(self, K: Floats) -> Floats:
        """K has a row for each support vector."""
        table = self.support.coefficients
        return combine([table[:, own] @ K[own] for own in self.support.groups]) + self.intercepts

    def _scores(self, rows: Rows, index: Indices) -> Floats:
        targets = CpuBlock.of(self._matrix.scaling, rows, index, np.float64)
        return self.support.scores(self._in_double, targets) + self.intercepts

    def _rough_scores(self, rows: Rows, index: Indices) -> Floats:
        """Single precision, but double for the rows where its error could change a sign."""
        targets = CpuBlock.of(self._matrix.scaling, rows, index, np.float32)
        scores = self.support.scores(self._in_single, targets) + self.intercepts
        errors = 2.0**-22 * targets.error_bounds()
        if (is_close := (np.abs(scores) / self._coefficient_sums).min(axis=1) <= errors).any():
            scores[is_close] = self._scores(rows, index[is_close])
        return scores

    @cached_property
    def _matrix(self) -> PrunableMatrix:
        assert self.embedding is not None
        assert self.vectors is not None
        return PrunableMatrix(self.embedding, self.vectors)

    @cached_property
    def _uncompiled(self) -> UncompiledKernel:
        assert self.embedding is not None
        assert self.vectors is not None
        return UncompiledKernel(self.embedding, self.vectors)

    @cached_property
    def _in_double(self) -> RowBlock:
        return self._matrix.row_block(np.arange(len(self.support.rows)), np.float64)

    @cached_property
    def _in_single(self) -> RowBlock:
        return self._matrix.row_block(np.arange(len(self.support.rows)), np.float32)

    @cached_property
    def _planes_by_column(self) -> Any:
        return sparse.csr_array(self.planes.T)

    @cached_property
    def _coefficient_sums(self) -> Floats:
        sizes = np.abs(self.support.coefficients)
        sums = [sizes[:, part].sum(axis=1, keepdims=True) for part in self.support.groups]
        return np.asarray(np.maximum(combine(sums)[0], 1e-300))


def stored_planes(planes: Any) -> Any:
    """Sparse rows make sparse planes, and many pairs of them would not fit in memory in full."""
    is_small = planes.shape[0] * planes.shape[1] <= max(DENSE_PLANE_ENTRIES, 8 * planes.nnz)
    return planes.toarray() if is_small else planes
