"""The serial share of each main job, by Amdahl's law from its times on one and two threads.

python benchmarks/cores.py DATA_FOLDER

The speed-up on 16 cores is an estimate from that share, and not a measurement.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import many_fits
import workloads
from tables import CS, GAMMAS, timed
from timing import duration

import widemargin as wm


def jobs(folder):
    """Each takes the number of threads."""
    sets = workloads.tuning(folder)
    for title in ("a9a", "letter, C=10", "Fashion 0 v 6, C=10", "diamonds, SVR"):
        load, name, options = sets["kernel"][title]
        (X, y), model = load(), getattr(wm, name)(**options)
        yield f"Kernel fit, {title}", lambda n, X=X, y=y, m=model: m.set_params(n_jobs=n).fit(X, y)
    yield "Kernel prediction, diamonds", lambda n: model.set_params(n_jobs=n).predict(X)
    for title, (rows, labels) in {
        "500,000 × 50": sets["hinge"]["500,000 × 50"](),
        "letter, 26 classes": sets["kernel"]["letter, C=10"][0](),
    }.items():
        yield f"LinearSVC, {title}", lambda n, X=rows, y=labels: wm.LinearSVC(n_jobs=n).fit(X, y)
    tall, spam = sets["hard"]["1M × 20"](), sets["search"]["spam"]()
    yield "Hard margin, 1M × 20", lambda n: wm.HardMarginSVC(n_jobs=n).fit(*tall)
    yield "A 7 × 6 search, spam", lambda n: wm.SVCCV(Cs=CS, gammas=GAMMAS, n_jobs=n).fit(*spam)
    *faces, runs, subsets = many_fits.haxby(folder, [3, 4])
    light = partial(
        wm.searchlight, wm.LinearSVC(), *faces, subsets, groups=runs, cv=many_fits.BY_RUN
    )
    yield "Searchlight, haxby", lambda n: light(n_jobs=n)


def main(folder):
    warnings.simplefilter("ignore")
    print("| Job | 1 thread | 2 threads | Serial share | On 16 cores, estimated |")
    print("|---|---|---|---|---|")
    for title, job in jobs(Path(folder)):
        one, two = (timed(partial(job, n), runs=4)[0] for n in (1, 2))
        serial = min(max(2 * two / one - 1, 0.0), 1.0)
        cells = (
            duration(one),
            duration(two),
            f"{serial:.0%}",
            f"{1 / (serial + (1 - serial) / 16):.1f}×",
        )
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
