"""Fits on a local Dask cluster of worker processes, beside the same fits in memory.

python benchmarks/scaling_out.py passes 2000000 20000000
python benchmarks/scaling_out.py memory
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import cloudpickle
import dask.array as da
import numpy as np
import polars as pl
import psutil
from distributed import Client, LocalCluster, wait
from timing import duration

import widemargin
from widemargin.distributed.chunks import Chunks

COLUMNS, CHUNK_ROWS = 20, 1_000_000
PLANE = np.cos(np.arange(COLUMNS)) / np.linalg.norm(np.cos(np.arange(COLUMNS)))
WORKER_LIMIT = 700e6


def cluster(**options):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        **options,
    )


def block(seed, count):
    """Normal rows, pushed 0.01 away from a plane."""
    X = np.random.default_rng(seed).standard_normal((count, COLUMNS))
    X += 0.01 * np.sign(X @ PLANE)[:, None] * PLANE
    return X


def labels(X, noise):
    return X @ PLANE + noise * np.random.default_rng(len(X)).standard_normal(len(X)) > 0


def counted(job):
    """The answer, and the bytes that reached the client in each pass."""
    compute, sizes = Chunks._compute, []

    def counting(*arguments):
        results = compute(*arguments)
        sizes.append(len(cloudpickle.dumps(results)))
        return results

    Chunks._compute = counting
    try:
        return job(), sizes
    finally:
        Chunks._compute = compute


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def passes(counts):
    fits = {
        "Hard margin": (0.0, lambda X, y: widemargin.max_margin(X, y).certificate),
        "Squared hinge": (0.3, lambda X, y: widemargin.LinearSVC().fit(X, y).certificate_),
        "Hinge": (0.3, lambda X, y: widemargin.LinearSVC(loss="hinge").fit(X, y).certificate_),
    }
    print(
        "| Rows | Fit | Passes | Most sent to the client in a pass | On Dask | In memory | Ratio "
        "| Objectives differ |"
    )
    print("|---" * 8 + "|")
    with cluster(memory_limit=None) as local, Client(local):
        for count in counts:
            seeds = da.arange(count // CHUNK_ROWS, chunks=1)[:, None]
            shape = {"chunks": (CHUNK_ROWS, COLUMNS), "dtype": float}
            wait(X := seeds.map_blocks(lambda seed: block(seed, CHUNK_ROWS), **shape).persist())
            whole = np.concatenate([part.compute() for part in X.blocks])
            for name, (noise, fit) in fits.items():
                wait(y := X.map_blocks(labels, noise, drop_axis=1, dtype=bool).persist())
                here = y.compute()
                (found, sizes), expected = counted(partial(fit, X, y)), fit(whole, here)
                assert found.status == expected.status == "optimal"
                ours = min(timed(partial(fit, X, y)) for _ in range(1 if noise else 3))
                theirs = min(timed(partial(fit, whole, here)) for _ in range(1 if noise else 3))
                miss = abs(found.primal_objective / expected.primal_objective - 1)
                print(
                    f"| {count // 10**6}M | {name} | {len(sizes)} | {max(sizes) / 1e6:.2g} MB "
                    f"| {duration(ours)} | {duration(theirs)} | {ours / theirs:.1f}× | {miss:.0e} |"
                )


def memory():
    """`widemargin fit` on Parquet files of over three times the workers' memory."""
    with tempfile.TemporaryDirectory() as folder, cluster(memory_limit=WORKER_LIMIT) as local:
        for seed in range(56):
            frame = pl.DataFrame(X := block(seed, 500_000)).with_columns(y=labels(X, 0.3))
            frame.write_parquet(f"{folder}/{seed}.parquet", compression="uncompressed")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        workers = [psutil.Process(nanny.pid) for nanny in local.workers.values()]
        peak, is_done = 0, threading.Event()

        def watch():
            nonlocal peak
            while not is_done.wait(0.02):
                peak = max(peak, *(worker.memory_info().rss for worker in workers))

        threading.Thread(target=watch, daemon=True).start()
        words = ["fit", folder, "--json", "--quiet", "--scheduler", local.scheduler_address]
        start = time.perf_counter()
        said = json.loads(subprocess.check_output([sys.executable, "-m", "widemargin", *words]))
        is_done.set()
        assert all(worker.is_running() for worker in workers)
        print(
            f"{said['n_rows']:,} rows in {size / 1e9:.2f} GB; "
            f"2 workers of {WORKER_LIMIT / 1e6:.0f} MB "
            f"peaked at {peak / 1e6:.0f} MB; {duration(time.perf_counter() - start)}; "
            f"{said['certificate']['status']}; accuracy {said['score']:.4f}"
        )


if __name__ == "__main__":
    passes(list(map(int, sys.argv[2:]))) if sys.argv[1] == "passes" else memory()
