"""Time `max_margin` beside DAQP, PIQP and scikit-learn's SVC with a huge C.

`headline.py` runs it.
A peer counts as right if it gives the proved verdict and its plane comes within 0.1% of the
proved margin. widemargin is held to 1e-6.
"""

import statistics
from functools import partial

import daqp
import numpy as np
import piqp
from scipy import sparse
from sklearn.svm import SVC
from timing import best_time

from widemargin import Hyperplane, max_margin

PEER_LIMIT = 6.0  # seconds
DENSE_LIMIT = 1 << 27  # entries; DAQP takes only dense matrices


# Each contestant returns (w, b), or None for "not separable".


def ours(X, signs):
    plane = max_margin(X, signs).hyperplane
    return plane and (plane.w, plane.b)


def with_daqp(X, signs):
    n, d = X.shape
    if n * d > DENSE_LIMIT:
        return np.zeros(d), 0.0
    A = signs[:, None] * np.column_stack([X.toarray() if sparse.issparse(X) else X, np.ones(n)])
    H = np.diag(np.append(np.ones(d), 0.0))
    x, _, flag, _ = daqp.solve(
        H, np.zeros(d + 1), A, np.full(n, 1e30), np.ones(n), iter_limit=10**6
    )
    return None if flag == -1 else (x[:-1], x[-1])


def with_piqp(X, signs):
    n, d = X.shape
    curvature = np.append(np.ones(d), 0.0)
    if sparse.issparse(X):
        solver, P = piqp.SparseSolver(), sparse.csc_matrix(sparse.diags(curvature))
        G = sparse.csc_matrix(sparse.diags(signs) @ sparse.hstack([X, np.ones((n, 1))]))
    else:
        solver, P = piqp.DenseSolver(), np.asfortranarray(np.diag(curvature))
        G = np.asfortranarray(signs[:, None] * np.column_stack([X, np.ones(n)]))
    solver.setup(P, np.zeros(d + 1), G=G, h_l=np.ones(n))
    if solver.solve() == piqp.PIQP_PRIMAL_INFEASIBLE:
        return None
    return np.array(solver.result.x[:-1]), solver.result.x[-1]


def with_svc(X, signs):
    model = SVC(kernel="linear", C=1e10).fit(X, signs)
    return sparse.csr_array(model.coef_).toarray()[0], model.intercept_[0]


def is_right(answer, X, signs, truth, tolerance):
    if answer is None or not truth.separable:
        return answer is None and not truth.separable
    w, b = answer
    is_plane = np.isfinite(w).all() and np.isfinite(b) and w.any()
    return is_plane and Hyperplane(w, b).margin(X, signs) >= truth.bounds.upper * (1 - tolerance)


def compare(X, y):
    """The table's cells, and how many times faster than the fastest right peer we are."""
    signs = np.where(y == y.max(), 1.0, -1.0)
    truth = max_margin(X, signs)
    assert truth.prove(X, signs)
    own = best_time(partial(ours, X, signs), PEER_LIMIT)
    assert is_right(own.answer, X, signs, truth, 1e-6)
    cells, rivals = [str(own)], []
    for peer in (with_daqp, with_piqp, with_svc):
        timing = best_time(partial(peer, X, signs), PEER_LIMIT)
        counts = timing.timed_out or is_right(timing.answer, X, signs, truth, 1e-3)
        cells.append(str(timing) if counts else "no answer")
        rivals += [timing] * bool(counts)
    best = min(rivals, key=lambda timing: timing.seconds)
    ratio = best.seconds / own.seconds
    return [*cells, f"{'>' * best.timed_out}{ratio:.1f}×"], ratio


def table(chosen):
    print("| Problem | widemargin | DAQP | PIQP | SVC | Ratio |\n|---|---|---|---|---|---|")
    ratios = []
    for name, load in chosen.items():
        cells, ratio = compare(*load())
        print("|", " | ".join([name, *cells]), "|", flush=True)
        ratios.append(ratio)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}×")
