"""What the kernel estimators share: parameters, fitted attributes and scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin.data.rows import Rows
from widemargin.estimators.base import Estimator, in_sparse_interface
from widemargin.estimators.validation import (
    check_rows,
    check_weights,
)
from widemargin.files.model_file import SavedEstimator
from widemargin.models.kernel_model import KernelModel
from widemargin.models.pairs import PairwiseSupport
from widemargin.models.predictor import Predictor, in_blocks
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.threads import thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.machine import Guess, Machine
from widemargin.training.soft_margin import fit_one_machine
from widemargin.training.space import KernelChoice, Space, call_kernel, count_samples
from widemargin.training.task import Fitter


@dataclass(kw_only=True, eq=False, repr=False)
class KernelEstimator(Estimator):
    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    cache_size: float = 200

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @property
    def coef_(self) -> Any:
        """w for each score, read-only. Only the linear kernel has it."""
        check_is_fitted(self)
        if (planes := self._model.planes) is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if sparse.issparse(self.support_vectors_):
            return in_sparse_interface(planes.copy())
        planes = planes.view()
        planes.flags.writeable = False
        return planes

    def _space(self, X: Any, sample_weight: Any, *, has_intercept: bool = True) -> Space:
        """Check the training input."""
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if not callable(self.kernel):
            X = check_rows(self, X, reset=True)
        if self.kernel == "precomputed":
            X.require_finite()
            if len(X) != X.n_columns:
                raise ValueError(f"Precomputed matrix must be square, not {len(X)}x{X.n_columns}.")
        choice = KernelChoice(self.kernel, self.gamma, self.degree, self.coef0)
        weights = check_weights(sample_weight, count_samples(X))
        return Space(X, choice, weights, int(self.cache_size * 2**20), has_intercept=has_intercept)

    def _settings(self) -> Settings:
        return replace(super()._settings(), cache_bytes=int(self.cache_size * 2**20))

    def _adopt(self, space: Space, support: PairwiseSupport, machines: Sequence[Machine]) -> None:
        """Set the fitted attributes."""
        self._hold(space.model(support, machines))
        self._guesses = [machine.guess for machine in machines]
        samples = space.X if callable(self.kernel) else space.given.matrix
        if callable(self.kernel):
            self._kernel_to_samples: Any = partial(call_kernel, self.kernel, other=samples)
        self.shape_fit_ = getattr(samples, "shape", (len(space.weights),))
        self._account_for(machines)

    def _account_for(self, machines: Sequence[Machine]) -> None:
        self.n_iter_: Any = np.array([machine.iterations for machine in machines], np.int32)
        found = Certificate.joint([machine.certificate for machine in machines])
        self.fit_status_ = int(found.status != Status.OPTIMAL)
        self._certify(found)

    def _hold(self, model: KernelModel) -> None:
        self._model, support = model, model.support
        self._kernel_to_samples = None  # only a callable kernel has one
        self.support_ = support.rows.astype(
            np.int32 if support.rows.max(initial=0) < 2**31 else np.intp
        )
        self.n_support_ = support.counts.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if model.vectors is None else model.vectors.matrix
        self.dual_coef_, self.intercept_ = support.coefficients, model.intercepts
        if sparse.issparse(self.support_vectors_):
            self.support_vectors_ = in_sparse_interface(self.support_vectors_)
            self.dual_coef_ = in_sparse_interface(self.dual_coef_)

    def _predictor(self) -> Predictor:
        if self._kernel_to_samples:
            raise ValueError(
                "A callable kernel is code, which a model file does not hold. "
                "Use kernel='precomputed'."
            )
        return Predictor(
            self.n_features_in_,
            getattr(self, "classes_", None),
            self.certificate_,
            getattr(self, "_calibration", None),
            kernel_model=self._model,
            break_ties=bool(getattr(self, "break_ties", False)),
            finds_outliers=hasattr(self, "offset_"),
        )

    def _restore(self, saved: SavedEstimator) -> None:
        super()._restore(saved)
        if saved.predictor.kernel_model is None:
            raise ValueError("it has no support rows")
        self._hold(saved.predictor.kernel_model)
        self._calibration = saved.predictor.calibration

    def _scores(
        self, X: Any, then: Callable[[Floats], Array] = np.asarray, *, signs_only: bool = False
    ) -> Array:
        """A column for each pair of classes, or just one; or what `then` makes of those."""
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        model = self._model
        if self._kernel_to_samples:
            K = self._kernel_to_samples(X)
            return then(model.scores_from_kernel(K[:, model.support.rows]))
        rows, threads = check_rows(self, X, reset=False), thread_count(self.n_jobs)
        rows.require_finite()

        def answer(part: Rows) -> Array:
            if model.vectors is None:
                return then(model.scores_from_kernel(part.in_columns(model.support.rows)))
            return then(model.scores(part, threads, signs_only=signs_only))

        return in_blocks(rows, len(model.norms), answer)

    def _previous_guesses(self) -> list[Guess | None]:
        return []


@dataclass(kw_only=True, eq=False, repr=False)
class SoftMarginEstimator(KernelEstimator):
    """The parameters of an iterative solve."""

    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    warm_start: bool = False

    def _settings(self) -> Settings:
        limits: dict[str, Any] = {"tol": self.tol, "max_iterations": self.max_iter}
        return replace(super()._settings(), shrinking=self.shrinking, **limits)

    def _previous_guesses(self) -> list[Guess | None]:
        return getattr(self, "_guesses", []) if self.warm_start else []

    def _fit_one_machine(self, space: Space, targets: Floats, fitter: Fitter) -> None:
        guess = next(iter(self._previous_guesses()), None)
        with self._solving() as (settings, progress):
            machine = fit_one_machine(space, targets, fitter, settings, progress, guess)
        self._adopt(space, PairwiseSupport.single(machine.rows, machine.coefficients), [machine])
        self.n_iter_ = machine.iterations
