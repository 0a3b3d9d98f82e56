"""The picture of any fitted classifier: its boundary, its band and its support vectors."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widemargin.data.dataset import as_labels
from widemargin.data.rows import Rows, as_rows
from widemargin.models.one_vs_one import leads
from widemargin.plots.figure import BLUE, GREY, INK, ORANGE, literal, new_figure
from widemargin.plots.margin import MAX_POINTS, View, ring, view_of, widest_direction
from widemargin.runtime.arrays import Floats, Indices

GRID = 300  # points along each axis
NAMED_CLASSES = 12  # in the legend


def plot_classifier(model: Any, X: Any, y: ArrayLike) -> Figure:
    """Rows of two columns are drawn as they are. Otherwise the horizontal axis is the score."""
    if not hasattr(model, "predict") or getattr(model, "classes_", None) is None:
        raise TypeError(
            "plot_margin takes what max_margin returned, or a fitted classifier of numbers, "
            f"and not this {type(model).__name__}."
        )
    rows, classes = as_rows(X), np.asarray(model.classes_)
    labels, support = as_labels(y, len(rows)), _support(model, len(rows))
    if not (is_known := np.isin(labels, classes)).all():
        raise ValueError(f"The model has no class {labels.tolist()[is_known.argmin()]!r}.")
    spread = np.linspace(0, len(rows) - 1, min(len(rows), MAX_POINTS)).astype(np.intp)
    shown = spread if support is None or len(support) > MAX_POINTS else np.union1d(spread, support)
    rows, codes = rows.take(shown), (labels[shown, None] == classes).argmax(axis=1)

    def as_given(matrix: Any) -> Any:
        return type(X)(dict(zip(X.columns, matrix.T, strict=True))) if rows.names else matrix

    figure = new_figure(7.5)
    axes, margins = figure.subplots(), _margins(model, as_given(rows.matrix), codes)
    colours = (
        [BLUE, ORANGE] if len(classes) == 2 else colormaps["tab10"](np.arange(len(classes)) % 10)
    )
    if rows.n_columns == 2:
        view = view_of(rows, None)
        _draw_regions(axes, view.points, as_given, model, colours)
    elif margins is None:
        view = view_of(rows, None)
    else:
        view = _by_score(axes, rows, margins, codes if len(classes) == 2 else None)
    for code, (label, colour) in enumerate(zip(classes, colours, strict=True)):
        name = f"class {literal(label)}" if len(classes) <= NAMED_CLASSES else None
        style: dict[str, Any] = {"color": colour, "marker": "o^sDv"[code % 5], "label": name}
        across, up = view.points[codes == code].T
        axes.scatter(across, up, s=28 if len(rows) < 300 else 12, lw=0, **style)
    is_support = np.isin(shown, [] if support is None else support)
    if support is None and margins is not None:
        is_support = margins <= 1 + 1e-3
    is_misplaced = margins is not None and (margins[is_support] > 1.1).any()  # so other rows
    if is_support.any() and not is_misplaced:
        ring(axes, view.points[is_support], "support vector")
    axes.set(xlabel=view.axis_names[0], ylabel=view.axis_names[1])
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(literal(" ".join(repr(_last_step(model)).split())))
    return figure


def _last_step(model: Any) -> Any:
    """The classifier inside any searches and pipelines."""
    if hasattr(model, "best_estimator_"):
        return _last_step(model.best_estimator_)
    return _last_step(model[-1]) if hasattr(model, "steps") else model


def _support(model: Any, n_rows: int) -> Indices | None:
    """The support vectors' places, if it knows them and these can be its training rows."""
    own = vars(_last_step(model))
    return own.get("support_") if own.get("shape_fit_", (None,))[0] == n_rows else None


def _margins(model: Any, X: Any, codes: Indices) -> Floats | None:
    """Each row's functional margin, were it of that class. None if the model is no SVM."""
    if hasattr(model, "best_estimator_"):
        return _margins(model.best_estimator_, X, codes)
    if hasattr(model, "steps"):
        return _margins(model[-1], model[:-1].transform(X) if len(model) > 1 else X, codes)
    is_table = type(model).__name__ == "TableClassifier" and len(model.classes_) == 2
    if not (is_table or "SVC" in type(model).__name__):
        return None
    if is_by_pair := hasattr(model, "decision_function_shape"):
        (model := copy.copy(model)).decision_function_shape = "ovo"
    scores, size = model.decision_function(X).reshape(len(codes), -1), len(model.classes_)
    return (
        leads(scores, codes, size)
        if is_by_pair or size == 2
        else scores[np.arange(len(codes)), codes]
    )


def _draw_regions(
    axes: Axes, points: Floats, as_given: Callable[[Floats], Any], model: Any, colours: Any
) -> None:
    room = 0.08 * np.where((spans := np.ptp(points, axis=0)) > 0, spans, 1.0)
    across, up = np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, GRID).T
    grid = as_given(np.column_stack([own.ravel() for own in np.meshgrid(across, up)]))
    codes = (np.asarray(model.predict(grid))[:, None] == model.classes_).argmax(axis=1)
    regions, levels = codes.reshape(GRID, GRID), np.arange(len(colours) + 1) - 0.5
    axes.pcolormesh(
        across,
        up,
        regions,
        cmap=ListedColormap(colours),
        vmin=levels[0],
        vmax=levels[-1],
        alpha=0.08,
        lw=0,
        rasterized=True,
    )
    if (margins := _margins(model, grid, codes)) is not None and margins.min() < 1:
        heights = margins.reshape(GRID, GRID)
        axes.contourf(across, up, heights, [margins.min() - 1, 1], colors=GREY, alpha=0.25)
        axes.fill([], [], fc=GREY, alpha=0.25, label="band")
    sizes = np.ones_like(regions) if margins is None else np.abs(margins).reshape(GRID, GRID)
    for code in np.unique(codes)[:-1]:  # the margins place the line between the grid's points
        axes.contour(
            across, up, np.where(regions == code, sizes, -sizes), [0], colors=INK, linewidths=1.2
        )
    axes.plot([], [], c=INK, lw=1.2, label="boundary")


def _by_score(axes: Axes, rows: Rows, margins: Floats, codes: Indices | None) -> View:
    """With two classes, given by their `codes`, it is the score. With more, the row's margin."""
    scores = margins if codes is None else margins * (2 * codes - 1)
    axes.axvspan(0 if codes is None else -1, 1, fc=GREY, alpha=0.25, label="band")
    axes.axvline(0, c=INK, lw=1.2, label="boundary")
    across = rows.times(widest_direction(rows, np.zeros(rows.n_columns)))
    name = "functional margin: below 0 is misclassified" if codes is None else "score"
    return View(np.column_stack([scores, across]), (name, "widest direction"), None)
