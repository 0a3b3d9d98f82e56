"""Reading a model file of any kind."""

import os

from widemargin.files import libsvm_model, saved_estimator
from widemargin.files.model_file import parse_model
from widemargin.files.saved_estimator import SavedEstimator
from widemargin.files.source import byte_blocks, joined
from widemargin.tables import model
from widemargin.tables.migration import from_version_1
from widemargin.tables.model import TableModel

_LAYOUTS = {model.KIND: TableModel, saved_estimator.KIND: SavedEstimator}


def read_model(
    path: str | os.PathLike[str], n_columns: int = 0, index_base: int = 1
) -> TableModel | SavedEstimator:
    data = joined(byte_blocks(path))
    if data.startswith(libsvm_model.SIGNATURE):
        return libsvm_model.parse_libsvm_model(data, n_columns, index_base)
    stored = parse_model(data)
    if stored.kind not in _LAYOUTS:
        raise ValueError(f"The model file holds an unknown kind of model, {stored.kind[:40]!r}.")
    found: TableModel | SavedEstimator = stored.decode(_LAYOUTS[stored.kind])
    return from_version_1(found) if stored.version == 1 and isinstance(found, TableModel) else found


def as_table_model(found: TableModel | SavedEstimator) -> TableModel:
    if isinstance(found, TableModel):
        return found
    if found.predictor.kernel_name == "precomputed":
        raise ValueError("A model with a precomputed kernel cannot be applied to a table.")
    return TableModel.around(found.predictor, found.feature_names, found.first_index)
