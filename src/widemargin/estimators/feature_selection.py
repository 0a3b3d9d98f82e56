"""Recursive feature elimination, as scikit-learn's classes with a quicker `fit`."""

from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.validation import validate_data

from widemargin.data.rows import Rows
from widemargin.estimators.refitting import Refitter, Split, Task, report, stopped_short, svm_of
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.settings import Settings
from widemargin.training.elimination import Elimination
from widemargin.training.stored_data import FoldColumns
from widemargin.training.stored_family import StoredFamily
from widemargin.training.tasks import run_tasks


class RFE(feature_selection.RFE):  # type: ignore[misc]
    """Drops the columns with the least weights, a step at a time, as scikit-learn's `RFE`.

    With one of our linear models, alone or after a `StandardScaler`, each fit starts from the last.
    Anything else is fitted by scikit-learn's class. The parameters and attributes are the same.

    Examples
    --------
    >>> from widemargin import SVC
    >>> X = [[0, 1, 0], [1, 0, 0], [3, 1, 1], [4, 0, 1]]
    >>> RFE(SVC(kernel="linear"), n_features_to_select=1).fit(X, [0, 0, 1, 1]).ranking_.tolist()
    [1, 3, 2]
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Eliminate, and fit the estimator to the columns that remain."""
        wanted, refitter = self.n_features_to_select, None if fit_params else _refitter(self, X, y)
        if refitter is not None and not isinstance(wanted, Integral):
            wanted = int(self.n_features_in_ * (0.5 if wanted is None else wanted))
        if refitter is None or not 0 < wanted <= self.n_features_in_:
            return super().fit(X, y, **fit_params)  # type: ignore[no-any-return]
        _select(self, refitter, wanted, None)
        return self


class RFECV(feature_selection.RFECV):  # type: ignore[misc]
    """`RFE` with the number of columns chosen by cross-validation, as scikit-learn's `RFECV`."""

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Eliminate in each fold, and then on all the rows. `groups` goes to the splitter."""
        refitter = None if params.keys() - {"groups"} else _refitter(self, X, y)
        if refitter is None or self.min_features_to_select > self.n_features_in_:
            return super().fit(X, y, **params)  # type: ignore[no-any-return]
        cv = check_cv(self.cv, refitter.y, classifier=is_classifier(self.estimator))
        every, sizes = np.arange(len(refitter.y)), _sizes(self, self.min_features_to_select)
        splits = cv.split(refitter.X, refitter.y, params.get("groups"))
        folds = [(every[train], every[test]) for train, test in splits]
        with refitter.running("RFECV", self.n_jobs, self.verbose) as settings:
            job = partial(_eliminate, refitter, sizes)
            paths = run_tasks(job, folds, len(folds), settings, len(folds))
        report(np.array([path.n_short for path in paths]), "folds", len(folds) * len(sizes))

        # From the fewest columns to the most, so that a tie goes to the fewest.
        scores = np.array([path.scores[::-1] for path in paths])
        steps = np.arange(len(sizes))[::-1, None]
        _select(self, refitter, sizes[::-1][scores.sum(axis=0).argmax()], self.n_jobs)
        rankings = [1 + (steps - path.last_steps).clip(0) for path in paths]
        self.cv_results_ = {
            "mean_test_score": scores.mean(axis=0),
            "std_test_score": scores.std(axis=0),
            **{f"split{fold}_test_score": own for fold, own in enumerate(scores)},
            **{f"split{fold}_ranking": own for fold, own in enumerate(rankings)},
            **{f"split{fold}_support": own == 1 for fold, own in enumerate(rankings)},
            "n_features": np.array(sizes[::-1]),
        }
        return self


class _Path(NamedTuple):
    last_steps: Indices  # for each column, the last step that has it
    scores: Floats  # of the held-out rows at each step, if there are any
    n_short: int


def _refitter(selector: Any, X: Any, y: Any) -> Refitter | None:
    """None unless the importances are the weights of fits that can share their work."""
    selector._validate_params()
    estimator = selector.estimator
    if (svm := svm_of(estimator)) is None or getattr(svm, "kernel", "linear") != "linear":
        return None
    getters = (
        ["auto", "coef_"] if svm is estimator else [f"named_steps.{estimator.steps[-1][0]}.coef_"]
    )
    if selector.importance_getter not in getters:
        return None
    options = {"accept_sparse": "csr", "ensure_min_features": 2, "ensure_all_finite": False}
    X, y = validate_data(selector, X, y, multi_output=True, **options)
    refitter = Refitter(estimator, X, y, getattr(selector, "scoring", None))
    return None if refitter.dataset is None else refitter


def _sizes(selector: Any, wanted: int) -> list[int]:
    """The number of columns at each step."""
    step, count = selector.step, selector.n_features_in_
    return [*range(count, wanted, -int(max(1, step * count) if step < 1 else step)), wanted]


def _select(selector: Any, refitter: Refitter, wanted: int, n_jobs: int | None) -> None:
    sizes, every = _sizes(selector, wanted), np.arange(len(refitter.y))
    with refitter.running("RFE", n_jobs, selector.verbose) as settings:
        path = _eliminate(refitter, sizes, (every, every[:0]), settings)
    report(np.array([path.n_short]), None, len(sizes))
    support = path.last_steps == len(sizes) - 1
    selector.estimator_ = clone(selector.estimator).fit(refitter.X[:, support], refitter.y)
    selector.support_, selector.n_features_ = support, support.sum()
    selector.ranking_ = len(sizes) - path.last_steps


def _eliminate(refitter: Refitter, sizes: list[int], fold: Split, settings: Settings) -> _Path:
    (train, test), dataset, spec = fold, refitter.dataset, refitter.spec
    assert dataset is not None
    counts, is_usable = refitter.counts(dataset, [fold])
    family = StoredFamily(dataset, spec, counts) if is_usable[0] else None
    rows = FoldColumns(dataset.rows, spec, counts, refitter.scaler).first_version()
    elimination = Elimination(family, rows, settings)
    last_steps, n_short = np.full(sizes[0], len(sizes) - 1), 0
    scores, outputs = np.zeros(len(sizes)), {}
    settings.progress.expect(n_steps := len(sizes) - (not len(test)))
    for step in range(n_steps):
        if family and (solved := elimination.solve()):
            planes = elimination.planes(solved)
            if len(test):
                outputs[step] = family.scores(solved, test, 0 * test)
        else:
            model = refitter.fit_alone(refitter.y, train, columns := elimination.columns, settings)
            planes = svm_of(model)._predictor().model.planes
            n_short += stopped_short(model)
            if len(test):
                X = refitter.part(test, train, columns)
                scores[step] = refitter.scorer(model, X, refitter.y[test])
        if step + 1 < len(sizes):
            last_steps[elimination.drop(Rows(planes).dense(), sizes[step] - sizes[step + 1])] = step
        settings.progress.finish(step)
    if outputs:
        task = Task(0, None, [fold], [np.flatnonzero(last_steps >= step) for step in outputs])
        found = refitter.answers(
            dataset.targets[test], np.array([len(test)]), np.array([*outputs.values()])
        )
        is_solved = np.ones((len(outputs), 1), bool)
        scores[list(outputs)] = refitter.scored(task, found, is_solved, settings).scores[:, 0]
    return _Path(last_steps, scores, n_short)
