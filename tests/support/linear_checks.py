"""A linear model's objective, recomputed and set beside an outside solver's optimum."""

import numpy as np
import piqp
import pytest
from scipy import sparse

from widemargin import LinearSVC, LinearSVR

MODELS = {
    "hinge": (LinearSVC, {"loss": "hinge"}),
    "squared hinge": (LinearSVC, {}),
    "l1": (LinearSVC, {"penalty": "l1"}),
    "crammer singer": (LinearSVC, {"multi_class": "crammer_singer"}),
    "insensitive": (LinearSVR, {"epsilon": 0.1}),
    "squared insensitive": (LinearSVR, {"epsilon": 0.1, "loss": "squared_epsilon_insensitive"}),
}


def as_program(model, X, y):
    """Unknowns (θ, slacks) with Aθ + Sξ ≥ h, and each weight's factor in the penalty."""
    n, lift = len(y), (model.intercept_scaling or 1.0) * model.fit_intercept
    rows = sparse.hstack([sparse.csr_array(X), np.full((n, 1), lift)], format="csr")
    is_free = model.fit_intercept and model.intercept_scaling is None
    penalties = np.append(np.ones(X.shape[1]), float(not is_free))
    theta = np.column_stack(
        [
            np.atleast_2d(model.coef_),
            np.resize(model.intercept_, len(np.atleast_2d(model.coef_))) / (lift or 1),
        ]
    ).ravel()
    eye = sparse.eye_array(n)
    if isinstance(model, LinearSVR):
        return (
            theta,
            penalties,
            sparse.vstack([rows, -rows]),
            sparse.vstack([eye, eye]),
            np.r_[y, -y] - model.epsilon,
        )
    if model.multi_class == "ovr":
        return theta, penalties, sparse.diags_array(2.0 * y - 1) @ rows, eye, np.ones(n)
    classes = range(y.max() + 1)
    blocks = [
        [sparse.diags_array(1.0 * (y == k) - (k == m)) @ rows for k in classes] for m in classes
    ]
    wrong = np.concatenate([1.0 * (y != m) for m in classes])
    return (
        theta,
        np.tile(penalties, len(classes)),
        sparse.block_array(blocks),
        sparse.vstack([eye] * len(classes)),
        wrong,
    )


def objectives(model, X, y):
    """The model's objective, recomputed, and the optimum by an interior-point QP solver."""
    theta, penalties, A, S, h = as_program(model, X, y)
    is_squared = "squared" in model.loss and getattr(model, "multi_class", "ovr") == "ovr"
    is_l1, n = getattr(model, "penalty", "") == "l1", len(y)

    def objective(theta):
        slacks = np.maximum(h - A @ theta, 0).reshape(-1, n).max(axis=0)
        penalty = penalties @ (np.abs(theta) if is_l1 else theta**2 / 2)
        return penalty + model.C * (slacks ** (1 + is_squared)).sum()

    eye = sparse.eye_array(len(theta))
    split = sparse.hstack([eye, -eye]) if is_l1 else eye  # |θ| is linear in θ's two parts
    curvature = sparse.block_diag(
        [
            split.T @ sparse.diags_array(penalties * (not is_l1)) @ split,
            2 * model.C * is_squared * sparse.eye_array(n),
        ]
    )
    cost = np.r_[np.tile(penalties * is_l1, 1 + is_l1), np.full(n, model.C * (not is_squared))]
    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-9
    G = sparse.csc_matrix(sparse.hstack([A @ split, S]))
    solver.setup(
        sparse.csc_matrix(curvature),
        cost,
        G=G,
        h_l=h,
        x_l=np.r_[np.full(split.shape[1], 0 if is_l1 else -np.inf), np.zeros(n)],
    )
    solver.solve()
    return objective(theta), objective(split @ solver.result.x[:-n])


def check(name, X, values, wrap=lambda X: X, **options):
    kind, fixed = MODELS[name]
    cuts = np.quantile(values, [0.3, 0.7] if name == "crammer singer" else [0.5])
    y = values if kind is LinearSVR else np.searchsorted(cuts, values)
    model = kind(**fixed, **options).fit(wrap(X), y)
    ours, theirs = objectives(model, X, y)
    assert ours <= theirs * (1 + 1.001 * model.tol) + 1e-12
    assert ours == pytest.approx(model.certificate_.primal_objective, rel=1e-6, abs=1e-12)
    assert model.certificate_.dual_objective <= theirs * (1 + 1e-9) + 1e-12
    assert theirs <= ours * 1.001 + 1e-6  # or the outside solver failed, and proves nothing


def noisy(n, d, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = (
        rng.standard_normal((n, d))
        if density == 1
        else sparse.random_array((n, d), density=density, format="csr", rng=rng)
    )
    values = X @ rng.standard_normal(d)
    return X, values + 0.4 * values.std() * rng.standard_normal(n)
