"""The optimality conditions of a fitted kernel SVM, recomputed in float64 from its attributes."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)


def kernel_matrix(model, X, training_X):
    X, training_X, support = dense(X), dense(training_X), dense(model.support_vectors_)
    gamma = 1 / (X.shape[1] * training_X.var()) if model.gamma == "scale" else model.gamma
    if model.kernel == "rbf":
        return np.exp(-gamma * cdist(X, support, "sqeuclidean"))
    if model.kernel == "linear":
        return X @ support.T
    inner = gamma * X @ support.T + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def violation(model, X, y=None):
    """The widest overlap between the gradients that may rise and those that may fall."""
    beta, name = np.zeros(X.shape[0]), type(model).__name__
    beta[model.support_] = dense(model.dual_coef_)[0]
    outputs = kernel_matrix(model, X, X) @ beta[model.support_]
    assert name == "OneClassSVM" or abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()

    def overlap(gradient, values, lower, upper):
        gradient, slack = np.broadcast_to(gradient, np.shape(values)), 1e-12 * np.max(upper - lower)
        assert ((lower - slack <= values) & (values <= upper + slack)).all()
        falling, rising = gradient[values > lower + slack], gradient[values < upper - slack]
        return falling.max(initial=-np.inf) - rising.min(initial=np.inf)

    if name == "OneClassSVM":
        return overlap(outputs, beta, 0, 1)
    if name.endswith("SVC"):
        signs = np.where(y == model.classes_[1], 1, -1)
        bounds = signs * (model.C if name == "SVC" else np.abs(beta).sum() / model.nu / len(y))
        return overlap(outputs - signs, beta, np.minimum(bounds, 0), np.maximum(bounds, 0))
    up, down = np.maximum(beta, 0), np.minimum(beta, 0)
    if name == "NuSVR":
        return max(overlap(outputs - y, up, 0, model.C), overlap(outputs - y, down, -model.C, 0))
    gradient = np.array([outputs - y + model.epsilon, outputs - y - model.epsilon])
    bounds = np.array([[model.C], [0]])
    return overlap(gradient, np.array([up, down]), bounds - model.C, bounds)
