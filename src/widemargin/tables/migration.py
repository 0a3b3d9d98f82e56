"""Table models of format 1, made to answer as they did. Its other models need only new defaults."""

import re
from dataclasses import replace

from widemargin.files.layout import SHEET_ERRORS
from widemargin.tables.model import TableModel


def from_version_1(model: TableModel) -> TableModel:
    """A spreadsheet's errors were categories, and a sheet's 1.125 was the category 1.1250."""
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
