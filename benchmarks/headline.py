"""The headline figures, beside the fastest peers.

python benchmarks/headline.py DATA_FOLDER tuning|measured [kernel] [hinge] [hard] [search]

On a CPU with AVX-512, run it again under the variables in `everything.AVX2`.
"""

import sys
import warnings
from pathlib import Path

import hard_margin
import kernels
import linear
import tables
import workloads

PARTS = {
    "kernel": kernels.compare,
    "hinge": linear.hinge,
    "hard": hard_margin.table,
    "search": tables.tuning,
}


def main(folder, name, *parts):
    warnings.simplefilter("ignore")
    chosen = {"tuning": workloads.tuning, "measured": workloads.measured}[name](Path(folder))
    for part in parts or PARTS:
        PARTS[part](chosen[part])
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
