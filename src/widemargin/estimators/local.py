"""The estimators with an exact SVM in each cell of a tree."""

from dataclasses import dataclass
from typing import Any, ClassVar

from widemargin.data.rows import Rows
from widemargin.distributed.collections import lazy_on_dask
from widemargin.estimators.base import OWN_RULES, Estimator
from widemargin.estimators.kernel import SVC, SVR, KernelEstimator
from widemargin.kernels.functions import KINDS
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Indices
from widemargin.training.local import CELL_SIZE
from widemargin.training.spec import POSITIVE, ParameterRule, one_of


@dataclass(kw_only=True, eq=False, repr=False)
class _Local(KernelEstimator):
    cell_size: int = CELL_SIZE

    _own_rules: ClassVar[dict[str, ParameterRule]] = OWN_RULES | {
        "C": POSITIVE,
        "kernel": one_of(*KINDS),
    }

    def __sklearn_is_fitted__(self) -> bool:
        return "n_cells_" in vars(self)

    @lazy_on_dask
    def apply(self, X: Any) -> Indices:
        """The cell that answers for each row."""
        return self._ask(_cells, X)

    def _streams(self) -> bool:
        return True

    def _hold(self, predictor: Predictor) -> None:
        Estimator._hold(self, predictor)
        self._held, self._kernel_to_samples, self.n_cells_ = predictor, None, len(predictor.parts)
        self.support_: Any = predictor.support_rows


def _cells(predictor: Predictor, rows: Rows, _: int) -> Indices:
    assert predictor.local_model is not None
    return predictor.local_model.tree.locate(rows)


@dataclass(kw_only=True, eq=False, repr=False)
class LocalSVC(_Local, SVC):
    """An exact `SVC` in each overlapping cell of a tree, so that time is linear in the rows.

    This is not the optimum of one SVM on all the rows. Each cell's model is optimal for that cell's
    rows alone, and scores can jump where two cells meet. It fits a Dask collection on the workers.
    The other parameters are those of `SVC`, with a built-in kernel and a finite C.

    Parameters
    ----------
    cell_size : int, default=4000
        About the most rows in a cell. Time grows in proportion to it.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is one over the sum of the columns' variances, within each cell.

    Attributes
    ----------
    classes_, class_weight_, n_iter_, fit_status_, shape_fit_
        As for `SVC`. Iterations are summed over the cells.
    n_cells_ : int
    support_ : ndarray of shape (n_support,)
        The rows that are support vectors in any cell.
    certificate_ : Certificate
        That of the cells' problems taken together. It says nothing about `SVC`'s problem.

    Examples
    --------
    >>> X = [[n] for n in range(400)]
    >>> model = LocalSVC(cell_size=100).fit(X, [n // 40 % 2 for n in range(400)])
    >>> model.n_cells_ > 3, model.predict([[20], [60], [380]]).tolist()
    (True, [0, 1, 1])
    """


@dataclass(kw_only=True, eq=False, repr=False)
class LocalSVR(_Local, SVR):
    """An exact `SVR` in each overlapping cell of a tree. See `LocalSVC`, and `SVR` for the rest.

    This is not the optimum of one SVM on all the rows, and predictions can jump between cells.
    """
