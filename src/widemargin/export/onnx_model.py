"""A whole model as an ONNX file, in double precision throughout."""

import json
import os
from functools import partial
from typing import Any

import numpy as np

from widemargin.export.encoding import encoded, table_inputs
from widemargin.export.graph import Graph
from widemargin.export.predictor import Answers, answers, block_rows
from widemargin.files.atomic import replacing
from widemargin.files.model_file import SavedEstimator
from widemargin.tables.model import TableModel


def write_onnx(path: str | os.PathLike[str], model: TableModel | SavedEstimator) -> None:
    """The outputs are the prediction and, if the model has them, its scores and probabilities."""
    if model.predictor.kernel_name == "precomputed":
        raise ValueError("ONNX export needs a built-in kernel, and not a precomputed one.")
    if isinstance(model, TableModel):
        graph, predictor = Graph(model.schema.names), model.widest_predictor
        inputs, answer = table_inputs(model, graph), partial(_table_answers, model)
    else:
        graph, predictor = Graph(["X"]), model.predictor
        inputs = [graph.input("X", np.float64, predictor.n_columns)]
        answer = partial(_answers, model)

    def answer_block(turn: Any) -> list[Any]:
        found = answer([own.between(turn * length, (turn + 1) * length) for own in inputs])
        return [
            own
            for own in (found.predictions, found.decisions, found.probabilities)
            if own is not None
        ]

    length = block_rows(predictor)  # so that memory does not grow with the rows
    n_blocks = np.maximum((inputs[0].n_rows + length - 1) / length, 1)
    predictions, scores, *shares = graph.stacked(n_blocks, answer_block)
    outputs, facts = {"prediction": (predictions, list[int]())}, {}
    if (classes := predictor.classes) is not None:
        labels = np.array(classes.tolist())
        labels = labels.astype(str).astype(object) if labels.dtype.kind not in "biuf" else labels
        outputs["prediction"] = graph.tensor(labels).take(predictions), []
        n_scores = predictor.n_scores if _is_by_pair(model) else len(classes)
        outputs["score"] = scores, [n_scores] * (len(classes) > 2)
        if shares:
            outputs["probability"] = shares[0], [len(classes)]
        facts["classes"] = json.dumps(labels.tolist())
    elif predictor.finds_outliers:
        outputs["score"] = scores, []
    with replacing(path) as stream:
        stream.write(graph.serialised(outputs, **facts))


def _is_by_pair(model: TableModel | SavedEstimator) -> bool:
    shape = (
        model.parameters.get("decision_function_shape")
        if isinstance(model, SavedEstimator)
        else None
    )
    return shape == "ovo" and model.predictor.n_scores > 1


def _answers(model: SavedEstimator, inputs: list[Any]) -> Answers:
    found = answers(model.predictor, inputs[0])
    return found._replace(decisions=found.pair_scores) if _is_by_pair(model) else found


def _table_answers(model: TableModel, inputs: list[Any]) -> Answers:
    """See `TableModel.answers`."""
    found = answers(model.widest_predictor, encoded(model, inputs))
    if model.threshold is not None:
        return found._replace(predictions=(found.decisions > model.threshold).astype(np.int64))
    if model.classes is not None or model.predictor.finds_outliers:
        return found
    return found._replace(predictions=found.predictions * model.target_scale + model.target_centre)
