"""A whole model from examples, without scikit-learn: what the command line fits."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.data.duplicates import row_groups
from widemargin.models.pairs import PairwiseSupport
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.linear.design import Design
from widemargin.solvers.result import Certificate
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import calibrate_scores
from widemargin.training.classification import Labelling, fit_pairs
from widemargin.training.examples import Examples
from widemargin.training.folds import count_apart, make_folds
from widemargin.training.hard_margin import fit_hard_margin
from widemargin.training.linear import LinearFit, Objective, fit_planes
from widemargin.training.soft_margin import CFitter, EpsilonFitter, fit_one_machine
from widemargin.training.space import KernelChoice, Space
from widemargin.training.time_limit import fit_in_time

LINEAR_TOL, LINEAR_STEPS = 1e-4, 1000


@dataclass(frozen=True)
class Recipe:
    """That of `LinearSVC` or `LinearSVR` if `is_primal`, and otherwise of `SVC` or `SVR`."""

    kernel: KernelChoice
    C: float = 1.0
    epsilon: float = 0.1
    is_primal: bool = False
    calibration_seed: int | None = None

    def at(self, C: float, gamma: float | None) -> "Recipe":
        kernel = self.kernel if gamma is None else self.kernel._replace(gamma=gamma)
        return replace(self, C=C, kernel=kernel)

    def objective(self, class_factors: Floats | None) -> Objective:
        """`LinearSVC`'s squared hinge if `is_primal` and there are classes, else the plain loss."""
        is_squared = self.is_primal and class_factors is not None
        return Objective(self.C, is_squared, None, class_factors, self.epsilon)


def primal_settings(settings: Settings) -> Settings:
    return replace(settings, tol=LINEAR_TOL, max_iterations=LINEAR_STEPS)


def train(examples: Examples, recipe: Recipe, settings: Settings, progress: Progress) -> Predictor:
    return (_train_primal if recipe.is_primal else _train_dual)(
        examples, recipe, settings, progress
    )


def fit_primal(
    examples: Examples,
    recipe: Recipe,
    settings: Settings,
    progress: Progress,
    previous: LinearFit | None = None,
) -> LinearFit:
    factors = None if examples.classes is None else examples.factors(examples.weights)
    losses = recipe.objective(factors).losses(examples.targets, examples.weights)
    settings = primal_settings(settings)
    return fit_planes(Design.of(examples.rows, True, None), losses, settings, progress, previous)


def _train_primal(
    examples: Examples, recipe: Recipe, settings: Settings, progress: Progress
) -> Predictor:
    def fit(sample: Indices | None, settings: Settings) -> Predictor:
        part = examples if sample is None else examples.take(sample)
        planes = fit_primal(part, recipe, settings, progress)
        calibration = _calibrate_planes(part, recipe, settings, progress, planes)
        return _predictor(examples, planes.certificate, calibration, linear_model=planes.model)

    if recipe.calibration_seed is None:
        return fit(None, settings)
    found, size = fit_in_time(fit, examples.targets, settings)  # the folds need their time too
    return replace(found, certificate=Certificate.of_sample(size)) if size else found


def _calibrate_planes(
    examples: Examples, recipe: Recipe, settings: Settings, progress: Progress, whole: LinearFit
) -> Calibration | None:
    if examples.classes is None or recipe.calibration_seed is None:
        return None
    codes, groups = examples.targets, row_groups(examples.rows)
    scores = np.empty((len(codes), len(whole.model.norms)))
    for kept, held_out in make_folds(codes, groups, recipe.calibration_seed):
        part = fit_primal(examples.take(kept), recipe, settings, progress, whole)
        scores[held_out] = part.model.scores(examples.rows.take(held_out))
    counts = count_apart(codes, groups, len(examples.classes))
    return calibrate_scores(scores, codes, counts, examples.factors(examples.weights))


def _train_dual(
    examples: Examples, recipe: Recipe, settings: Settings, progress: Progress
) -> Predictor:
    space = Space(examples.rows, recipe.kernel, examples.weights, settings.cache_bytes, warns=False)
    calibration = None
    if examples.classes is None:
        fitter = EpsilonFitter(recipe.C, recipe.epsilon)
        machines = [fit_one_machine(space, examples.targets, fitter, settings, progress)]
        support = PairwiseSupport.single(machines[0].rows, machines[0].coefficients)
    else:
        costs, factors = examples.costs(examples.weights), examples.factors(examples.weights)
        machines, calibration = fit_pairs(
            space,
            Labelling(examples.classes, examples.targets, costs, factors),
            fit_hard_margin if math.isinf(recipe.C) else CFitter(recipe.C),
            settings,
            progress,
            calibration_seed=recipe.calibration_seed,
        )
        pairs = [(machine.rows, machine.coefficients) for machine in machines]
        support = PairwiseSupport.gather(examples.targets, len(examples.classes), pairs)
    certificate = Certificate.joint([machine.certificate for machine in machines])
    return _predictor(
        examples, certificate, calibration, kernel_model=space.model(support, machines)
    )


def _predictor(
    examples: Examples, certificate: Certificate, calibration: Calibration | None, **model: Any
) -> Predictor:
    return Predictor(examples.rows.n_columns, examples.classes, certificate, calibration, **model)
