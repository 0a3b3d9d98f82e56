"""Cross-validation, permutation tests, searchlights and one fit for each target."""

import collections
import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut, check_cv
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from widemargin.distributed.collections import collected
from widemargin.estimators.refitting import (
    Refitter,
    Scored,
    Task,
    quiet_clone,
    report,
    stopped_short,
    svm_of,
)
from widemargin.estimators.validation import check_dataset
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.settings import Settings
from widemargin.training.fit import fit
from widemargin.training.kernel_data import count_samples
from widemargin.training.targets import SharedRows
from widemargin.training.tasks import run_tasks

KEPT_INDICES = 1 << 21  # in folds that are drawn once for all permutations
_BLIND_SPLITTERS = (GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut)
_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba")


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Floats:
    """The score of each fold, as from scikit-learn's function, whose parameters these are.

    Our classifiers and regressors, alone or after a `StandardScaler`, share their work between the
    folds. With any other estimator, or with `params`, scikit-learn's function is called.

    Parameters
    ----------
    n_jobs : int, optional
        Threads; by default the estimator's `n_jobs`. An open Dask client takes their place.
    verbose : int, default=0
        Show a progress bar.

    Examples
    --------
    >>> from widemargin import SVC
    >>> cross_val_score(SVC(), [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1], cv=3).tolist()
    [1.0, 1.0, 1.0]
    """
    if _is_plain(estimator, y, scoring, params):
        cv = check_cv(cv, y, classifier=is_classifier(estimator))
        try:
            refitter = Refitter(estimator, X, y, scoring)
            with refitter.running("cross_val_score", n_jobs, verbose) as settings:
                found = refitter.run(refitter.score, *_splits(refitter, cv, groups), settings)
        except Exception:  # a fit or a score has failed, and scikit-learn decides what that means
            if error_score == "raise":
                raise
        else:
            report(np.concatenate([part.is_short[0] for part in found]), "folds")
            return np.concatenate([part.scores[0] for part in found])
    options = {"groups": groups, "scoring": scoring, "cv": cv, "n_jobs": n_jobs, "params": params}
    options |= {"verbose": verbose, "pre_dispatch": pre_dispatch, "error_score": error_score}
    return np.asarray(model_selection.cross_val_score(estimator, X, y, **options))


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Each row's answer from the fold that holds it out. See `cross_val_score`."""
    if _is_plain(estimator, y, None, params) and method in _METHODS and hasattr(estimator, method):
        cv = check_cv(cv, y, classifier=is_classifier(estimator))
        refitter = Refitter(estimator, X, y)
        with refitter.running("cross_val_predict", n_jobs, verbose) as settings:
            job = partial(_answers, refitter, method)
            found = refitter.run(job, *_splits(refitter, cv, groups), settings)
        tests, answers, is_short = zip(*itertools.chain(*found), strict=True)
        order = (rows := np.concatenate(tests)).argsort()
        if not np.array_equal(rows[order], np.arange(count_samples(refitter.X))):
            raise ValueError("cross_val_predict only works for partitions")
        if all(own is not None for own in answers):
            report(np.array(is_short), "folds")
            return np.concatenate(answers)[order]
    options = {"groups": groups, "cv": cv, "n_jobs": n_jobs, "verbose": verbose, "params": params}
    options |= {"pre_dispatch": pre_dispatch, "method": method}
    return model_selection.cross_val_predict(estimator, X, y, **options)


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, Floats, float]:
    """The mean score, those with permuted labels, and the p-value. See `cross_val_score`.

    The permutations are those that scikit-learn draws from the same `random_state`. With `groups`,
    labels move only within a group.
    """
    is_count = isinstance(n_permutations, Integral) and n_permutations > 0
    if not (is_count and _is_plain(estimator, y, scoring, params)):
        options = {"groups": groups, "cv": cv, "n_permutations": n_permutations, "n_jobs": n_jobs}
        options |= {"random_state": random_state, "verbose": verbose, "scoring": scoring}
        return model_selection.permutation_test_score(estimator, X, y, params=params, **options)  # type: ignore[no-any-return]
    refitter, count = Refitter(estimator, X, y, scoring), 1 + n_permutations
    splits = _splits(refitter, check_cv(cv, y, classifier=is_classifier(estimator)), groups)
    orders = _permutations(count_samples(refitter.X), groups, check_random_state(random_state))
    with refitter.running("permutation_test_score", n_jobs, verbose) as settings:
        found = refitter.run(
            refitter.score, *splits, settings, itertools.islice(orders, count), count
        )
    scores = _mean_scores(found, count, None)
    return scores[0], scores[1:], ((scores[1:] >= scores[0]).sum() + 1.0) / count


def searchlight(
    estimator: Any,
    X: Any,
    y: Any,
    subsets: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Floats:
    """The mean cross-validated score of each subset of the columns. See `cross_val_score`.

    Parameters
    ----------
    subsets : list of index arrays, or sparse matrix of shape (n_subsets, n_columns)
        A row of the matrix is not zero in its subset's columns, as in nilearn.

    Returns
    -------
    ndarray of shape (n_subsets,)
        Every subset is scored on the same folds.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> X = [[0, 5], [1, 5], [2, 5], [7, 5], [8, 5], [9, 5]]
    >>> searchlight(LinearSVC(), X, [0, 0, 0, 1, 1, 1], [[0], [1], [0, 1]], cv=3).tolist()
    [1.0, 0.5, 1.0]
    """
    X, y, groups = indexable(X if hasattr(X, "shape") else np.asarray(X), y, groups)
    if len(X.shape) != 2 or get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "A searchlight needs X of shape (rows, features), and not a kernel matrix."
        )
    columns = _as_indices(subsets, X.shape[1])
    cv = check_cv(cv, y, classifier=is_classifier(estimator))
    if not columns:
        return np.empty(0)
    if not _is_plain(estimator, y, scoring, None):
        options = {"cv": list(cv.split(X, y, groups)), "scoring": scoring, "error_score": "raise"}
        score = delayed(model_selection.cross_val_score)
        jobs = (score(estimator, _safe_indexing(X, own, axis=1), y, **options) for own in columns)
        return np.asarray(np.mean(Parallel(n_jobs, verbose=verbose)(jobs), axis=1))
    refitter = Refitter(estimator, X, y, scoring)
    with refitter.running("searchlight", n_jobs, verbose) as settings:
        found = refitter.run(
            refitter.score, *_splits(refitter, cv, groups), settings, subsets=columns
        )
    return _mean_scores(found, len(columns), "subsets")


def fit_each(
    estimator: Any, X: Any, Y: Any, *, n_jobs: int | None = None, verbose: int = 0
) -> list[Any]:
    """A fitted clone of the estimator for each column of Y. See `cross_val_score`.

    Examples
    --------
    >>> from widemargin import SVC
    >>> models = fit_each(SVC(), [[0], [1], [2], [3]], [[0, 1], [0, 1], [1, 0], [1, 0]])
    >>> [model.predict([[3]]).tolist() for model in models]
    [[1], [0]]
    """
    if sparse.issparse(Y) or not hasattr(Y, "columns"):
        Y = Y.toarray() if sparse.issparse(Y) else np.asarray(Y)
    if len(Y.shape) != 2:
        raise ValueError(f"Y must have a column for each target, but its shape is {Y.shape}.")
    targets = [_safe_indexing(Y, place, axis=1) for place in range(Y.shape[1])]
    if svm_of(estimator) is None or not targets:
        jobs = (delayed(clone(estimator).fit)(X, y) for y in targets)
        return list(Parallel(n_jobs, verbose=verbose)(jobs))
    X, front = collected(X)[0], None
    if estimator is not svm_of(estimator):
        front = clone(estimator)
        X = front[0].fit_transform(X) if len(front) > 1 else X
    with _naming_target(0):
        refitter, shared = Refitter(svm_of(estimator), X, targets[0]), None
    with refitter.running("fit_each", n_jobs, verbose) as settings:
        if refitter.dataset is not None:
            shared = SharedRows(refitter.dataset, refitter.spec, settings, len(targets))
        job, count = partial(_fit_one, refitter.svm, X, shared), len(targets)
        models = run_tasks(job, enumerate(targets), count, settings, count)
    report(np.array(list(map(stopped_short, models))), "targets")
    return models if front is None else [_behind(front, model) for model in models]


def _is_plain(estimator: Any, y: Any, scoring: Any, params: Any) -> bool:
    is_one_scorer = callable(scoring) or isinstance(scoring, str | None)
    return svm_of(estimator) is not None and y is not None and is_one_scorer and not params


def _splits(refitter: Refitter, cv: Any, groups: Any) -> tuple[Callable[[Any], Any], int]:
    X, y, groups = indexable(refitter.X, refitter.y, groups)
    if not (n_folds := cv.get_n_splits(X, y, groups)):
        raise ValueError("cv must give at least one split.")
    ignores_labels = type(cv) in _BLIND_SPLITTERS and not getattr(cv, "shuffle", False)
    if ignores_labels and n_folds * len(y) <= KEPT_INDICES:  # a split takes as long as its fit
        folds = list(cv.split(X, y, groups))
        return lambda _: folds, n_folds
    return lambda labels: cv.split(X, labels, groups), n_folds


def _permutations(count: int, groups: Any, random: Any) -> Iterator[Indices | None]:
    """None for the true labels, and then ever more permutations."""
    codes = np.zeros(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    members = [np.flatnonzero(codes == code) for code in range(int(codes.max()) + 1)]
    yield None
    while True:
        order = np.empty(count, np.intp)
        for own in members:
            order[own] = random.permutation(own)
        yield order


def _mean_scores(found: list[Scored], count: int, cases: str | None) -> Floats:
    """Over each case's folds, which may have been in several tasks."""
    by_case, n_short = collections.defaultdict(list), np.zeros(count, np.intp)
    for first, scores, is_short in found:
        by_case[first].append(scores)
        n_short[first : first + len(scores)] += is_short.sum(axis=1)
    report(n_short, cases, sum(part.scores.size for part in found))
    return np.concatenate([np.hstack(parts).mean(axis=1) for parts in by_case.values()])


def _answers(
    refitter: Refitter, method: str, task: Task, settings: Settings
) -> list[tuple[Indices, Any, bool]]:
    """For each fold its rows, their answers, and whether it stopped short.

    The answers are None if they lack a class's column, which scikit-learn knows how to fill.
    """
    (found, is_solved), results, start = refitter.held_out(task, settings), [], 0
    for (train, test), is_known in zip(task.folds, is_solved[0], strict=True):
        own, start = slice(start, start + len(test)), start + len(test)
        answers: Any
        if found is not None and is_known:
            is_label = method == "predict"
            answers = (
                refitter.named(found.predictions[0, own]) if is_label else found.decisions[0, own]
            )
            results.append((test, answers, False))
            continue
        model = refitter.fit_alone(refitter.y, train, None, settings)
        is_whole = method == "predict" or len(model.classes_) == len(np.unique(refitter.y))
        answers = getattr(model, method)(refitter.part(test, train, None)) if is_whole else None
        results.append((test, answers, stopped_short(model)))
    return results


def _as_indices(subsets: Any, n_columns: int) -> list[Indices]:
    is_table = (
        isinstance(subsets, np.ndarray) and subsets.shape[1:] == (n_columns,) and n_columns > 2
    )
    if is_table and np.isin(subsets, [0, 1]).all():  # the sparse form, stored in full
        subsets = sparse.csr_array(subsets)
    if sparse.issparse(subsets):
        if subsets.shape[-1] != n_columns:
            raise ValueError(f"subsets has {subsets.shape[-1]} columns, but X has {n_columns}.")
        matrix = sparse.csr_array(subsets != 0)
        subsets = [matrix.indices[start:stop] for start, stop in pairwise(matrix.indptr)]
    found, every = [], np.arange(n_columns)
    for place, subset in enumerate(map(np.asarray, subsets)):
        try:
            found.append(every[subset] if subset.size else every[:0])
        except IndexError as error:
            raise ValueError(f"Subset {place} does not index the columns of X: {error}") from None
        if subset.ndim != 1 or not len(found[-1]):
            raise ValueError(f"Subset {place} must be a list of one or more columns.")
    return found


@contextmanager
def _naming_target(place: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.add_note(f"This was the fit to column {place} of Y.")
        raise


def _fit_one(
    svm: Any, X: Any, shared: SharedRows | None, target: tuple[int, Any], settings: Settings
) -> Any:
    place, y = target
    with _naming_target(place), quiet_clone(svm, settings) as model:
        if shared is None:
            return model.fit(X, y)
        with model._refitting() as (draft, spec, own):
            dataset = check_dataset(draft, spec, X, y, None)
            found = shared.fit(dataset, spec, own) or fit(dataset, spec, own)
            draft._adopt(found, spec, dataset)
        return model


def _behind(front: Any, model: Any) -> Any:
    """The pipeline with this model as its last step, and its own copy of the fitted scaler."""
    pipeline = copy.copy(front)
    pipeline.steps = [*copy.deepcopy(front.steps[:-1]), (front.steps[-1][0], model)]
    return pipeline
