"""Which method solves which problem. This is the only place that decides."""

import math

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.tree import irregular_places
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.solvers.linear.coordinate_descent import LEAST_ENTRIES
from widemargin.solvers.linear.solve import EPOCHS_SHARE, LEAST_EPOCHS, newton_cost
from widemargin.solvers.settings import Method, Settings
from widemargin.training.spec import ModelSpec

STORED_ROWS = 400  # in a binary problem; beyond that, most of its kernel matrix is never needed
ROUGH_STORED_ROWS = 2000  # the same, for the fits of a search's scales, which need most of it
# Fewer classes have too few pairs, or pairs and folds, to repay compiling that solver.
STORED_CLASSES, CALIBRATED_CLASSES = 10, 6
# From so many entries in a row, computing each class's own block just once is worth more. But
# easy classes need little of the matrix, so all of it may take only so many multiplications.
WIDE, WIDE_STORED_ROWS, WIDE_CLASSES, WIDE_WORK = 100, 1000, 4, 2.1e9
# For many fits on stored data. Newton's factorisation may take so many multiplications, and so many
# more for each entry of the data, before coordinate descent on each fit alone is quicker.
NEWTON_WORK, NEWTON_WORK_EACH, NEWTON_ENTRIES = 1.1e7, 30, 1 << 19
TALL = 3  # rows of a binary problem for each column, from which SMO crawls on the linear kernel
VALUES_EACH = 1.1e6  # of a kernel matrix, that each fit which shares it repays
FAMILY_ROWS, FAMILY_VARIABLES = 3000, 1 << 19  # beyond them, Python's share of a solve is small
PROBE_ROWS = 400
PRIMAL_METHODS = (Method.NEWTON, Method.COORDINATE_DESCENT)


def applicable_methods(dataset: Dataset | ChunkedDataset, spec: ModelSpec) -> tuple[Method, ...]:
    is_linear = spec.kernel == "linear"
    if isinstance(dataset, ChunkedDataset):
        is_hard = spec.is_hard_margin
        return (Method.OUT_OF_CORE_NEAREST_POINTS if is_hard else Method.OUT_OF_CORE_NEWTON,)
    if spec.is_hard_margin:
        return (Method.NEAREST_POINTS,) * is_linear + (Method.KERNEL_NEAREST_POINTS,)
    if spec.penalty == "l1" and not spec.is_crammer_singer:
        return (Method.PROXIMAL_NEWTON,)
    if spec.is_primal:
        return PRIMAL_METHODS + (Method.INTERIOR_POINT,) * (not spec.is_squared)
    has_primal = is_linear and spec.kind in ("c_svc", "epsilon_svr") and math.isfinite(spec.C)
    return (
        Method.SMO,
        *[Method.STORED_SMO] * math.isfinite(spec.C),
        *PRIMAL_METHODS * has_primal,
    )


def choose_method(
    dataset: Dataset | ChunkedDataset,
    spec: ModelSpec,
    settings: Settings,
    size: int | None = None,
    *,
    is_warm: bool = False,
    is_search: bool = False,
) -> Method:
    """For a problem on so many of the rows, or all. `settings.method` overrides the choice.

    In a search, one kernel matrix serves many folds and values of C.
    """
    methods, size = applicable_methods(dataset, spec), size or len(dataset)
    if settings.method and settings.method not in methods:
        raise ValueError(f"{settings.method} cannot fit this model, but {', '.join(methods)} can.")
    if settings.method or not {Method.SMO, Method.NEWTON}.intersection(methods):
        return settings.method or methods[0]
    assert isinstance(dataset, Dataset)
    if Method.SMO in methods:
        if is_search or (settings.is_rough and size <= ROUGH_STORED_ROWS):
            return Method.STORED_SMO if can_store(size, settings) else Method.SMO
        n_entries = dataset.rows.n_entries if spec.function else 0
        is_wide = WIDE * len(dataset) <= n_entries <= WIDE_WORK / len(dataset)
        least = STORED_CLASSES if spec.calibration_seed is None else CALIBRATED_CLASSES
        most_rows, least = (WIDE_STORED_ROWS, WIDE_CLASSES) if is_wide else (STORED_ROWS, least)
        is_plain = dataset.n_classes >= least and settings.max_iter < 0 and not is_warm
        if size <= most_rows and is_plain:
            return Method.STORED_SMO
        if size <= STORED_ROWS or Method.NEWTON not in methods:
            return Method.SMO
    # Coordinate descent goes first where Newton's matrices are dear.
    entries = dataset.rows.n_entries * size / len(dataset)
    budget = EPOCHS_SHARE * newton_cost(size, entries, dataset.rows.n_columns + 1)
    is_dear = spec.is_crammer_singer or budget >= LEAST_EPOCHS * max(entries, LEAST_ENTRIES)
    return Method.COORDINATE_DESCENT if is_dear else Method.NEWTON


def is_a_family(dataset: Dataset, spec: ModelSpec, settings: Settings) -> bool:
    """Whether a linear fit has so many small planes that they are better solved together."""
    is_plain = spec.is_primal and not (settings.method or settings.deadline.is_limited)
    is_small = len(dataset) <= FAMILY_ROWS and len(dataset) * dataset.n_classes <= FAMILY_VARIABLES
    if not (is_plain and is_small and dataset.n_classes >= STORED_CLASSES):
        return False
    return bool((dataset.weights == 1).all())


def are_far_apart(dataset: Dataset) -> bool:
    """Whether the nearest class mean is right on a sample, so that support vectors will be few.

    SMO then ends in a few steps, and Newton's method is at its worst.
    """
    count = max(PROBE_ROWS, 4 * dataset.n_classes)
    if dataset.classes is None or dataset.rows.is_sparse or len(dataset) < 2 * count:
        return False
    index = irregular_places(count, len(dataset))
    X, codes, half = dataset.rows.take(index).matrix, dataset.codes[index], count // 2
    members = np.unique(codes[:half])[:, None] == codes[:half]
    with np.errstate(all="ignore"):
        means = members @ (X := X - X[0])[:half] / members.sum(axis=1, keepdims=True)
        closeness = X[half:] @ means.T - (means * means).sum(axis=1) / 2
    is_right = np.unique(codes[:half])[closeness.argmax(axis=1)] == codes[half:]
    return len(members) > 1 and bool(is_right[np.isin(codes[half:], codes[:half])].all())


def choose_stored_methods(
    dataset: Dataset, spec: ModelSpec, settings: Settings, n_columns: int, fits_each: float
) -> tuple[Method, ...]:
    """Those that solve many fits together, in turn; none if each is better made alone.

    A kernel matrix would serve `fits_each` fits.
    """
    count, is_linear = len(dataset), spec.kernel == "linear"
    is_plain = spec.calibration_seed is None and not (spec.cell_size or callable(spec.kernel))
    if spec.function:  # with several optima, a warm start could end at another
        is_plain &= spec.function.is_inner_product(spec.kernel_at(1.0))
    if not (is_plain and math.isfinite(spec.C)) or spec.is_crammer_singer or spec.penalty == "l1":
        return ()
    width = min(count, n_columns)
    entries = dataset.rows.n_entries * n_columns / dataset.rows.n_columns
    suits_newton = is_linear and width**3 <= NEWTON_WORK + NEWTON_WORK_EACH * entries
    suits_newton &= count * width <= NEWTON_ENTRIES
    if spec.is_primal:
        return (Method.NEWTON,) * suits_newton
    is_worth_storing = count**2 <= VALUES_EACH * fits_each
    if not (is_worth_storing and can_store(2**0.5 * count, settings)):
        return ()
    is_tall = TALL * n_columns <= count * min(1, 2 / dataset.n_classes) and spec.kind != "nu_svc"
    return (Method.NEWTON,) * (suits_newton and is_tall) + (Method.STORED_SMO,)


def can_store(size: float, settings: Settings) -> bool:
    """Whether the kernel matrix of so many rows fits the cache, in single precision."""
    return 4 * size**2 <= settings.cache_bytes
