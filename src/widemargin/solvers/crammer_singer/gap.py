"""The two objectives, computed afresh from the data."""

import numpy as np
from scipy import linalg

from widemargin.runtime.arrays import Floats
from widemargin.solvers.crammer_singer.shares import Smoothed, respond
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.monitor import Monitor


def check(design: Design, rows: Smoothed, monitor: Monitor, theta: Floats) -> None:
    """Record the objectives of θ and of the anchors."""
    truth = np.eye(len(theta))[rows.codes]
    primal = response(design, rows._replace(margins=1 - truth + design.times_each(theta)), theta)[2]
    dual = dual_objective(design, truth, pulls_of(rows, truth))
    monitor.record(theta, primal, rows.anchors, dual)


def pulls_of(rows: Smoothed, truth: Floats) -> Floats:
    """Those of the anchors."""
    given = rows.costs[:, None] * rows.anchors * (1 - truth)
    return np.asarray(truth * (given @ np.ones((truth.shape[1], 1))) - given)


def response(design: Design, rows: Smoothed, theta: Floats) -> tuple[Floats, Floats, float, float]:
    """The shares, their pulls on the classes, the objective, and their shortfall against it."""
    shares, pulls = np.empty((2, *rows.margins.shape))
    loss, shortfall = respond(rows, shares, pulls)
    return shares, pulls, float(np.vdot(design.penalties * theta, theta)) / 2 + loss, shortfall


def dual_objective(design: Design, truth: Floats, pulls: Floats) -> float:
    if design.is_free:
        # Each class's pulls must sum to zero. They are flows between classes, so scaling the rows
        # by the flows' stationary distribution balances them.
        flows = pulls.T @ truth
        basis = linalg.null_space(flows, rcond=1e-10)
        scales = np.maximum(basis @ basis.sum(axis=0), 0)
        pulls = pulls * (truth @ (scales / (scales.max() or 1.0)))[:, None]
    sums = design.penalties * design.weighted_sums(pulls)
    return float(np.vdot(pulls, truth) - np.vdot(sums, sums) / 2)
