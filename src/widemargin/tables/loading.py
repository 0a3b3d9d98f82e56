"""Reading a model file of any kind and version."""

import os
import re
from dataclasses import replace

from widemargin.files import liblinear_model, libsvm_model
from widemargin.files.layout import SHEET_ERRORS
from widemargin.files.model_file import ESTIMATOR, TABLE, SavedEstimator, parse_model
from widemargin.files.source import byte_blocks, joined
from widemargin.tables.model import TableModel

_LAYOUTS = {TABLE: TableModel, ESTIMATOR: SavedEstimator}


def read_model(
    path: str | os.PathLike[str], n_columns: int = 0, index_base: int = 1
) -> TableModel | SavedEstimator:
    data = joined(byte_blocks(path))
    if data.startswith(libsvm_model.SIGNATURE):
        return libsvm_model.parse_libsvm_model(data, n_columns, index_base)
    if data.startswith(liblinear_model.SIGNATURE):
        return liblinear_model.parse_liblinear_model(data, n_columns)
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


def from_version_1(model: TableModel) -> TableModel:
    """Make a table model answer as it did. The other models of format 1 need only new defaults.

    A spreadsheet's errors were categories, and a sheet's 1.125 was the category 1.1250.
    """
    schema, encoder = model.schema, model.encoder
    texts = tuple(
        replace(column, levels=tuple(key for key in known if key.lower() in SHEET_ERRORS))
        for column, known in zip(schema.texts, encoder.categories, strict=True)
    )
    if schema.dialect.separator and not schema.dialect.encoding:  # as only a sheet had
        unpadded = re.compile(r"^(-?\d+\.\d{3})0$")
        renamed = ([unpadded.sub(r"\1", key) for key in known] for known in encoder.categories)
        categories = tuple(
            tuple(new) if len(set(new)) == len(new) else old
            for new, old in zip(renamed, encoder.categories, strict=True)
        )
        encoder = replace(encoder, categories=categories)
    return replace(model, schema=replace(schema, texts=texts), encoder=encoder)
