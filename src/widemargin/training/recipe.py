"""A whole model from examples, without scikit-learn: what the command line fits."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin.models.pairs import PairwiseSupport, class_pairs
from widemargin.models.predictor import Predictor
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.certificate import Certificate
from widemargin.solvers.linear.design import Design
from widemargin.solvers.settings import Settings
from widemargin.training.calibration import fit_sigmoid
from widemargin.training.classification import Labelling, fit_pairs
from widemargin.training.examples import Examples
from widemargin.training.folds import make_folds
from widemargin.training.hard_margin import fit_hard_margin
from widemargin.training.linear import LinearFit, Objective, fit_planes
from widemargin.training.soft_margin import CFitter, fit_epsilon_svr, fit_one_machine
from widemargin.training.space import KernelChoice, Space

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
        """The squared hinge for classes, and the plain ε-insensitive loss for values."""
        return Objective(self.C, class_factors is not None, None, class_factors, self.epsilon)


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


def calibrate(scores: Floats, codes: Indices, n_classes: int) -> Calibration:
    """From the pairs' scores on rows that the model did not see."""
    sigmoids = []
    for column, pair in zip(scores.T, class_pairs(n_classes), strict=True):
        rows = np.isin(codes, pair).nonzero()[0]
        sigmoids.append(fit_sigmoid(column[rows], codes[rows] == pair[0], np.ones(len(rows))))
    slopes, offsets = np.array(sigmoids).T
    return Calibration(slopes, offsets, n_classes)


def _train_primal(
    examples: Examples, recipe: Recipe, settings: Settings, progress: Progress
) -> Predictor:
    fit, calibration = fit_primal(examples, recipe, settings, progress), None
    if examples.classes is not None and recipe.calibration_seed is not None:
        folds, scores = make_folds(examples.targets, recipe.calibration_seed), []
        for fold in folds:
            part = fit_primal(examples.take(fold.train), recipe, settings, progress, fit)
            scores.append(part.model.scores(examples.rows.take(fold.test)))
        codes = examples.targets[np.concatenate([fold.test for fold in folds])]
        calibration = calibrate(np.concatenate(scores), codes, len(examples.classes))
    return _predictor(examples, fit.certificate, calibration, linear_model=fit.model)


def _train_dual(
    examples: Examples, recipe: Recipe, settings: Settings, progress: Progress
) -> Predictor:
    space = Space(examples.rows, recipe.kernel, examples.weights, settings.cache_bytes, warns=False)
    calibration = None
    if examples.classes is None:
        fitter = partial(fit_epsilon_svr, C=recipe.C, epsilon=recipe.epsilon)
        machines = [fit_one_machine(space, examples.targets, fitter, settings, progress)]
        support = PairwiseSupport.single(machines[0].rows, machines[0].coefficients)
    else:
        machines, calibration = fit_pairs(
            space,
            Labelling(examples.classes, examples.targets, examples.costs(examples.weights)),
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
