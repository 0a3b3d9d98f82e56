"""The tutorial's pictures of the soft margin and of kernels.

Usage: python examples/margin_pictures.py FOLDER
"""

import io
import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.image import imread, imsave
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

warnings.simplefilter("ignore", wm.ScaleWarning)
X, y = make_moons(200, noise=0.25, random_state=0)


def pixels(model, rows):
    figure, stream = wm.plot_margin(model.fit(rows, y), rows, y), io.BytesIO()
    figure.set_size_inches(6.6, 4.8)
    if hasattr(model, "steps"):
        figure.suptitle("StandardScaler, and then SVC(C=10)")
    figure.savefig(stream, dpi=80)
    return imread(io.BytesIO(stream.getvalue()))


for name, rows, models in [
    ("cost", X, [wm.SVC(kernel="linear", C=C) for C in (0.05, 100)]),
    ("gamma", X, [wm.SVC(C=10, gamma=gamma) for gamma in (0.02, 1, 100)]),
    ("scale", X * [100, 1], [wm.SVC(C=10), make_pipeline(StandardScaler(), wm.SVC(C=10))]),
]:
    imsave(Path(sys.argv[1]) / f"{name}.png", np.hstack([pixels(own, rows) for own in models]))
