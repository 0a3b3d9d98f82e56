"""A model that takes raw tables: its columns, their encoding, and the SVM behind them."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.distributed.collections import collected, lazy_on_dask
from widemargin.files.libsvm_data import MAX_INDEX
from widemargin.files.reader import read_whole
from widemargin.files.table import Reading
from widemargin.models.contributions import Contributions, contributions
from widemargin.models.predictor import Predictor
from widemargin.models.validation import check_predictor, require
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import listed, warn
from widemargin.runtime.threads import cached_property, thread_count
from widemargin.solvers.result import Status
from widemargin.tables.audit import Audit
from widemargin.tables.columns import NumberColumn, Schema
from widemargin.tables.encoder import Encoder
from widemargin.tables.records import RecordReader, as_columns, as_records
from widemargin.tables.summary import Summary
from widemargin.tables.target import LIBSVM_TARGET, Target
from widemargin.tables.text import BUCKETS


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """What `fit_table` returns. `print` it for a summary.

    Its methods take a data frame, a path, a record (a dict of one row's values) or a list of
    records, and match the columns by name. They warn of unseen categories and of rows far outside
    the training range. For a file they also take `header`, `separator`, `decimal`, `day_first`,
    `encoding`, `sheet` and `missing`, as `fit_table` does, and a LIBSVM file's `index_base`.

    Attributes
    ----------
    summary : Summary
        The held-out score is ``summary.evaluation.score``.
    threshold : float or None
        If it was tuned for a metric, the score above which the second of two classes is predicted.
    """

    schema: Schema
    encoder: Encoder
    target: Target
    predictor: Predictor
    target_centre: float = 0.0
    target_scale: float = 1.0
    summary: Summary | None = None
    threshold: float | None = None  # of the score, above which the second of two classes wins

    @classmethod
    def around(
        cls, predictor: Predictor, names: Array | None = None, first_index: int | None = None
    ) -> "TableModel":
        """For a model that was fitted on bare numbers."""
        if names is None:
            model = predictor.parts[0].kernel_model
            vectors = model.vectors if model else None
            is_sparse = vectors is None or vectors.is_sparse
            schema = Schema(
                indices=np.arange(predictor.n_columns) + (first_index != 0),
                is_sparse=is_sparse,
                is_positional=first_index is None,
                counts_other_indices=predictor.uses_norms,
            )
        else:
            schema = Schema(tuple(NumberColumn(str(name)) for name in names))
        classes = predictor.classes
        target = (
            Target(LIBSVM_TARGET) if classes is None else Target.of_classes(LIBSVM_TARGET, classes)
        )
        return cls(schema, Encoder.identity(predictor.n_columns), target, predictor)

    @property
    def classes(self) -> Array | None:
        """In the order of `predict_proba`'s columns. None for regression."""
        return self.target.classes

    @lazy_on_dask
    def predict(self, data: Any, **reading: Any) -> Array:
        """Each row's class; its value in the target's own units; or -1 for an anomaly, else 1."""
        answers = self.answers(self._rows(data, reading)[0])
        return answers if self.classes is None else self.classes[answers]

    @lazy_on_dask
    def predict_proba(self, data: Any, **reading: Any) -> Floats:
        """The probability of each class, if fitted with ``probability=True``."""
        rows = self._rows(data, reading)[0]
        return self.predictor_for(rows).probabilities(rows, thread_count())

    @lazy_on_dask
    def decision_function(self, data: Any, **reading: Any) -> Floats:
        """A score for each class, or just one that is above `threshold` (or 0) for the second."""
        if self.classes is None and not self.predictor.finds_outliers:
            raise ValueError("A regression model has no scores but its predictions.")
        rows = self._rows(data, reading)[0]
        return self.predictor_for(rows).decisions(rows, thread_count())

    @lazy_on_dask
    def anomaly_score(self, data: Any, **reading: Any) -> Floats:
        """It rises with how unlike the training rows a row is: above 0 if flagged, and up to 1."""
        return self.anomaly_scores(self._rows(data, reading)[0])

    @lazy_on_dask
    def signed_distance(self, data: Any, **reading: Any) -> Floats:
        """From the boundary, positive for the second of two classes.

        With more, it is the distance to the nearest boundary of the predicted class.
        """
        rows = self._rows(data, reading)[0]
        return self.predictor_for(rows).distances(rows, thread_count(), self.threshold or 0.0)

    def transform(self, data: Any, **reading: Any) -> Any:
        """The encoded rows, as the SVM sees them: an array, or CSR if they are mostly zeros.

        If indices that the model lacks count in its distances, a last column holds their length.
        """
        rows = self._rows(data, reading)[0]
        if self.predictor.scales:
            rows = self.predictor.scales.apply(rows)
        if self.schema.counts_other_indices and rows.n_columns == self.encoder.width:
            rows = rows.with_column(np.zeros(len(rows)))
        matrix = rows.matrix
        if sparse.issparse(matrix):  # scikit-learn's SVMs take only 32-bit indices
            matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
        return matrix

    def score(self, data: Any, **reading: Any) -> float:
        """Accuracy or R², on data that has the target column."""
        audit = self._rows(data, reading, is_scored=True)[1]
        if audit.score is None:
            raise ValueError(f"The data has no labels to score by in column {self.target.name!r}.")
        return audit.score

    def explain(self, data: Any, baseline: Any = None, **reading: Any) -> Contributions:
        """Each column's contribution to each row's score, against a typical row or this record."""
        given = None if baseline is None else self._rows(baseline, {})[0]
        if given is not None and len(given) > 1:
            raise ValueError(f"The baseline must be one record, and not {len(given):,}.")
        reference = None if given is None else given.dense()[0]
        return self.contributions(self._rows(data, reading)[0], baseline=reference)

    def save(self, path: str | os.PathLike[str], format: str = "widemargin") -> None:
        """Write the model file, or export to another format. See `widemargin.save`."""
        from widemargin import save

        save(self, path, format)

    def contributions(
        self, rows: Rows, threads: int | None = None, baseline: Floats | None = None
    ) -> Contributions:
        """For encoded rows. They are in the target's units, or those of the anomaly score."""
        predictor, names, owners = self.predictor_for(rows), self.schema.names, self.encoder.owners
        # Learned scales bend a column, and a skewed one's mean may lie where no row does.
        typical: Any = self.encoder.typical_row(by_medians=predictor.scales is not None)
        typical = typical * (not self.schema.is_sparse) if baseline is None else baseline
        if rows.n_columns > len(owners):
            names, owners = [*names, "other indices"], np.append(owners, len(names))
            typical = np.append(typical, 0)
        typical = None if np.isnan(typical).any() else typical
        found = contributions(predictor, rows, typical, owners, names, thread_count(threads))
        if predictor.finds_outliers:
            return found.in_units(-1 / self._boundary_level, 0.0)
        return found.in_units(self.target_scale, self.target_centre)

    def answers(self, rows: Rows, threads: int | None = None) -> Array:
        """For encoded rows, the class codes or the values."""
        predictor, threads = self.predictor_for(rows), thread_count(threads)
        if self.threshold is not None:
            return (predictor.decisions(rows, threads) > self.threshold).astype(np.intp)
        answers = predictor.predict(rows, threads)
        if self.classes is not None or self.predictor.finds_outliers:
            return answers
        return answers * self.target_scale + self.target_centre

    def anomaly_scores(self, rows: Rows, threads: int | None = None) -> Floats:
        """For encoded rows, how far the kernel sum falls short of the boundary's, as its share."""
        if not (predictor := self.predictor_for(rows)).finds_outliers:
            raise ValueError("The model finds no anomalies. Fit one with --task anomaly.")
        return -predictor.decisions(rows, thread_count(threads)) / self._boundary_level

    def predictor_for(self, rows: Rows) -> Predictor:
        """Encoded rows have one more column if the data has indices that the model lacks."""
        return self.widest_predictor if rows.n_columns > self.encoder.width else self.predictor

    @cached_property
    def widest_predictor(self) -> Predictor:
        """The one for what `transform` gives."""
        return self.predictor.widened() if self.schema.counts_other_indices else self.predictor

    def check(self) -> None:
        """Refuse parts that do not fit together, as only a tampered file can have."""
        check_predictor(self.predictor)
        encoder, schema, classes = self.encoder, self.schema, self.predictor.classes
        arrays = encoder.mean, encoder.centre, encoder.scale, encoder.least, encoder.most
        require(schema.indices is None or (schema.indices.ndim == 1 and schema.indices.size))
        require(schema.indices is None or 0 <= schema.indices[0] <= schema.indices[-1] <= MAX_INDEX)
        require(schema.indices is None or (np.diff(schema.indices) > 0).all())
        require(
            all(
                array.shape == (len(schema.number_names),) for array in (*arrays, encoder.is_capped)
            )
        )
        require(not (schema.is_sparse and encoder.is_capped.any()))
        require(len(encoder.categories) == len(schema.texts))
        require([own.width for own in encoder.vectors] == [own.length for own in schema.vectors])
        require(all(own.mean.shape == own.centre.shape == (own.width,) for own in encoder.vectors))
        require(len(encoder.terms) == len(schema.free_texts))
        require(all(own.terms.shape == own.idf.shape == (own.width,) for own in encoder.terms))
        require(all(((own.terms >= 0) & (own.terms < 2 * BUCKETS)).all() for own in encoder.terms))
        require(all(0 <= own.column < len(schema.numbers) for own in encoder.derived))
        require(self.threshold is None or len(self.target.spellings) == 2)
        require(set(encoder.pools) <= set(range(len(schema.texts))))
        require(encoder.shares is None or encoder.shares.shape == (encoder.category_edges[-1],))
        require(encoder.medians is None or encoder.medians.shape == encoder.mean.shape)
        require(not schema.counts_other_indices or self.predictor.uses_norms)
        require(encoder.width == self.predictor.n_columns)
        require(np.array_equal(self.classes, classes))  # type: ignore[arg-type]
        require(len(self.target.spellings) == (0 if classes is None else len(classes)))

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        return f"<TableModel: {next(self._lines())}>"

    def _blank(self, _: Any) -> dict[str, list[float | None]]:
        """One row of input."""
        return {name: [0.0 if self.schema.is_sparse else None] for name in self.schema.names}

    def _rows(
        self, data: Any, reading: dict[str, Any], *, is_scored: bool = False
    ) -> tuple[Rows, Audit]:
        audit = Audit(self.schema, self.encoder, self.target, Reading(**reading))
        records = as_records(data, self.schema)
        if records and not (is_scored or reading) and (found := self._record_reader.read(records)):
            rows = audit.encode_cells(*found)
        else:
            data = as_columns(records) if records else collected(data)[0]
            rows = audit.encode(batch := read_whole(data, audit.reading, self.schema.expected))
            if is_scored:
                audit.compare(batch, self.answers(rows))
        for notice in audit.notices:
            warn(notice)
        return rows, audit

    @property
    def _boundary_level(self) -> float:
        """The kernel sum at the boundary, which is the unit of an anomaly score."""
        return abs(float(self.predictor.model.intercepts[0])) or 1.0

    @cached_property
    def _record_reader(self) -> RecordReader:
        return RecordReader(self.schema)

    def _lines(self) -> Iterator[str]:
        predictor, summary, spellings = self.predictor, self.summary, self.target.spellings
        if self.classes is not None:
            shown = listed(spellings, 6)
            yield f"Classification of {self.target.name!r} into {len(spellings)} classes: {shown}."
        else:
            yield (
                "Outlier detection."
                if predictor.finds_outliers
                else f"Regression of {self.target.name!r}."
            )
        rows = f"{summary.n_rows:,} rows; " if summary else ""
        schema, width = self.schema, self.encoder.width
        others = {"vector": schema.vectors, "free-text": schema.free_texts}
        counts = "".join(f", {len(own):,} {kind}" for kind, own in others.items() if own)
        yield (
            f"{rows}{len(self.encoder.mean):,} number{counts} and {len(schema.texts):,} text "
            f"columns make {width:,} feature{'s' * (width > 1)}."
        )
        settings = ", ".join(f"{name} = {value:.4g}" for name, value in self.settings.items())
        parts = [f"Kernel {predictor.kernel_name}" + f" with {settings}" * bool(settings)]
        if summary and math.isinf(summary.C):
            parts.append(f"hard margin {1 / predictor.model.norms.max():.6g}")
        if predictor.local_model:
            parts.append(f"local, with an SVM for each of {len(predictor.parts):,} cells")
        if (n_support := predictor.n_support) is not None:
            parts.append(f"{n_support:,} support vectors")
        if certificate := predictor.certificate:
            parts.append("in their own cells, " * bool(predictor.local_model) + certificate.summary)
        yield "; ".join(parts) + "."
        if certificate and certificate.status != Status.OPTIMAL:
            yield certificate.shortfall
        if summary:
            yield from summary.lines()

    @property
    def settings(self) -> dict[str, float]:
        """C or nu, epsilon and the kernel's parameters, as far as they apply and are known."""
        settings = {}
        if self.summary and self.summary.nu:
            settings["nu"] = self.summary.nu
        elif self.summary and math.isfinite(self.summary.C):
            settings["C"] = self.summary.C
        settings |= self.predictor.kernel_parameters
        if self.summary and self.summary.epsilon is not None:
            settings["epsilon"] = self.summary.epsilon
        return settings
