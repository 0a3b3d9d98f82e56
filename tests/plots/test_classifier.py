import numpy as np
import pandas as pd
import pytest
from saved_models import THREE, TWO, X
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.plots import classifier


@pytest.fixture(autouse=True)
def coarse_grid(monkeypatch):
    monkeypatch.setattr(classifier, "GRID", 40)


def drawn(figure, label):
    return next(own for own in figure.axes[0].collections if own.get_label() == label)


@pytest.mark.parametrize("y", [TWO, THREE])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(),
        wm.LinearSVC(),
        wm.LocalSVC(cell_size=50),
        wm.SVCCV(Cs=[1], gammas=[1]),
        wm.TableClassifier(),
        make_pipeline(StandardScaler(), wm.NuSVC()),
        KNeighborsClassifier(),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_any_classifier_is_drawn_with_all_its_rows(model, n_columns, y):
    rows = pd.DataFrame(X[:, :n_columns], columns=list("abc")[:n_columns])
    figure = wm.plot_margin(model.fit(rows, y), rows, y)
    assert sum(len(drawn(figure, f"class {k}").get_offsets()) for k in model.classes_) == len(y)


def test_the_boundary_band_and_support_vectors_are_the_models():
    model = wm.SVC(C=5).fit(rows := X[:, :2], TWO)
    figure = wm.plot_margin(model, rows, TWO)
    assert (drawn(figure, "support vector").get_offsets() == rows[np.sort(model.support_)]).all()
    band, boundary = (own.get_paths()[0].vertices for own in figure.axes[0].collections[1:3])
    assert np.abs(model.decision_function(boundary)).max() < 0.02
    assert np.abs(model.decision_function(band)).max() == pytest.approx(1, abs=0.02)


def test_other_rows_are_not_ringed_for_their_places():
    figure = wm.plot_margin(wm.SVC().fit(X[:30, :2], TWO[:30]), X[30:, :2], TWO[30:])
    assert "support vector" not in [own.get_label() for own in figure.axes[0].collections]


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(TypeError, match="fitted classifier"):
        wm.plot_margin(wm.SVC(), X, TWO)
    with pytest.raises(ValueError, match="no class 2"):
        wm.plot_margin(wm.SVC().fit(X, TWO), X, TWO + 1)
