"""Any fitted model as one immutable value, which makes its predictions and which a file holds."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.tree import Tree
from widemargin.kernels.uncompiled import expect
from widemargin.models.kernel import KernelModel
from widemargin.models.one_vs_one import decisions_from, leads, pair_table
from widemargin.models.probability import Calibration
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import Workers, cached_property, single_threaded_blas
from widemargin.solvers.result import Certificate

Method = TypeVar("Method", bound=Callable[..., Any])

SCORES_AT_ONCE = 1 << 21  # many classes make far more scores than there are rows


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A plane for each class against the rest, or just one."""

    planes: Floats
    intercepts: Floats

    @property
    def n_scores(self) -> int:
        return max(1, math.comb(len(self.planes), 2))

    def values(self, rows: Rows, threads: int) -> Floats:
        """w·x + b for each row and plane."""
        if rows.has_many_empty_columns:  # SciPy would copy all the planes
            rows, columns = rows.without_empty_columns()
            return rows.times(self.planes.T[columns]) + self.intercepts
        with single_threaded_blas() if threads == 1 and len(rows) > 1 else nullcontext():
            return rows.times(self.planes.T) + self.intercepts

    def scores(self, rows: Rows, threads: int = 1) -> Floats:
        """A score for each pair of classes, as in a kernel model: one's value less the other's."""
        values = self.values(rows, threads)
        if len(self.planes) == 1:
            return values
        first, second = pair_table(len(self.planes))
        return values[:, first] - values[:, second]

    @cached_property
    def norms(self) -> Floats:
        """‖w‖ for each score."""
        if len(self.planes) == 1:
            return np.asarray(np.linalg.norm(self.planes, axis=1))
        squares = Rows(self.planes).squared_distances(Rows(self.planes))
        return np.asarray(squares[tuple(pair_table(len(self.planes)))] ** 0.5)


@dataclass(frozen=True, eq=False)
class LocalModel:
    """A row is answered by the model of the cell that it falls in."""

    tree: Tree
    cells: "list[Predictor]"  # each with all the classes, of which the absent ones lose

    def ask(
        self, question: "Callable[[Predictor, Rows, int], Array]", rows: Rows, threads: int
    ) -> Array:
        parts = list(self.tree.cells(rows))
        if len(parts) == 1:
            return question(self.cells[parts[0][0]], rows, threads)
        models = ((len(index), self.cells[cell].kernel_model) for cell, index in parts)
        expect((count, own.vectors) for count, own in models if own and own.vectors)

        def answer(part: tuple[int, Indices]) -> Array:
            return question(self.cells[part[0]], rows.take(part[1]), max(1, threads // len(parts)))

        with single_threaded_blas(), Workers(threads) as workers:
            answers = np.concatenate(workers.map(answer, parts))
        return answers[np.concatenate([index for _, index in parts]).argsort()]


def _routed(method: Method) -> Method:
    """Rows go through any learned scales, and a local model passes them on to its cells."""

    @wraps(method)
    def ask(
        predictor: "Predictor", rows: Rows, threads: int = 1, *rest: Any, **options: Any
    ) -> Any:
        if predictor.scales:
            rows, predictor = predictor.scales.apply(rows), predictor.on_features
        if predictor.local_model is None:
            return method(predictor, rows, threads, *rest, **options)

        def question(cell: Predictor, part: Rows, threads: int) -> Any:
            cell = replace(cell, break_ties=True) if predictor.break_ties else cell
            return method(cell, part, threads, *rest, **options)

        rows.require_width(predictor.n_columns)
        return predictor.local_model.ask(question, rows, threads)

    return cast(Method, ask)


@dataclass(frozen=True, eq=False)
class Predictor:
    """It has one of the three models. With no classes it is a regressor, or else finds outliers."""

    n_columns: int
    classes: Array | None
    certificate: Certificate | None  # a LIBSVM file has none
    calibration: Calibration | None = None
    kernel_model: KernelModel | None = None
    linear_model: LinearModel | None = None
    break_ties: bool = False
    finds_outliers: bool = False
    local_model: LocalModel | None = None
    scales: Scales | None = None  # from the `n_columns` to the features that the model has

    def behind(self, scales: Scales | None) -> "Predictor":
        """This model of features, for rows that have yet to go through their scales."""
        return replace(self, n_columns=scales.n_columns, scales=scales) if scales else self

    @cached_property
    def on_features(self) -> "Predictor":
        """The inverse of `behind`."""
        scales = self.scales
        return replace(self, n_columns=len(scales.factors), scales=None) if scales else self

    def with_classes(self, classes: Array) -> "Predictor":
        """Under other names, in the same order."""
        local = self.local_model
        local = local and replace(local, cells=[cell.with_classes(classes) for cell in local.cells])
        return replace(self, classes=classes, local_model=local)

    @property
    def parts(self) -> "list[Predictor]":
        """The cells of a local model, or else just this."""
        return self.local_model.cells if self.local_model else [self]

    @property
    def n_scores(self) -> int:
        return self.parts[0].model.n_scores

    @property
    def support_rows(self) -> Indices | None:
        """The rows that are support vectors, in any cell."""
        rows = [part.kernel_model.support.rows for part in self.parts if part.kernel_model]
        return np.unique(np.concatenate(rows)) if rows else None

    @property
    def n_support(self) -> int | None:
        return None if (rows := self.support_rows) is None else len(rows)

    @property
    def has_probabilities(self) -> bool:
        return self.parts[0].calibration is not None

    @property
    def model(self) -> KernelModel | LinearModel:
        if (model := self.kernel_model or self.linear_model) is None:
            raise AttributeError(
                "A local model has no single plane or margin, but one for each cell."
            )
        return model

    @property
    def kernel_name(self) -> str:
        model = self.parts[0].model
        if model.planes is not None:
            return "linear"
        assert isinstance(model, KernelModel)
        return model.embedding.kernel.function.name if model.embedding else "precomputed"

    @property
    def is_linear(self) -> bool:
        """Whether each score is one plane in its columns."""
        return self.kernel_name == "linear" and not (self.local_model or self.scales)

    @property
    def uses_norms(self) -> bool:
        scaling = model.embedding if (model := self.parts[0].kernel_model) else None
        return scaling is not None and not self.scales and scaling.kernel.function.uses_norms

    @property
    def kernel_parameters(self) -> dict[str, float]:
        """Those that all the cells share, if it is local."""
        scalings = [part.kernel_model and part.kernel_model.embedding for part in self.parts]
        first, *others = (scaling.kernel.parameters if scaling else {} for scaling in scalings)
        return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}

    def widened(self) -> "Predictor":
        """For rows with one more column, in which the support vectors are zero."""
        if self.kernel_model:
            return replace(
                self, n_columns=self.n_columns + 1, kernel_model=self.kernel_model.widened()
            )
        assert self.local_model is not None
        tree, cells = self.local_model.tree, [cell.widened() for cell in self.parts]
        normals = Rows(tree.normals).with_column(np.zeros(len(tree.offsets))).matrix
        model = LocalModel(replace(tree, normals=normals), cells)
        return replace(self, n_columns=self.n_columns + 1, local_model=model)

    @_routed
    def predict(self, rows: Rows, threads: int = 1) -> Array:
        """Each row's place in `classes`, its value, or -1 for an outlier and +1 otherwise."""
        model, calibration = self.model, self.calibration
        if calibration and calibration.decides:
            return self.scores(rows, threads, calibration.winners)
        if isinstance(model, LinearModel):
            values = self.decisions(rows, threads)
            if self.classes is None:
                return values
            return (values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(axis=1)
        if self.classes is not None:
            winners = partial(model.winners, break_ties=self.break_ties)
            return self.scores(rows, threads, winners, signs_only=not self.break_ties)
        values = self.scores(rows, threads, signs_only=self.finds_outliers)[:, 0]
        return np.where(values < 0, -1, 1) if self.finds_outliers else values

    @_routed
    def decisions(self, rows: Rows, threads: int = 1) -> Floats:
        """A score for each class, or just one score if there are at most two."""
        if self.linear_model:
            rows.require_width(self.n_columns)
            values = self.linear_model.values(rows, threads)
            return values[:, 0] if values.shape[1] == 1 else values
        n_classes = 1 if self.classes is None else len(self.classes)
        return self.scores(rows, threads, partial(decisions_from, n_classes=n_classes))

    @_routed
    def probabilities(self, rows: Rows, threads: int = 1) -> Floats:
        if self.calibration is None:
            raise ValueError("The model has no probabilities. Fit it again with --probability.")
        return self.scores(rows, threads, self.calibration.probabilities)

    @_routed
    def distances(self, rows: Rows, threads: int = 1, threshold: float = 0.0) -> Floats:
        """From the boundary, in the kernel's space.

        With two classes it is positive for the second. With more, it is from the nearest boundary
        of the predicted class.
        """
        if self.classes is None and not self.finds_outliers:
            raise ValueError("A regression model has no boundary to measure distances from.")

        def measure(part: Rows) -> Floats:
            distances = self.pair_distances(part, threads, threshold)
            if self.classes is None or len(self.classes) == 2:
                return distances[:, 0]
            return leads(distances, self.predict(part, threads), len(self.classes))

        return self._in_blocks(rows, measure)

    @_routed
    def pair_distances(self, rows: Rows, threads: int = 1, threshold: float = 0.0) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.scores(rows, threads) - threshold) / self.model.norms

    @_routed
    def scores(
        self,
        rows: Rows,
        threads: int,
        then: Callable[[Floats], Array] = np.asarray,
        **options: bool,
    ) -> Array:
        """A column for each pair of classes, or just one; or what `then` makes of those."""
        return self._in_blocks(rows, lambda part: then(self.model.scores(part, threads, **options)))

    def _in_blocks(self, rows: Rows, job: Callable[[Rows], Array]) -> Array:
        """Many classes have far more scores than answers, so only some rows' are held at once."""
        rows.require_width(self.n_columns)
        length = max(64, SCORES_AT_ONCE // self.model.n_scores)
        if len(rows) <= length or self.model.n_scores == 1:
            return job(rows)
        starts = range(0, len(rows), length)
        return np.concatenate([job(rows.take(slice(start, start + length))) for start in starts])
