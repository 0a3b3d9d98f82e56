"""The pipeline of `fit_table` as scikit-learn estimators, which take raw data frames."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from widemargin.data.dataset import Dataset, as_labels
from widemargin.distributed.collections import collected
from widemargin.files.reader import read_whole
from widemargin.files.table import Reading, Table
from widemargin.models.contributions import Contributions
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.threads import Workers, thread_count
from widemargin.tables.columns import as_text
from widemargin.tables.fitting import fit_frame
from widemargin.tables.model import TableModel
from widemargin.tables.options import Options
from widemargin.tables.target import Target
from widemargin.tuning.metrics import find_metric


@dataclass(kw_only=True, eq=False, repr=False)
class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    tune: bool = False
    metric: str | None = None
    group: str | None = None
    time: str | None = None
    kernel: str | None = None
    C: float | None = None
    gamma: float | str | None = None
    degree: int = 3
    coef0: float = 0.0
    cell_size: int | None = None
    scale: bool = True
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    missing: Sequence[Any] = ()
    seed: int = 0
    max_time: float | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def save(self, path: str | os.PathLike[str], format: str = "widemargin") -> None:
        """Write `model_`, which `widemargin.load` and `widemargin predict` read; or export it."""
        check_is_fitted(self)
        self.model_.save(path, format)

    def explain(self, X: Any) -> Contributions:
        """See `TableModel.explain`."""
        return self._ask("explain", X)  # type: ignore[no-any-return]

    def _fit(self, X: Any, y: Any, values: Any, groups: Any, **settled: Any) -> TableModel:
        """`values` stand for the targets, and `settled` overrides the parameters."""
        table, options, extras = _table(X), self.get_params() | settled, dict[str, Any]()
        check_consistent_length(table.lines, y, groups)
        extras[target := _unused(str(getattr(y, "name", None) or "target"), table)] = values
        if groups is not None:
            if self.group is not None:
                raise ValueError("Give either the group parameter or groups, and not both.")
            options["group"] = _unused("group", table)
            extras[options["group"]] = "group " + as_text(_table({"": groups}).columns[""])
        columns = table.columns | {name: pl.Series(own) for name, own in extras.items()}
        reading = Reading(missing=options.pop("missing"))
        chosen = Options(**options, reading=reading, is_scored=False)
        return fit_frame(replace(table, columns=columns), target, chosen)

    def _hold(self, X: Any, model: TableModel) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        self.model_, self.n_features_in_ = model, len(names := list(_table(X).columns))
        if _is_frame(X):
            self.feature_names_in_ = np.array(names, object)
        return self

    def _ask(self, question: str, X: Any) -> Any:
        check_is_fitted(self)
        table = _table(X)
        if not _is_frame(X):  # so its columns go by position
            if len(table.columns) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(table.columns)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            names = vars(self).get("feature_names_in_", table.columns)
            table = replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
        with Workers(thread_count(self.n_jobs)):
            return getattr(self.model_, question)(table)


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") or isinstance(X, dict)


def _table(X: Any) -> Table:
    if not _is_frame(X := collected(X)[0]):
        matrix = check_array(X, dtype=None, ensure_all_finite=False)
        X = {f"x{place}": column for place, column in enumerate(matrix.T)}
    table = read_whole(X, Reading())
    assert isinstance(table, Table)
    return table


def _unused(name: str, table: Table) -> str:
    return name if table.match(name) is None else _unused(f"{name}*", table)


def _has_probabilities(estimator: Any) -> bool:
    metric = estimator.metric
    return bool(estimator.probability or (metric and find_metric(metric).reads == "probabilities"))


@dataclass(kw_only=True, eq=False, repr=False)
class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """`fit_table` as a classifier of data frames, with the same options. It holds no rows out.

    Attributes
    ----------
    model_ : TableModel
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> X = {"size": [1, 2, None, 8, 9, 7], "ink": list("rrgbbb")}
    >>> TableClassifier().fit(X, list("aaazzz")).predict({"ink": ["b"], "size": [8.5]}).tolist()
    ['z']
    """

    class_weight: dict[Any, float] | str | None = None
    probability: bool = False

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """No split inside the fit parts one of the `groups`, which stand in for `group`."""
        check_classification_targets(
            labels := as_labels(own := column_or_1d(y, warn=True), len(own))
        )
        classes, codes = np.unique_inverse(labels)
        # Under these names no class is taken for another, or for a missing value.
        names = pl.Series([f"class {code:04}" for code in range(len(classes))])
        weights: Any = self.class_weight
        if isinstance(weights, dict):
            each = Dataset(None, codes, np.ones(len(codes)), classes).class_weights(weights)
            weights = dict(zip(names, each.tolist(), strict=True))
        model = self._fit(X, y, names.gather(codes), groups, task="classify", class_weight=weights)
        target = Target.of_classes(model.target.name, classes)
        self.classes_ = classes
        return self._hold(
            X, replace(model, target=target, predictor=model.predictor.with_classes(classes))
        )

    def predict(self, X: Any) -> Array:
        """Each row's class."""
        return self._ask("predict", X)  # type: ignore[no-any-return]

    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score that is positive for the second. With more, one for each."""
        return self._ask("decision_function", X) - (self.model_.threshold or 0.0)  # type: ignore[no-any-return]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return self._ask("predict_proba", X)  # type: ignore[no-any-return]


@dataclass(kw_only=True, eq=False, repr=False)
class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """`fit_table` as a regressor of data frames. See `TableClassifier`."""

    epsilon: float | None = None

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """No split inside the fit parts one of the `groups`, which stand in for `group`."""
        values = column_or_1d(y, dtype=np.float64, warn=True)
        return self._hold(X, self._fit(X, y, values, groups, task="regress"))

    def predict(self, X: Any) -> Floats:
        """Each row's value."""
        return self._ask("predict", X)  # type: ignore[no-any-return]
