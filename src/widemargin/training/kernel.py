"""Models with support vectors: the five kinds of soft margin, and the hard margin."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.kernels.matrix import APPLY_COST
from widemargin.models.one_vs_one import Coefficients
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.errors import warn
from widemargin.runtime.threads import cached_property
from widemargin.solvers.dual.problem import Subproblems, coefficients_of, largest_nu
from widemargin.solvers.dual.solution import DualSolutions
from widemargin.solvers.result import STATUSES, Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.calibration import Calibrator
from widemargin.training.family import Family, SolvedBatch
from widemargin.training.hard_margin import require_inner_product, solve_hard_margins
from widemargin.training.kernel_data import KernelData, non_zeros
from widemargin.training.one_vs_one import ClassPairs, PairFits
from widemargin.training.scheduling import solve_each
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import FOLDS

MEASURE_WORK, MEASURE_SETUP = 10**9, 10**7  # multiplications, in all and for each pair
OPTIMAL, STALLED = map(STATUSES.index, (Status.OPTIMAL, Status.STALLED))


class KernelTrainer:
    """Fits a data set, or samples of it, with one kernel matrix."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, settings: Settings) -> None:
        self.dataset, self.spec, self.data = dataset, spec, KernelData(dataset, spec, settings)
        self.costs = dataset.costs(spec.class_weight)
        if spec.kind == "nu_svc":
            _check_nu(dataset, self.costs, spec.nu)
        if spec.is_hard_margin:
            require_inner_product(spec)
        if not self.data.is_linear:
            self.data.matrix  # noqa: B018  (built before threads share it, or a sample is timed)

    def fit(
        self,
        sample: Indices | None,
        settings: Settings,
        warm_start: Fit | None,
        *,
        calibrates: bool = True,
    ) -> Fit:
        dataset, calibrator = self.dataset, None
        costs = self.costs if sample is None else self.costs * (dataset.only(sample).weights > 0)
        pairs, weightings = ClassPairs(dataset, costs > 0), costs[None]
        takes_folds, fits = np.zeros(len(pairs), bool), PairFits(self.data, pairs)
        if (seed := self.spec.calibration_seed) is not None and calibrates:
            class_weights = dataset.class_weights(self.spec.class_weight) * (pairs.counts > 0)
            calibrator = Calibrator(pairs, self._groups, class_weights, seed)
            weightings = costs * (calibrator.fold_ids != np.arange(-1, FOLDS)[:, None])
            takes_folds = calibrator.is_measured
        start, shape = None, (len(pairs), len(dataset))
        if warm_start and (len(warm_start.iterations), warm_start.n_rows) == shape:
            start = sparse.csr_array((warm_start.duals.values, warm_start.duals[:2]), shape)
        family = Family(self.data, pairs, weightings, settings, takes_folds, start)

        def read(solved: SolvedBatch) -> None:
            facts = scales_and_intercepts(self.spec, solved.parts, solved.solutions, settings.tol)
            read_off(fits, calibrator, solved, *facts)

        solve = partial(family.solve, read)
        if self.spec.is_hard_margin:
            solve = partial(solve_hard_margins, family, fits, calibrator)
        solve_each(solve, *family.schedule())
        return fits.result(calibrator.calibration if calibrator else None)

    def certify_sample(self, found: Fit, size: int) -> Certificate:
        """On all the rows, if that is quick. With a C, a sample's solution is feasible for them."""
        sizes = ClassPairs(self.dataset, self.costs > 0).sizes
        work = sizes[found.duals.pairs].sum() * (self.data.matrix.row_entries + APPLY_COST)
        has_cost = self.spec.kind in ("c_svc", "epsilon_svr")
        if not has_cost or work + MEASURE_SETUP * len(sizes) > MEASURE_WORK:
            return Certificate.of_sample(size)
        idle = Settings(max_iter=0, method=Method.SMO)
        measured = self.fit(None, idle, found, calibrates=False).certificate
        return replace(measured, status=Status.TIME_LIMIT, sample_size=size)

    @cached_property
    def _groups(self) -> Indices:
        """The rows that a split must keep together, as far as that can be known."""
        is_opaque = callable(self.spec.kernel)
        return np.arange(len(self.dataset)) if is_opaque else row_groups(self.data.rows)


def read_off(
    fits: PairFits,
    calibrator: Calibrator | None,
    solved: SolvedBatch,
    scales: Floats,
    intercepts: Floats,
) -> None:
    """The fits under the first weighting. The others go to the calibration."""
    (places, parts, solutions, planes), count = solved, len(solved.places)
    duals, outputs = coefficients_of(solutions.beta[0], len(parts.rows)), solutions.outputs[0]
    if calibrator and len(scales) > count:
        calibrator.add_folds(
            places, parts, outputs * parts.per_row(scales) + parts.per_row(intercepts)
        )

    coefficients = duals[: parts.starts[count]] * parts.per_row(scales)[: parts.starts[count]]
    support = coefficients.nonzero()[0]
    owners = places[parts.starts.searchsorted(support, "right") - 1]
    found = Coefficients(owners, parts.rows[support], coefficients[support])
    fits.add(places[0], found, duals[support], solutions.certificate(count))
    fits.intercepts[places] = intercepts[:count]
    fits.iterations[places] = solutions.iterations[0, :count]
    fits.norms[places] = (np.maximum(solutions.squares[0], 0.0) ** 0.5 * np.abs(scales))[:count]
    fits.planes |= {int(places[k]): non_zeros(w) for k, w in planes.items() if k < count}


def scales_and_intercepts(
    spec: ModelSpec, parts: Subproblems, solutions: DualSolutions, tol: float
) -> tuple[Floats, Floats]:
    """For each problem, the factor on its duals and the intercept that make its model."""
    if spec.kind == "nu_svc":
        return _rescale(parts, solutions, spec.nu, tol)
    intercepts = -(solutions.rho[0, :, 0] + solutions.rho[0, :, -1]) / 2
    if spec.kind == "one_class":
        # The boundary passes just outside the free support vectors, so only those at their bound
        # are outliers. They hold at most a share nu of the weight.
        is_inside = solutions.beta[0] < parts.weights
        rho = solutions.outputs[0].min(initial=-intercepts[0], where=is_inside)
        intercepts = solutions.errors[0] + 1e-13 * abs(rho) - rho
    return np.ones(len(intercepts)), intercepts


def _rescale(
    parts: Subproblems, solutions: DualSolutions, nu: float, tol: float
) -> tuple[Floats, Floats]:
    """The factors and intercepts that make ν solutions' free rows score ±1, as they do with a C.

    The violations and statuses are brought into line with them.
    """
    negative, positive = parts.class_totals(parts.weights)
    (low, high), violations = solutions.rho[0].T, solutions.violations[0]
    statuses = solutions.statuses[0]
    # Class weights can push nu past what is feasible. The light class is then wholly inside the
    # margin, and any ρ beyond it is optimal, so the excess moves the boundary on towards it.
    excess = np.maximum(1 - largest_nu(negative, positive) / nu, 0) * (high - low)
    low, high = low - excess * (positive >= negative), high + excess * (positive < negative)
    half_gaps, has_converged = (high - low) / 2, (statuses == OPTIMAL) | (statuses == STALLED)
    # With nu too small the shrunken hulls overlap, and w is whatever rounding leaves of zero.
    is_blank = np.abs(half_gaps) <= np.maximum(solutions.errors[0], violations * has_converged)
    scales = 1 / np.where(is_blank, 1.0, half_gaps)  # negative only for an indefinite kernel
    violations *= np.abs(scales)
    statuses[(is_blank | (violations > tol)) & (statuses == OPTIMAL)] = STALLED
    is_constant = is_blank & has_converged
    intercepts = np.where(is_constant, np.sign(positive - negative), -(low + high) / 2 * scales)
    return scales * ~is_constant, intercepts


def _check_nu(dataset: Dataset, costs: Floats, nu: float) -> None:
    def limit(weights: Floats) -> tuple[float, str]:
        totals = np.bincount(dataset.targets, weights)
        ends = [np.where(totals > 0, totals, np.inf).argmin(), totals.argmax()]
        (light, heavy) = np.asarray(dataset.classes)[ends].tolist()
        largest = largest_nu(*totals[ends])
        digits = 10 ** (5 - math.floor(math.log10(largest)))  # rounded down, so that it can be used
        return largest * (1 + 1e-12), (
            f"class {light!r} is too small beside class {heavy!r}. "
            f"The largest feasible nu is {math.floor(largest * digits + 1e-7) / digits:g}."
        )

    largest, complaint = limit(costs)
    if nu > largest:
        if nu > limit(dataset.weights)[0]:
            raise ValueError(f"specified nu is infeasible: {complaint}")
        warn(f"With class_weight, nu is lowered to fit: {complaint}")
