"""A fit that is short of time gives a sound model. No test here depends on the real clock."""

import json

import dask.array as da
import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from widemargin.runtime.deadline import Deadline, SharedDeadline
from widemargin.solvers.settings import Settings
from widemargin.training import scheduling

pytestmark = pytest.mark.filterwarnings("ignore:The (search stopped|best)")

rng = np.random.default_rng(0)
X = rng.normal(size=(24_000, 12))
NOISY = X[:, :7] + 0.2 * rng.normal(size=(len(X), 7))
SEVEN, VALUES = NOISY.argmax(axis=1), NOISY[:, 0] + NOISY[:, 1]
TRAIN, FRESH = slice(20_000), slice(20_000, None)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """The first sample gets all the time that it needs, on however slow a machine."""
    monkeypatch.setattr(scheduling, "GRACE", 600)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.SVC(C=16), SEVEN),
        (wm.SVC(probability=True, random_state=0), SEVEN),
        (wm.SVC(kernel="linear"), SEVEN),
        (wm.NuSVC(), SEVEN),
        (wm.SVR(), VALUES),
        (wm.NuSVR(), VALUES),
        (wm.LinearSVC(), SEVEN),
        (wm.LinearSVC(multi_class="crammer_singer"), SEVEN),
        (wm.LinearSVR(), VALUES),
        (wm.SVCCV(Cs=[1, 10], gammas=[0.02]), SEVEN),
        (wm.SVRCV(Cs=[1, 10], gammas=[0.02]), VALUES),
    ],
    ids=lambda value: repr(value) if hasattr(value, "fit") else "",
)
def test_with_no_time_the_model_beats_a_fit_to_a_thousand_rows(model, y):
    of_few = clone(model).fit(X[:1000], y[:1000]).score(X[FRESH], y[FRESH])
    with pytest.warns(ConvergenceWarning, match="sample of 2,0.. rows"):
        hurried = clone(model).set_params(max_time=1e-9).fit(X[TRAIN], y[TRAIN])
    assert hurried.certificate_.status == "time_limit"
    assert hurried.score(X[FRESH], y[FRESH]) > of_few - 1e-3


def test_a_hurried_boundary_still_flags_its_share_and_numbers_its_rows():
    with pytest.warns(ConvergenceWarning):
        model = wm.OneClassSVM(nu=0.1, max_time=1e-9).fit(X[TRAIN])
    assert (model.predict(X[FRESH]) < 0).mean() == pytest.approx(0.1, abs=0.03)
    assert np.array_equal(model.support_vectors_, X[model.support_])


def test_a_hurried_fit_in_passes_has_every_class():
    with pytest.warns(ConvergenceWarning):
        model = wm.LinearSVC(max_time=1e-9).fit(da.from_array(X, (6000, 12)), SEVEN)
    assert model.score(X, SEVEN) > 0.8


@pytest.mark.parametrize(
    "model", [wm.SVC(), wm.SVR(), wm.LinearSVC(), wm.SVCCV(Cs=[1, 4])], ids=repr
)
def test_ample_time_changes_nothing(model):
    plain, limited = (
        clone(model).set_params(max_time=t).fit(X[:900], SEVEN[:900]) for t in (None, 1e6)
    )
    assert limited.certificate_ == plain.certificate_


@pytest.mark.parametrize("options", ["", "--tune --probability", "--kernel linear"])
@pytest.mark.parametrize("source", ["d.parquet", "."])
def test_the_command_scores_the_model_that_it_saves(run, options, source):
    table = pl.DataFrame(X).with_columns(y=SEVEN)
    table[TRAIN].write_parquet("d.parquet")
    facts = json.loads(run(f"fit {source} -o m --max-time 1e-9 --json --quiet {options}"))
    assert facts["certificate"]["status"] == "time_limit"
    assert 0.7 < wm.load("m").score(table[FRESH]) == pytest.approx(facts["score"], abs=0.03)


@pytest.mark.parametrize("power", [1, 2, 2.6])
@pytest.mark.parametrize("limit", [0.02, 0.3, 2, 1000])
def test_the_samples_keep_to_a_simulated_clock(power, limit, monkeypatch):
    """All the rows take one second, and time goes as a power of the rows."""
    now, count = [0.0], 200_000
    for owner, name in ((Deadline, "_now"), (SharedDeadline, "_now"), (scheduling, "working_time")):
        clock = staticmethod(lambda: now[0]) if name == "_now" else lambda: now[0]
        monkeypatch.setattr(owner, name, clock)

    def fit(sample, settings):
        share = 1.0 if sample is None else len(sample) / count
        for _ in range(1000):
            assert not settings.deadline.passed
            now[0] += share**power / 1000
        return share**power

    settings = Settings(deadline=Deadline(limit))
    seconds, size = scheduling.fit_in_time(fit, np.zeros(count, int), settings)
    assert now[0] <= limit + 0.001
    assert size is None if limit > 1 else seconds > limit / 40


def test_a_search_s_samples_keep_a_rare_class_in_every_fold():
    rare = X[:1500, 0] > np.sort(X[:1500, 0])[-21]
    options = {"probability": True, "scoring": "neg_log_loss", "random_state": 0}
    plain, limited = (wm.SVCCV(Cs=[1], gammas=[0.1], max_time=t, **options) for t in (None, 1e6))
    assert limited.fit(X[:1500], rare).best_score_ == plain.fit(X[:1500], rare).best_score_
