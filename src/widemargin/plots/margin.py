"""The picture of a margin, or of the witness that there is none."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widemargin.data.dataset import two_classes
from widemargin.data.rows import Rows, as_rows
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.models.margin import MarginResult
from widemargin.plots.figure import BLUE, GREY, INK, ORANGE, literal, new_figure
from widemargin.runtime.arrays import Array, Floats

MAX_POINTS = 5000  # drawn besides the support or witness; more would only overprint
CLOSE_UP_BELOW = 0.04  # the share of the picture's width at which the band gets its own panel


@dataclass(frozen=True)
class View:
    """Rows in two coordinates, chosen so that distances to the plane stay true."""

    points: Floats
    axis_names: tuple[str, str]
    plane: Hyperplane | None


def plot_margin(result: Any, X: Any, y: ArrayLike) -> Figure:
    """Draw the plane, the band, and the support vectors with their projections; or the witness.

    Two-dimensional data is drawn as it is. Otherwise the horizontal axis runs along the normal,
    or is a classifier's score.

    Parameters
    ----------
    result : MarginResult or classifier
        What `max_margin` returned; or any fitted classifier, whose boundary may be curved.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The data that it was given.
    """
    if not isinstance(result, MarginResult):
        from widemargin.plots.classifier import plot_classifier  # which builds on this module

        return plot_classifier(result, X, y)
    rows = as_rows(X)
    title = _title(result)
    if result.hyperplane is not None:  # the band is drawn in Euclidean distances, whatever the norm
        result = replace(result, margin=1 / result.hyperplane.norm)
    _, signs = two_classes(y, len(rows))
    key_rows = result.key_rows
    if key_rows is not None and key_rows.max() >= len(rows):
        raise ValueError("X has fewer rows than the data that was solved.")
    key_rows = np.empty(0, np.intp) if key_rows is None else key_rows
    spread = np.linspace(0, len(rows) - 1, min(len(rows), MAX_POINTS)).astype(np.intp)
    shown = np.union1d(spread, key_rows)
    view, is_key = view_of(rows.take(shown), result.hyperplane), np.isin(shown, key_rows)

    views = [view]
    if result.margin is not None and view.plane is not None:
        extent = np.ptp(view.plane.signed_distance(view.points))
        if 2 * result.margin < CLOSE_UP_BELOW * extent:
            views.append(_along_normal(Rows(view.points), view.plane))
    figure = new_figure(3 + 4.5 * len(views))
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    for axes, panel in zip(panels, views, strict=True):
        draw_rows(axes, panel, signs[shown], result.classes)
        if result.margin is not None:
            _draw_margin(axes, panel, is_key, result.margin)
        elif result.witness is not None:
            weights = result.witness.weights * (signs[key_rows] > 0)
            _draw_witness(axes, panel.points[is_key], weights if result.fit_intercept else None)
    if len(views) == 2 and result.margin is not None:
        panels[1].set(xlim=(-6 * result.margin, 6 * result.margin), title="Close to the plane")
        panels[1].ticklabel_format(axis="x", scilimits=(-2, 3))
        panels[0].set_title("All rows" if len(shown) == len(rows) else "A sample of the rows")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3 * len(views), frameon=False)
    figure.suptitle(title)
    return figure


def _title(result: MarginResult) -> str:
    if not result.separable:
        return "Undecided" if result.separable is None else "Not separable"
    return f"Margin {result.margin:.6g}" + f" in the {result.norm}-norm of w" * (result.norm != 2)


def view_of(rows: Rows, plane: Hyperplane | None) -> View:
    if rows.n_columns == 2:
        first, second = (literal(name) for name in rows.names or ("column 0", "column 1"))
        return View(rows.dense(), (first, second), plane)
    if plane is not None:
        return _along_normal(rows, plane)
    first_axis = widest_direction(rows, np.zeros(rows.n_columns))
    points = rows.times(np.column_stack([first_axis, widest_direction(rows, first_axis)]))
    return View(points, ("widest direction", "second widest direction"), None)


def _along_normal(rows: Rows, plane: Hyperplane) -> View:
    across = rows.times(widest_direction(rows, plane.unit_normal))
    names = "signed distance from the plane", "widest direction within the plane"
    return View(np.column_stack([plane.signed_distance(rows), across]), names, Hyperplane([1, 0]))


def widest_direction(rows: Rows, excluded: Floats) -> Floats:
    """Roughly the first principal axis at right angles to `excluded`, by power iteration."""
    direction = np.cos(np.arange(rows.n_columns))
    for _ in range(20):
        scores = rows.times(direction)
        scores -= scores.mean()
        direction = rows.weighted_sum(scores / (np.abs(scores).max() or 1.0))
        direction /= np.abs(direction).max() or 1.0
        direction -= (direction @ excluded) * excluded
    return direction / (np.linalg.norm(direction) or 1.0)


def draw_rows(axes: Axes, view: View, signs: Array, classes: Array) -> None:
    size = 28 if len(signs) < 300 else 12
    for sign, label, colour, marker in zip((-1, 1), classes, (BLUE, ORANGE), "o^", strict=True):
        points, name = view.points[signs == sign].T, f"class {literal(label)}"
        axes.scatter(
            points[0], points[1], s=size, c=colour, marker=marker, alpha=0.7, lw=0, label=name
        )
    axes.set(xlabel=view.axis_names[0], ylabel=view.axis_names[1])
    axes.margins(0.07)


def _draw_margin(axes: Axes, view: View, is_support: Array, margin: float) -> None:
    assert view.plane is not None
    support = view.points[is_support]
    feet = view.plane.project(support)
    ring(axes, support, "support vector")
    axes.scatter(
        feet[:, 0],
        feet[:, 1],
        s=14,
        c=INK,
        marker="x",
        lw=0.8,
        alpha=_ink(feet),
        label="its projection",
    )
    axes.plot(*np.stack([support, feet]).transpose(2, 0, 1), c=INK, lw=0.6, alpha=_ink(feet))
    # Right angles look right only on equal axes, but very unequal columns would leave a sliver.
    width, height = np.ptp(view.points, axis=0)
    if view.plane.w.all() and width < 5 * height < 25 * width:
        axes.set_aspect("equal", adjustable="box")
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    normal = view.plane.unit_normal
    along = np.array([-normal[1], normal[0]]) * 2 * (width + height + (not view.plane.w[1]))
    ends = feet[0] + np.array([-along, along])
    band = np.vstack([ends + margin * normal, ends[::-1] - margin * normal])
    axes.fill(*band.T, fc=GREY, ec=GREY, alpha=0.25, zorder=0, label="band")
    axes.plot(*ends.T, c=INK, lw=1.2, label="plane")


def _draw_witness(axes: Axes, points: Floats, positive_weights: Floats | None) -> None:
    ring(axes, points, "witness row")
    if positive_weights is not None:
        shared = positive_weights @ points
        for point in points:
            axes.plot(*np.column_stack([point, shared]), c=GREY, lw=0.6, zorder=0)
        axes.scatter(shared[0], shared[1], s=160, c=INK, marker="*", label="a point of both hulls")


def ring(axes: Axes, points: Floats, label: str) -> None:
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=90,
        facecolors="none",
        edgecolors=INK,
        lw=0.8,
        alpha=_ink(points),
        label=label,
    )


def _ink(points: Floats) -> float:
    """An opacity at which this many marks do not merge into a block."""
    return float(np.clip(60 / len(points), 0.08, 1.0))
