"""Writing any model in any format."""

import os
from dataclasses import replace

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.files.atomic import check_not_data
from widemargin.files.liblinear_model import write_liblinear_model
from widemargin.files.libsvm_model import write_libsvm_model
from widemargin.files.model_file import ESTIMATOR, TABLE, SavedEstimator, write_model
from widemargin.models.predictor import LinearModel
from widemargin.runtime.errors import listed
from widemargin.tables.model import TableModel
from widemargin.tables.weights import planes_in_own_units

FORMATS = ("widemargin", "onnx", "libsvm", "liblinear")


def write_as(path: str | os.PathLike[str], model: TableModel | SavedEstimator, format: str) -> None:
    if format not in FORMATS:
        raise ValueError(f"format must be one of {listed(FORMATS, 4)}, not {format!r}.")
    check_not_data(path)
    if format == "widemargin":
        write_model(path, TABLE if isinstance(model, TableModel) else ESTIMATOR, model)
    elif format == "onnx":
        from widemargin.export.onnx_model import write_onnx  # which needs the extra

        write_onnx(path, model)
    else:
        write = write_libsvm_model if format == "libsvm" else write_liblinear_model
        write(path, _on_bare_numbers(model) if isinstance(model, TableModel) else model)


def _on_bare_numbers(table: TableModel) -> SavedEstimator:
    """The same function of the file's own numbers, if it needs no encoding."""
    schema, encoder, predictor = table.schema, table.encoder, table.predictor
    is_scaled = encoder.centre.any() or (encoder.scale != 1).any() or table.target_scale != 1
    is_encoded = encoder.width > len(encoder.mean) or encoder.is_capped.any() or predictor.scales
    has_dates = any(column.kind != "number" for column in schema.numbers)
    if (
        is_encoded
        or has_dates
        or ((is_scaled or table.target_centre) and not predictor.linear_model)
    ):
        raise ValueError(
            "LIBSVM's and LIBLINEAR's formats have no place for a table model's encoding. "
            "Export it to ONNX, or fit columns of plain numbers with --no-scale."
        )
    width, first_index, places = encoder.width, None, np.arange(encoder.width)
    if schema.indices is not None:  # the model has only those that the file used
        first_index, places = schema.first_index, schema.indices - schema.first_index
        width = int(places[-1]) + 1
    spread = sparse.eye_array(width, format="csr")[places]
    if predictor.calibration and table.threshold is not None:
        predictor = replace(predictor, calibration=None)  # which would move the boundary back
    if predictor.linear_model:
        planes, intercepts = planes_in_own_units(table)
        model = LinearModel(planes @ spread, intercepts - (table.threshold or 0.0))
        predictor = replace(predictor, linear_model=model)
    elif (own := predictor.kernel_model) and own.vectors is not None:
        vectors = Rows(sparse.csr_array(own.vectors.matrix @ spread).sorted_indices())
        own = replace(own, vectors=vectors, intercepts=own.intercepts - (table.threshold or 0.0))
        own = replace(own, planes=None if own.planes is None else own.planes @ spread)
        predictor = replace(predictor, kernel_model=own)
    name = "OneClassSVM" if predictor.finds_outliers else ""
    return SavedEstimator(
        name, {}, replace(predictor, n_columns=width), {}, first_index=first_index
    )
