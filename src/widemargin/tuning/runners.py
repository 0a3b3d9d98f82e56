"""Running a search's trials: on this machine's threads, or on a Dask cluster if one is open."""

import math
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.runtime.deadline import Cutoff
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.settings import Settings
from widemargin.training.parallel import solve_each
from widemargin.tuning.trials import Marks, Study, Trial


def run_trials(
    study: Study, trials: Sequence[Trial], settings: Settings, progress: Progress
) -> list[Marks]:
    """Folds stay together where they can share a kernel matrix, unless a cluster awaits them."""
    client, count = _open_client(), max(len(fold.train) for t in trials for fold in t.folds)
    n_classes = 2 if study.examples.classes is None else len(study.examples.classes)
    may_share = 4 * (2 * count / n_classes) ** 2 <= settings.cache_bytes
    if client is None and may_share and not study.recipe.is_primal:
        return _on_threads(study, trials, settings, progress)
    parts = [trial._replace(folds=[fold]) for trial in trials for fold in trial.folds]
    if client is None:
        marks = iter(_on_threads(study, parts, settings, progress))
    else:
        marks = iter(_on_cluster(client, study, parts, settings, progress))
    groups = ([next(marks) for _ in trial.folds] for trial in trials)
    return [Marks(*map(np.hstack, zip(*group, strict=True))) for group in groups]


def _on_threads(
    study: Study, trials: Sequence[Trial], settings: Settings, progress: Progress
) -> list[Marks]:
    def run(place: int, settings: Settings) -> Marks:
        return study.run(trials[place], settings)

    # A larger gamma makes more support rows, and so takes longer.
    return solve_each(run, [t.gamma or 0.0 for t in trials], settings, progress, len(trials))


def _open_client() -> Any:
    """None inside a worker, where waiting for other tasks could leave no thread to run them."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if getattr(distributed.worker.thread_state, "key", None):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _on_cluster(
    client: Any, study: Study, trials: Sequence[Trial], settings: Settings, progress: Progress
) -> list[Marks]:
    from dask import delayed
    from distributed import as_completed

    # As part of the graph, and not scattered, the data outlives any worker.
    shared, end = delayed(study, traverse=False), time.time() + settings.deadline.seconds_left
    plain = Settings(settings.tol, cache_bytes=settings.cache_bytes)
    jobs = [delayed(_run_by)(shared, delayed(t, traverse=False), plain, end) for t in trials]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(jobs)
    progress.expect(len(futures))
    try:
        for done, future in enumerate(as_completed(futures)):
            future.result()
            progress.finish(done)
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


def _run_by(study: Study, trial: Trial, settings: Settings, end: float) -> Marks:
    deadline = Cutoff(None if math.isinf(end) else max(end - time.time(), 1e-9))
    with single_threaded_blas():
        return study.run(trial, replace(settings, deadline=deadline))
