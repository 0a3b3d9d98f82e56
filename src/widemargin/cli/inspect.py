"""`widemargin inspect`: describe a saved model."""

import itertools
import math
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from widemargin.data.rows import Rows
from widemargin.files.model_file import SavedEstimator
from widemargin.runtime.errors import listed
from widemargin.solvers.result import Certificate
from widemargin.tables.loading import read_model
from widemargin.tables.model import TableModel
from widemargin.tables.weights import (
    feature_names,
    learned_scales,
    planes_in_own_units,
    score_names,
)

COLUMNS_SHOWN, CATEGORIES_SHOWN, PLANES_SHOWN = 40, 6, 10


def run(arguments: Namespace) -> int:
    found = read_model(arguments.model)
    if isinstance(found, SavedEstimator):
        model = TableModel.around(found.predictor, found.feature_names, found.first_index)
        extras = {"estimator": found.name, "parameters": found.parameters}
        lines = [f"A saved {found.name}, which takes its numbers unscaled.", str(model)]
    else:
        model, extras, lines = found, {}, [str(found), "", *_column_lines(found)]
    if arguments.json:
        planes = {"planes": list(_planes(model))} if model.predictor.is_linear else {}
        print_json(describe(model) | extras | planes)
    else:
        print(*lines, *_weight_lines(model), sep="\n")
    return 0


def print_json(value: Any) -> None:
    """Infinity and NaN become null."""
    print(msgspec.json.encode(value, enc_hook=lambda array: np.asarray(array).tolist()).decode())


def describe(model: TableModel) -> dict[str, Any]:
    predictor, summary = model.predictor, model.summary
    certificate = predictor.certificate
    task = "outliers" if predictor.finds_outliers else "regression"
    facts = {
        "task": task if model.classes is None else "classification",
        "target": model.target.name,
        "classes": model.classes,
        "kernel": predictor.kernel_name,
        **model.settings,
        "probability": predictor.has_probabilities,
        "threshold": model.threshold,
        "n_features": model.encoder.width,
        "n_support": predictor.n_support,
        "n_cells": predictor.local_model and len(predictor.parts),
        "certificate": certificate and vars(certificate) | _gaps(certificate),
        "columns": list(_columns(model)),
        "learned_scales": learned_scales(model),
    }
    if summary is None:
        return facts
    return facts | {
        "n_rows": summary.n_rows,
        "hard_margin": 1 / predictor.model.norms.max() if math.isinf(summary.C) else None,
        "score": summary.evaluation and summary.evaluation.score,
        "evaluation": summary.evaluation,
        "left_out": summary.omissions,
        "remarks": summary.remarks,
        "tuning": summary.search,
    }


def _gaps(certificate: Certificate) -> dict[str, float]:
    return {"gap": certificate.gap, "relative_gap": certificate.relative_gap}


def _columns(model: TableModel) -> Iterator[dict[str, Any]]:
    schema, encoder = model.schema, model.encoder
    kinds = {column.name: column.kind for column in schema.numbers}
    for place, name in enumerate(schema.number_names):
        yield {
            "name": name,
            "kind": kinds.get(name, "number"),
            "mean": encoder.mean[place],
            "scale": encoder.scale[place],
            "derived": [own.kind for own in encoder.derived if own.column == place],
        }
    for place, (column, known) in enumerate(zip(schema.texts, encoder.categories, strict=True)):
        pooled = encoder.pools.get(place, 0.0)
        yield {"name": column.name, "kind": "text", "categories": known, "pooled_share": pooled}
    for vector in schema.vectors:
        yield {"name": vector.name, "kind": "vector", "n_features": vector.length}
    for text, terms in zip(schema.free_texts, encoder.terms, strict=True):
        yield {"name": text.name, "kind": "free text", "n_features": terms.width}


def _column_lines(model: TableModel) -> Iterator[str]:
    columns = list(_columns(model))
    width = max(len(repr(column["name"])) for column in columns[:COLUMNS_SHOWN])
    for column in columns[:COLUMNS_SHOWN]:
        if (kind := column["kind"]) == "text":
            names = [name or "(missing)" for name in column["categories"]]
            detail = f"{len(names):,} categories: {listed(names, CATEGORIES_SHOWN)}"
            detail += "; and one for the rare ones" * (column["pooled_share"] > 0)
        elif "n_features" in column:
            detail = f"{column['n_features']:,} features"
        else:
            detail = f"mean {column['mean']:.4g}, scale {column['scale']:.4g}"
            detail += ", in days since 1970" * (kind == "date")
            detail += ", in seconds" * (kind == "time of day")
            detail += "".join(f"; {own}" for own in column["derived"])
        yield f"{column['name']!r:<{width}}  {kind:<6}  {detail}"
    if len(columns) > COLUMNS_SHOWN:
        yield f"and {len(columns) - COLUMNS_SHOWN:,} more columns; --json lists them all."


def _planes(model: TableModel) -> Iterator[dict[str, Any]]:
    features: dict[str, None] = {}
    for feature in feature_names(model):  # a column may be named like another's category
        names = (feature + "*" * count for count in itertools.count())
        features[next(name for name in names if name not in features)] = None
    for name, plane, intercept in zip(score_names(model), *planes_in_own_units(model), strict=True):
        weights = dict(zip(features, plane.tolist(), strict=True))
        yield {"score": name, "intercept": intercept, "weights": weights}


def _weight_lines(model: TableModel) -> Iterator[str]:
    if scales := learned_scales(model):
        yield "\nLearned scales, by which each standardised column counts in the distances:"
        yield from _table_lines(list(scales.items()))
    if not model.predictor.is_linear:
        return
    sizes = np.abs(Rows(model.predictor.model.planes[:PLANES_SHOWN]).dense())
    encoder = model.encoder  # a term is known only by its hash, so those come last
    sizes[:, encoder.owners >= len(model.schema.names) - len(encoder.terms)] = -1
    for plane, own in zip(_planes(model), sizes, strict=False):
        weights = list(plane["weights"].items())
        yield f"\nWeights for {plane['score']}, in the file's own units:"
        ranked = [weights[place] for place in np.argsort(-own, kind="stable")]
        yield from _table_lines([("(intercept)", plane["intercept"]), *ranked])
    if (count := len(score_names(model))) > PLANES_SHOWN:
        yield f"\nand {count - PLANES_SHOWN:,} more planes; --json lists them all."


def _table_lines(items: list[tuple[str, float]]) -> Iterator[str]:
    shown = [(repr(name)[1:-1], value) for name, value in items[:COLUMNS_SHOWN]]
    width = max(len(name) for name, _ in shown)
    yield from (f"  {name:<{width}}  {value: .6g}" for name, value in shown)
    if len(items) > len(shown):
        yield f"  and {len(items) - len(shown):,} more; --json lists them all."
