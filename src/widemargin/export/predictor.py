"""A `Predictor` as ONNX nodes. A model that is not local counts as one cell."""

from typing import Any, NamedTuple

import numpy as np

from widemargin.data.rows import CANCELLED, Rows
from widemargin.data.tree import Tree
from widemargin.export.graph import Graph
from widemargin.kernels.functions import FAR, Kernel
from widemargin.models.kernel import KernelModel
from widemargin.models.one_vs_one import pair_places, pair_table
from widemargin.models.predictor import LinearModel, Predictor
from widemargin.models.probability import FLOOR
from widemargin.models.scales import Scales

BLOCK_VALUES, MOST_ROWS = 1 << 23, 4096  # in the largest tensor, and in a block of rows


class Answers(NamedTuple):
    predictions: Any  # class codes, values, or ±1
    decisions: Any
    pair_scores: Any
    probabilities: Any = None


def block_rows(predictor: Predictor) -> int:
    """How many rows to answer at once."""
    sizes = [
        predictor.n_columns,
        len(predictor.classes if predictor.classes is not None else "") ** 2,
    ]
    for model in filter(None, (cell.kernel_model for cell in predictor.parts)):
        if model.embedding and model.vectors:
            n_far = np.count_nonzero(model.embedding.half_norms(model.vectors) > FAR[np.float64])
            sizes += [len(model.vectors), int(n_far) * model.vectors.n_columns]
    return min(MOST_ROWS, 1 + BLOCK_VALUES // max(sizes))


def answers(predictor: Predictor, X: Any) -> Answers:
    graph: Graph = X.graph
    if predictor.scales:
        X, predictor = _features(predictor.scales, X), predictor.on_features
    size, first = 1 if predictor.classes is None else len(predictor.classes), predictor.parts[0]
    cells = _locate(predictor.local_model.tree, X) if predictor.local_model else None
    if isinstance(model := first.model, LinearModel):
        values = X @ model.planes.T + model.intercepts
        one, other = pair_table(size)
        scores = values.take(one, 1) - values.take(other, 1) if size > 2 else values
    elif cells is None:
        scores = _scores(predictor.parts, graph.tensor(0), X)
    else:
        present = cells.apply("Unique")

        def score_cell(turn: Any) -> list[Any]:
            rows = (cells == (cell := present.take(turn))).apply("NonZero", dtype=np.int64).take(0)
            return [rows, _scores(predictor.parts, cell, X.take(rows))]

        rows, scores = graph.stacked(present.n_rows, score_cell)
        scores = scores.apply("ScatterND", rows.expand(1), scores)

    decisions = predictions = scores.take(0, 1)
    if predictor.finds_outliers:
        predictions = 1 - 2 * (decisions < 0).astype(np.int64)
    elif isinstance(model, LinearModel) and size > 1:
        predictions = values.argmax() if size > 2 else (decisions > 0).astype(np.int64)
        decisions = values if size > 2 else decisions
    elif size > 1:
        assert isinstance(model, KernelModel)
        order = np.arange(size) if model.precedence is None else model.precedence
        votes = _class_scores(scores, size, break_ties=predictor.break_ties)
        predictions = graph.tensor(order).take(votes.take(order, 1).argmax())
        decisions = _class_scores(scores, size, break_ties=True) if size > 2 else decisions
    if (calibration := first.calibration) is None:
        return Answers(predictions, decisions, scores)

    def each_rows(name: str) -> Any:
        table = graph.tensor([getattr(cell.calibration, name) for cell in predictor.parts])
        return table if cells is None else table.take(cells)

    probabilities = _probabilities(scores * each_rows("slopes") + each_rows("offsets"), size)
    if calibration.decides:
        weights = 1.0 if calibration.class_weights is None else each_rows("class_weights")
        predictions = (probabilities * weights).argmax()
    return Answers(predictions, decisions, scores, probabilities)


def _features(scales: Scales, X: Any) -> Any:
    graph, count, blocks = X.graph, len(scales.owners), []
    if count:
        values, (n_curved, n_knots) = X.take(scales.curved, 1), scales.knots.shape
        places = graph.tensor(np.arange(n_curved) * (n_knots + 1))
        for knots in scales.knots.T:
            places = places + (values >= knots)
        gaps = np.diff(scales.knots)
        slopes = np.pad(np.diff(scales.heights) / np.where(gaps > 0, gaps, 1), ((0, 0), (1, 1)))
        tables = (np.pad(own, ((0, 0), (1, 0)), "edge") for own in (scales.knots, scales.heights))
        knot, height, slope = (graph.tensor(own.ravel()).take(places) for own in (*tables, slopes))
        stretches = (slope * (values - knot) + height).take(scales.owners, 1)
        curves = zip(scales.knots, scales.heights, strict=True)
        zeros = np.array([np.interp(0.0, *curve) for curve in curves])[scales.owners]
        ends = scales.lows, scales.highs
        blocks.append(stretches.clip(*ends) - zeros.clip(*ends))
    if len(scales.straight):
        blocks.append(X.take(scales.straight, 1))
    return graph.concatenate(blocks) * scales.factors


def _locate(tree: Tree, X: Any) -> Any:
    """Each row's cell. A row that has reached it waits there, on a node that leads to itself."""
    graph, n_cuts, depths = X.graph, len(tree.offsets), np.ones(len(tree.offsets), np.intp)
    for node, children in enumerate(tree.children):
        depths[children[children >= 0]] = depths[node] + 1
    leaves = (n_cuts + np.arange(tree.n_cells)).repeat(2)
    links = np.append(np.where(tree.children < 0, n_cuts + ~tree.children, tree.children), leaves)
    normals = graph.tensor(np.pad(tree.normals.toarray(), ((0, tree.n_cells), (0, 0))))
    offsets, links = graph.tensor(np.pad(tree.offsets, (0, tree.n_cells))), graph.tensor(links)
    nodes = graph.tensor(0).apply("Expand", X.n_rows.reshape(1))
    for _ in range(depths.max(initial=0)):
        is_right = (X * normals.take(nodes)).sum(1) >= offsets.take(nodes)
        nodes = links.take(2 * nodes + is_right)
    return nodes - n_cuts


def _scores(cells: list[Predictor], cell: Any, X: Any) -> Any:
    """By one cell's model, with a column for each pair of classes."""
    graph, models = X.graph, [own.kernel_model for own in cells if own.kernel_model]

    def own(values: list[Any]) -> Any:
        return graph.tensor(values).take(cell)

    intercepts = own([model.intercepts for model in models])
    width = cells[0].n_columns
    if models[0].planes is not None:
        graph.require_room(8 * width * models[0].n_scores * len(models))
        return X @ own([Rows(model.planes).dense().T for model in models]) + intercepts

    counts = [len(model.support.rows) for model in models]
    graph.require_room(8 * width * sum(counts))
    scalings = [model.embedding for model in models if model.embedding]
    centres = [np.zeros(width) if each.centre is None else each.centre for each in scalings]
    factors = [each.kernel.row_scale for each in scalings]
    raw = (model.vectors.dense() for model in models if model.vectors is not None)
    scaled = np.vstack([(V - c) * f for V, c, f in zip(raw, centres, factors, strict=True)])
    half_norms = np.einsum("ij,ij->i", scaled, scaled) / 2
    start, edges = own(np.cumsum([0, *counts]).tolist()), own([m.support.edges for m in models])

    def part(table: Any) -> Any:
        return (
            graph.tensor(table).between(start, start + own(counts))
            if len(models) > 1
            else graph.tensor(table)
        )

    Z = (X - own(centres)) * own(factors)
    is_far = bool((half_norms > FAR[np.float64]).any())
    K = _kernel(scalings[0].kernel, part(scaled), part(half_norms[:, None]), Z, is_far=is_far)
    coefficients = part(np.hstack([model.support.coefficients for model in models]).T)
    sums = []
    for group in range(n_groups := len(models[0].support.groups)):
        ends = edges.take(group), edges.take(group + 1)
        sums.append(coefficients.between(*ends).T @ K.between(*ends))
    if n_groups == 1:
        return sums[0].T + intercepts
    table, (first, second) = graph.concatenate(sums, 0), pair_table(n_groups)
    places = first * (n_groups - 1) + second - 1, second * (n_groups - 1) + first
    return (table.take(places[0]) + table.take(places[1])).T + intercepts


def _kernel(kernel: Kernel, vectors: Any, half_norms: Any, Z: Any, *, is_far: bool) -> Any:
    """With a row for each vector."""
    products, others = vectors @ Z.T, (Z * Z).sum(1) / 2
    K = kernel.function.on_arrays(kernel, products, half_norms, others)
    if not (is_far and kernel.function.decays):
        return K
    # Close pairs that lie far out get their distance from their differences.
    is_lost = (products > (1 - CANCELLED) * (half_norms + others)) & (half_norms > FAR[np.float64])
    pairs = is_lost.apply("NonZero", dtype=np.int64)
    gaps = vectors.take(pairs.take(0)) - Z.take(pairs.take(1))
    exact = kernel.function.on_arrays(kernel, (gaps * gaps).sum(1) / -2, 0.0, 0.0)
    return K.apply("ScatterND", pairs.T, exact)


def _against_each(scores: Any, size: int) -> Any:
    """For each row, class and other class, their pair's score in favour of the first."""
    one, other = np.indices((size, size))
    places = np.where(one == other, 0, pair_places(one, other, size))
    return scores.take(places, 1) * np.sign(other - one)


def _class_scores(scores: Any, size: int, *, break_ties: bool) -> Any:
    """See `class_scores`."""
    if size == 2:
        return scores.graph.concatenate([scores < 0, scores >= 0]).astype(np.float64)
    leads, wins_ties = _against_each(scores, size), np.tri(size, k=-1)
    wins = ((leads > 0) + (leads == 0) * (wins_ties.T if break_ties else wins_ties)).sum(2)
    if not break_ties:
        return wins
    return wins + (confidence := leads.sum(2)) / (3 * (confidence.apply("Abs") + 1))


def _probabilities(logits: Any, size: int) -> Any:
    """See `Calibration`. ONNX has no linear solver, so this is Gauss-Jordan elimination."""
    graph, identity = logits.graph, np.eye(size)
    logits = logits * [-1.0, 1.0] if size == 2 else _against_each(logits, size)
    wins = (0.5 + 0.5 * np.tanh(logits / 2)).clip(FLOOR, 1 - FLOOR)
    if size == 2:
        return wins
    losses = (wins := wins * (1 - identity)).apply("Transpose", perm=[0, 2, 1])
    form = 1 - wins * losses + (losses * losses).sum(2, keepdims=True) * identity
    system = graph.concatenate([form, form.take([0], 2) * 0 + 1], 2)
    for k in range(size):
        row = system.take([k], 1)
        system = system - (system.take([k], 2) - identity[:, [k]]) * (row / row.take([k], 2))
    shares = np.maximum(system.take(size, 2), FLOOR**2)
    return shares / shares.sum(1, keepdims=True)
