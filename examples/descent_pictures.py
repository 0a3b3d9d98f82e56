"""The pictures of the tutorial.

Usage: python examples/descent_pictures.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

import widemargin as wm

X, species = load_iris(return_X_y=True)
runs = [
    wm.margin_descent(X, species == 0, rule) for rule in ("plain", "normalised", "momentum", "sign")
]
grid = wm.step_map("(x^2 - 1)^2", np.linspace(-2, 2, 301), np.linspace(0.002, 0.6, 300))
figures = {
    "curve": wm.plot_descent(wm.descend("(θ+3)^2", -4, step=0.7)),
    "contours": wm.plot_descent(wm.descend("x^2 + 5*y^2", [3, 1], step=0.18)),
    "step-map": wm.plot_step_map(grid),
    "margin-descent": wm.plot_margin_descent(runs, wm.max_margin(X, species == 0).margin),
}
for name, figure in figures.items():
    figure.savefig(Path(sys.argv[1]) / f"{name}.png", dpi=90)
