"""Pictures of descent: one run, a map of many, and the way to the widest margin."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from widemargin.descent.descend import Descent
from widemargin.descent.margin import MarginDescent
from widemargin.descent.objective import Objective
from widemargin.descent.step_map import StepMap
from widemargin.descent.verdicts import Verdict, lengths
from widemargin.plots.figure import BLUE, GREY, INK, ORANGE, literal, new_figure
from widemargin.runtime.arrays import Floats

VERDICT_COLOURS = [BLUE, "#f0e442", ORANGE, "#cc79a7", "#009e73", INK, "#cccccc"]
ESCAPE = 100  # a runaway path is drawn until it is this many first moves from its start


def plot_descent(run: Descent) -> Figure:
    """Draw the path on the curve or the contours of f, and the error at each step.

    With more than two variables, the first panel shows f at each step.

    Parameters
    ----------
    run : Descent
        What `descend` returned.
    """
    if run.path is None:
        raise ValueError("This run kept no path to draw. Repeat it with keep_path=True.")
    points = run.path.reshape(len(run.path), -1)
    figure = new_figure(11, 4.6)
    left, right = figure.subplots(1, 2)
    names = run.objective.variables or (("x",) if points.shape[1] == 1 else ("x[0]", "x[1]"))
    with np.errstate(all="ignore"):
        shown = points[: _count_in_view(run, points)]
        if points.shape[1] == 1:
            _draw_curve(left, run.objective, shown[:, 0], literal(names[0]))
        elif points.shape[1] == 2:
            _draw_contours(left, run.objective, shown, [literal(name) for name in names])
        else:
            left.plot(run.values[: len(shown)], c=ORANGE)
            left.set(xlabel="step", ylabel="f")
        left.set_title("Path" if len(shown) == len(points) else f"First {len(shown) - 1} steps")
        slopes = lengths(run.objective.gradients(points.T.copy()))
    is_drawable = (slopes > 1e-100) & (slopes < 1e100)
    right.semilogy(np.flatnonzero(is_drawable), slopes[is_drawable], ".-", c=BLUE, ms=4, lw=1)
    right.set(xlabel="step", ylabel="norm of the gradient", title="Error")
    figure.suptitle(f"{run.verdict.replace('_', ' ').capitalize()} ({run.rule} rule)")
    return figure


def plot_step_map(grid: StepMap) -> Figure:
    """Draw the verdict for each start and step, and how long the converging runs took.

    Parameters
    ----------
    grid : StepMap
        What `step_map` returned.
    """
    is_scalar = grid.starts.ndim == 1
    starts = grid.starts if is_scalar else np.arange(len(grid.starts))
    rows, columns = np.argsort(starts), np.argsort(grid.steps)
    verdicts, counts = (table[np.ix_(rows, columns)] for table in (grid.verdicts, grid.counts))
    codes = sum(code * (verdicts == verdict) for code, verdict in enumerate(Verdict))
    figure = new_figure(11, 4.6)
    left, right = figure.subplots(1, 2, sharey=True)
    mesh, colours = (grid.steps[columns], starts[rows]), ListedColormap(VERDICT_COLOURS)
    left.pcolormesh(*mesh, codes, cmap=colours, vmin=-0.5, vmax=len(Verdict) - 0.5, rasterized=True)
    times = np.ma.masked_where(verdicts != Verdict.CONVERGED, np.maximum(counts, 1))
    scale = LogNorm(1, max(2, counts.max()))
    figure.colorbar(right.pcolormesh(*mesh, times, norm=scale, rasterized=True))
    left.set(xlabel="step size", ylabel="start" if is_scalar else "start's index", title="Verdict")
    right.set(xlabel="step size", title="Steps to converge")
    keys = [
        Patch(color=VERDICT_COLOURS[code], label=list(Verdict)[code]) for code in np.unique(codes)
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def plot_margin_descent(runs: MarginDescent | Sequence[MarginDescent], exact: float) -> Figure:
    """Draw each run's margin at every step against the exact one, and the shortfall.

    Parameters
    ----------
    runs : MarginDescent or a sequence of them
        What `margin_descent` returned.
    exact : float
        The widest margin, as `max_margin` gives it.
    """
    figure = new_figure(11, 4.6)
    left, right = figure.subplots(1, 2)
    for run in [runs] if isinstance(runs, MarginDescent) else runs:
        steps = np.arange(1, len(run.margins) + 1)
        left.semilogx(steps, run.margins, label=run.rule)
        right.loglog(steps, np.maximum(1 - run.margins / exact, 1e-16))
    left.axhline(exact, c=INK, ls="--", lw=1, label="exact")
    left.set(xlabel="step", ylabel="margin")
    left.legend(frameon=False)
    right.set(xlabel="step", ylabel="shortfall, relative to the exact margin")
    return figure


def _count_in_view(run: Descent, points: Floats) -> int:
    if run.verdict not in (Verdict.DIVERGED, Verdict.UNBOUNDED) or len(points) < 3:
        return len(points)
    distances = np.abs(points - points[0]).max(axis=1)
    return int(np.argmax(np.append(distances > ESCAPE * distances[1], True)))


def _span(coordinates: Floats, count: int) -> Floats:
    """A range around the path, with room on both sides of where it ends."""
    low, high, end = coordinates.min(), coordinates.max(), coordinates[-1]
    width = (high - low) or 1.0
    return np.linspace(
        min(low, end - width / 4) - width / 8, max(high, end + width / 4) + width / 8, count
    )


def _draw_curve(axes: Axes, objective: Objective, path: Floats, name: str) -> None:
    grid = _span(path, 400)
    axes.plot(grid, objective.values(grid[None]), c=GREY)
    _draw_path(axes, path, objective.values(path[None]))
    axes.set(xlabel=name, ylabel="f")


def _draw_contours(axes: Axes, objective: Objective, path: Floats, names: list[str]) -> None:
    x, y = np.meshgrid(_span(path[:, 0], 150), _span(path[:, 1], 150))
    heights = np.ma.masked_invalid(objective.values(np.array([x.ravel(), y.ravel()])))
    # Levels at quantiles show a narrow valley as well as its steep sides.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.07, 1, 14) ** 2))
    axes.contour(x, y, heights.reshape(x.shape), levels, colors=GREY, linewidths=0.7)
    _draw_path(axes, path[:, 0], path[:, 1])
    axes.set(xlabel=names[0], ylabel=names[1])


def _draw_path(axes: Axes, x: Floats, y: Floats) -> None:
    axes.plot(x, y, ".-", c=ORANGE, lw=1, ms=5)
    axes.plot(x[0], y[0], "o", c=BLUE, label="start")
    axes.plot(x[-1], y[-1], "*", c=INK, ms=10, label="last")
    axes.legend(frameon=False)
