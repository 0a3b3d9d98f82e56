"""Models with support vectors: the five kinds of soft margin, and the hard margin."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.kernels.matrix import APPLY_COST
from widemargin.models.one_vs_one import Coefficients, PairwiseSupport
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.errors import warn
from widemargin.runtime.forks import cached_property
from widemargin.solvers.dual.problem import Subproblems, coefficients_of, largest_nu
from widemargin.solvers.dual.solution import DualSolutions
from widemargin.solvers.result import STATUSES, Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.calibration import Calibrator
from widemargin.training.family import Family, SolvedBatch
from widemargin.training.hard_margin import solve_hard_margins
from widemargin.training.kernel_data import KernelData
from widemargin.training.one_vs_one import BinaryFits, ClassPairs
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
        if (
            spec.is_hard_margin
            and spec.function
            and not spec.function.is_inner_product(spec.kernel_at(1))
        ):
            name = f"{spec.kernel} kernel" + " with coef0 < 0" * spec.function.is_polynomial
            raise ValueError(
                f"The {name} is not an inner product, so it has no hard margin. "
                "Use another kernel, or a finite C."
            )
        if not self.data.is_linear:
            self.data.matrix  # noqa: B018  (built before threads share it, or a sample is timed)

    def fit(self, sample: Indices | None, settings: Settings, warm_start: Fit | None) -> Fit:
        costs = (
            self.costs
            if sample is None
            else replace(self.dataset, weights=self.costs).only(sample).weights
        )
        pairs, weightings, calibrator = ClassPairs(self.dataset, costs > 0), costs[None], None
        if self.spec.calibration_seed is not None:
            class_weights = self.dataset.class_weights(self.spec.class_weight) * (pairs.counts > 0)
            calibrator = Calibrator(pairs, self._groups, class_weights, self.spec.calibration_seed)
            weightings = costs * (calibrator.fold_ids != np.arange(-1, FOLDS)[:, None])
        family = Family(
            self.data,
            pairs,
            weightings,
            settings,
            takes_folds=calibrator.is_measured if calibrator else None,
            warm_start=self._duals(warm_start, len(pairs)),
        )
        solve = partial(family.solve, partial(_read_off, self.spec, settings.tol, calibrator))
        if self.spec.is_hard_margin:
            solve = partial(solve_hard_margins, family, calibrator)
        fits = solve_each(solve, *family.schedule(settings))
        return assemble(self.data, pairs, fits, calibrator.calibration if calibrator else None)

    def certify_sample(self, found: Fit, size: int) -> Certificate:
        """On all the rows, if that is quick. With a C, a sample's solution is feasible for them."""
        pairs, spec = ClassPairs(self.dataset, self.costs > 0), self.spec
        work = pairs.sizes[found.duals.pairs].sum() * (self.data.matrix.row_entries + APPLY_COST)
        if work + MEASURE_SETUP * len(pairs) > MEASURE_WORK or spec.kind not in (
            "c_svc",
            "epsilon_svr",
        ):
            return Certificate.of_sample(size)
        idle, start = Settings(max_iter=0, method=Method.SMO), self._duals(found, len(pairs))
        family = Family(self.data, pairs, self.costs[None], idle, warm_start=start)
        fits = solve_each(
            partial(family.solve, partial(_read_off, spec, 0, None)), *family.schedule(idle)
        )
        measured = Certificate.joint([fit.certificate for fit in fits])
        return replace(measured, status=Status.TIME_LIMIT, sample_size=size)

    @cached_property
    def _groups(self) -> Indices:
        """The rows that a split must keep together, as far as that can be known."""
        is_opaque = callable(self.spec.kernel)
        return np.arange(len(self.dataset)) if is_opaque else row_groups(self.data.rows)

    def _duals(self, previous: Fit | None, n_pairs: int) -> Any:
        shape = n_pairs, len(self.dataset)
        if previous is None or (len(previous.iterations), previous.n_rows) != shape:
            return None
        return sparse.csr_array((previous.duals.values, previous.duals[:2]), shape)


def assemble(
    data: KernelData, pairs: ClassPairs, fits: Sequence[BinaryFits], calibration: Calibration | None
) -> Fit:
    dataset, nothing = data.dataset, Coefficients(pairs.used[:0], pairs.used[:0], np.empty(0))
    intercepts, norms, iterations = (
        pairs.walkovers.copy(),
        np.zeros(len(pairs)),
        np.zeros(len(pairs), np.intp),
    )
    for fit in fits:
        intercepts[fit.places], norms[fit.places] = fit.intercepts, fit.norms
        iterations[fit.places] = fit.iterations
    found = Coefficients.joined([nothing, *(fit.coefficients for fit in fits)])
    support = PairwiseSupport.gather(pairs.codes, dataset.n_classes, found)
    planes = {place: w for fit in fits for place, w in fit.planes.items()}
    predictor = Predictor(
        len(dataset) if callable(data.spec.kernel) else dataset.rows.n_columns,
        dataset.classes,
        Certificate.joint([fit.certificate for fit in fits]),
        calibration,
        data.model(support, intercepts, norms, planes),
        finds_outliers=data.spec.kind == "one_class",
    )
    duals = found._replace(values=np.concatenate([nothing.values, *(fit.duals for fit in fits)]))
    return Fit(predictor, iterations, len(dataset), duals)


def _read_off(
    spec: ModelSpec, tol: float, calibrator: Calibrator | None, solved: SolvedBatch
) -> BinaryFits:
    """The fits under the first weighting. The others go to the calibration."""
    (places, _, n_weightings), parts, solutions, planes = solved
    duals, outputs = coefficients_of(solutions.beta[0], len(parts.rows)), solutions.outputs[0]
    scales, intercepts = (
        np.ones(len(parts.starts) - 1),
        -(solutions.rho[0, :, 0] + solutions.rho[0, :, -1]) / 2,
    )
    if spec.kind == "nu_svc":
        scales, intercepts = _rescale(parts, solutions, spec.nu, tol)
    elif spec.kind == "one_class":
        # The boundary passes just outside the free support vectors, so only those at their bound
        # are outliers. They hold at most a share nu of the weight.
        rho = outputs.min(initial=-intercepts[0], where=duals < parts.weights)
        intercepts = solutions.errors[0] + 1e-13 * abs(rho) - rho
    factors, count = parts.spread(scales), len(places)
    if calibrator and n_weightings > 1:
        calibrator.add_folds(places, parts, outputs * factors + parts.spread(intercepts))

    own = np.s_[0, :count]
    support = (duals * factors)[: parts.starts[count]].nonzero()[0]
    owners = places[parts.starts.searchsorted(support, "right") - 1]
    certificate = Certificate(
        STATUSES[solutions.statuses[own].max()],
        (objective := float(solutions.dual_objectives[own].sum()))
        + float(solutions.gaps[own].sum()),
        objective,
        float(solutions.violations[own].max()),
    )
    return BinaryFits(
        places,
        Coefficients(owners, parts.rows[support], duals[support] * factors[support]),
        duals[support],
        intercepts[:count],
        np.sqrt(np.maximum(solutions.squares[own], 0.0)) * np.abs(scales[:count]),
        solutions.iterations[own],
        certificate,
        {int(places[k]): sparse.csr_array(w[None]) for k, w in planes.items() if k < count},
    )


def _rescale(
    parts: Subproblems, solutions: DualSolutions, nu: float, tol: float
) -> tuple[Floats, Floats]:
    """The factors and intercepts that make ν solutions' free rows score ±1, as they do with a C.

    The violations and statuses are brought into line with them.
    """
    negative, positive = parts.class_totals(parts.weights)
    (low, high), violations, statuses = (
        solutions.rho[0].T,
        solutions.violations[0],
        solutions.statuses[0],
    )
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
        (light, heavy), largest = (
            np.asarray(dataset.classes)[ends].tolist(),
            largest_nu(*totals[ends]),
        )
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
