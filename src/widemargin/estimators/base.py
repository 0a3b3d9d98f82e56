"""What every estimator shares: threads, a time limit, progress and the certificate.

Estimators are dataclasses, whose generated __init__ is just what scikit-learn asks for.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators.validation import RULES, Rule
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, thread_count
from widemargin.solvers.certificate import Certificate, Status
from widemargin.solvers.settings import Settings


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    verbose: bool | int = False
    n_jobs: int | None = None
    max_time: float | None = None

    _rules: ClassVar[dict[str, Rule]] = RULES
    _if_stalled: ClassVar[str] = ""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def _settings(self) -> Settings:
        return Settings(
            deadline=Deadline(self.max_time), workers=Workers(thread_count(self.n_jobs))
        )

    @contextmanager
    def _solving(self, n_solves: int) -> Iterator[tuple[Settings, Progress]]:
        settings = self._settings()
        progress = Progress(type(self).__name__, n_solves, is_shown=bool(self.verbose))
        with single_threaded_blas(), settings.workers, progress:
            yield settings, progress

    def _certify(self, certificate: Certificate) -> None:
        self.certificate_ = certificate
        if certificate.status != Status.OPTIMAL:
            advice = self._if_stalled * (certificate.status == Status.STALLED)
            warnings.warn(certificate.shortfall + advice, ConvergenceWarning, stacklevel=4)
