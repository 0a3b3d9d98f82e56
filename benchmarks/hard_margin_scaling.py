"""How the time and extra memory of `max_margin` grow with the rows, in each input form.

Usage: python benchmarks/hard_margin_scaling.py
"""

import tracemalloc
from functools import partial

import datasets
import numpy as np
import pandas as pd
from timing import best_time

from widemargin import HardMarginSVC, max_margin

FORMS = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "data frame": pd.DataFrame,
}


def extra_bytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    print("| Rows × 20 | Input | `max_margin` | `HardMarginSVC` | Extra bytes per row |")
    print("|---|---|---|---|---|")
    for n in (100_000, 1_000_000, 10_000_000):
        original, y = datasets.gaussian(n, 20)
        for form, convert in FORMS.items():
            X = convert(original)
            job, fit = partial(max_margin, X, y), partial(HardMarginSVC().fit, X, y)
            assert job().separable
            cells = best_time(job, 60), best_time(lambda fit=fit: fit().margin_, 60)
            print(f"| {n:,} | {form} | {cells[0]} | {cells[1]} | {extra_bytes(job) / len(y):.0f} |")


if __name__ == "__main__":
    main()
