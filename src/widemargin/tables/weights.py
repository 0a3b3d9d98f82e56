"""A table model's weights and learned scales, in terms of the file's own columns."""

from collections.abc import Iterator

import numpy as np

from widemargin.data.rows import Rows
from widemargin.models.one_vs_one import class_pairs
from widemargin.runtime.arrays import Floats
from widemargin.tables.model import TableModel

_PARTS = {"weekday": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")}


def planes_in_own_units(model: TableModel) -> tuple[Floats, Floats]:
    """The weights and intercepts, for features that are neither centred nor scaled."""
    encoder, linear = model.encoder, model.predictor.model
    centre, scale = np.zeros(encoder.width), np.ones(encoder.width)
    centre[: len(encoder.mean)], scale[: len(encoder.mean)] = encoder.centre, encoder.scale
    for place, own in enumerate(encoder.vectors, len(encoder.mean) + len(encoder.categories)):
        centre[encoder.owners == place], scale[encoder.owners == place] = own.centre, own.scale
    planes = Rows(linear.planes).dense() / scale
    intercepts = (linear.intercepts - planes @ centre) * model.target_scale + model.target_centre
    return planes * model.target_scale, intercepts


def score_names(model: TableModel) -> list[str]:
    """What each plane speaks for."""
    names = [repr(name) for name in model.target.spellings]
    if not names:
        return ["a usual row" if model.predictor.finds_outliers else repr(model.target.name)]
    if model.predictor.linear_model and len(names) > 2:
        return [f"{name} against the rest" for name in names]
    return [f"{names[one]} against {names[other]}" for one, other in class_pairs(len(names))]


def feature_names(model: TableModel) -> Iterator[str]:
    schema, encoder = model.schema, model.encoder
    yield from (numbers := schema.number_names)
    for place, (column, known) in enumerate(zip(schema.texts, encoder.categories, strict=True)):
        yield from (f"{column.name} = {key or '(missing)'}" for key in known)
        yield from [f"{column.name} = (rare)"] * (place in encoder.pools)
    for vector in schema.vectors:
        yield from (f"{vector.name}[{place}]" for place in range(vector.length))
    for text, own in zip(schema.free_texts, encoder.terms, strict=True):
        yield from (f"{text.name}: term {term}" for term in own.terms.tolist())
    for feature in encoder.derived:
        circle = f"cosine of {feature.kind}", f"sine of {feature.kind}"
        parts = ("missing",) if feature.width == 1 else _PARTS.get(feature.kind, circle)
        yield from (f"{numbers[feature.column]}: {part}" for part in parts)


def learned_scales(model: TableModel) -> dict[str, float] | None:
    """For each column, the root of its features' summed squared factors; the largest first."""
    if (scales := model.predictor.scales) is None:
        return None
    names = model.schema.names
    sizes = np.bincount(model.encoder.owners[scales.columns], scales.factors**2, len(names)) ** 0.5
    return {names[place]: float(sizes[place]) for place in np.argsort(-sizes, kind="stable")}
