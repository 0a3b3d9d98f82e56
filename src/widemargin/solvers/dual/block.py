"""Solving one block: SMO, helped by Newton steps where it crawls."""

from itertools import pairwise

import numpy as np

from widemargin.solvers.active_set import Face, descend
from widemargin.solvers.dual.smo import Block, smo

PATIENCE = 6  # SMO iterations for each variable of the block before a Newton step is worth it
ATTEMPTS = 3
MAX_FREE = 1024  # a Newton step on more would keep Ctrl-C waiting


def solve_block(block: Block, violation: float, target: float, max_iterations: int) -> int:
    """Improve the block's β, if possible until the violation is within `target`."""
    iterations = 0
    for _ in range(ATTEMPTS):
        allowed = min(PATIENCE * len(block.beta) + 200, max_iterations - iterations)
        iterations += (taken := smo(block, violation, target, allowed))
        if taken < allowed or iterations >= max_iterations or not block.K.is_whole:
            break
        _newton_step(block)
    return iterations


def _newton_step(block: Block) -> None:
    """Minimise over the free variables together, which SMO does slowly if K is ill-conditioned."""
    K, (_, gradient, beta, lower, upper, edges) = block.K.store, block
    free = ((lower < beta) & (beta < upper)).nonzero()[0]
    if not 2 < len(free) <= MAX_FREE:
        return
    hessian = K[np.ix_(free, free)].astype(np.float64)
    # The ridge outweighs K's rounding. Along flat directions the step then runs to a bound.
    ridge = 8 * np.finfo(K.dtype).eps * len(free) ** 0.5 * hessian.diagonal().max()
    hessian[np.diag_indices(len(free))] += ridge
    groups = np.searchsorted(edges, free, side="right") - 1
    face = Face.factored(hessian, free, (beta - lower)[free], groups, len(edges) - 1)
    if face is None:
        return
    levels = np.array(
        [gradient[free[np.argmax(groups == group)]] for group in range(len(edges) - 1)]
    )
    old = beta.copy()
    descend(face, gradient - levels.repeat(np.diff(edges)), upper - lower, beta)
    dropped = face.dropped(free)
    beta[dropped] = np.where(beta - lower < upper - beta, lower, upper)[dropped]
    np.clip(beta, lower, upper, out=beta)
    for start, stop in pairwise(edges):  # an ill-conditioned step lets the groups' sums drift
        room = np.minimum(beta - lower, upper - beta)[start:stop]
        drift = (beta - old)[start:stop].sum()
        if abs(drift) <= room.max(initial=-1):
            beta[start + room.argmax()] -= drift
        elif abs(drift) > 1e-13 * np.abs(old).sum():
            beta[:] = old
    gradient += (beta - old)[free] @ K[free]
