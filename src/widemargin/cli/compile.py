"""`widemargin compile`: fill the compile cache, as in building an image.

Numba compiles a function anew for each type of its arguments. So this runs small jobs that between
them reach every solver, with each kind of storage.
"""

import contextlib
import io
import re
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from tqdm.auto import tqdm

import widemargin as wm
from widemargin.cli.inspect import print_json
from widemargin.cli.main import BAD_INPUT, CRASHED, INTERRUPTED, main
from widemargin.data.rows import Rows
from widemargin.kernels.cache import KernelCache
from widemargin.kernels.cpu import CpuMatrix
from widemargin.kernels.functions import KINDS, Kernel
from widemargin.kernels.partition import Partition
from widemargin.kernels.pruned import PrunedMatrix
from widemargin.kernels.row_scaling import RowScaling
from widemargin.runtime.arrays import Floats
from widemargin.runtime.compile_cache import cache_folder
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import Workers
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import Hessian

Job = Callable[[], object]

COMMANDS = """
fit mixed.csv --target two --tune --probability -o model --report report.html
predict model mixed.csv --probability --distance -o out.csv
fit mixed.csv --target many --drop two --report report.html
fit mixed.csv --target x0 --tune --kernel linear --report report.html
fit mixed.csv --task anomaly --report report.html
fit sparse.txt --probability -o model --report report.html
predict model sparse.txt -o out.csv
separable sparse.txt --prove --scale standard --plot plot.png
separable parts --target two --prove --plot plot.png
fit parts --target two --kernel linear
descend x^2+y^4 --start 1 1 --plot plot.png
"""


def run(arguments: Namespace) -> int:
    if not (folder := cache_folder()):
        raise ValueError(
            "There is no folder to keep compiled code in. Name one in NUMBA_CACHE_DIR."
        )
    folder = folder.resolve()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for job in tqdm([*estimator_jobs(), *_commands(Path(scratch))], "Compiling", disable=None):
            job()
    if arguments.json:
        print_json({"folder": str(folder)})
    else:
        print(f"The compiled code is under {folder}.")
    return 0


def _data(n_rows: int, n_columns: int, density: float = 1.0) -> tuple[Floats, Floats]:
    """Rows, and a noisy score of each."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    return X, X @ rng.normal(size=n_columns) + 0.5 * rng.normal(size=n_rows)


def _storages(X: Floats) -> Iterator[Any]:
    yield X
    for kind in (np.int32, np.int64):
        matrix = sparse.csr_array(X)
        matrix.indices, matrix.indptr = matrix.indices.astype(kind), matrix.indptr.astype(kind)
        yield matrix


def estimator_jobs() -> Iterator[Job]:
    def fit(model: Any, X: Any, y: Any) -> None:
        with contextlib.suppress(wm.NotSeparableError, wm.UndecidedError):
            model.fit(X, y).predict(X)
            if hasattr(model, "decision_function"):
                model.decision_function(X)

    for shape in (400, 5, 1.0), (4500, 12, 0.2), (4500, 120, 1.0), (600, 3000, 0.01):
        rows, scores = _data(*shape)
        two, many = scores > 0, scores.argsort().argsort() * 12 // len(scores)
        for X in _storages(rows):
            for model, y in [
                (wm.SVC(C=100, probability=True), two),
                (wm.SVC(gamma=100), two),
                (wm.SVC(kernel="linear"), two),
                (wm.SVCCV(Cs=[1, 2], gammas=[0.1], cv=2), many // 4),
                (wm.SVC(), many),
                (wm.NuSVR(), scores),
                (wm.LocalSVC(cell_size=200), two),
                (wm.LinearSVC(loss="hinge"), two),
                (wm.LinearSVC(penalty="l1"), two),
                (wm.LinearSVC(multi_class="crammer_singer"), many // 4),
                (wm.HardMarginSVC(max_time=60), two),
                (wm.HardMarginSVC(kernel="rbf"), two),
            ]:
                yield partial(fit, model, X, y)
    for X in _storages(_data(400, 100, 0.03)[0]):
        yield partial(_parts_for_hard_problems, Rows(X))
    rows, scores = _data(60, 3)
    yield partial(fit, wm.SVC(kernel="precomputed"), rows @ rows.T, scores > 0)
    yield partial(wm.cross_val_score, wm.SVC(kernel="linear"), rows, scores > 0)
    yield partial(wm.step_map, lambda x: x**2, [1.0], [0.1], grad=lambda x: 2 * x)


def _parts_for_hard_problems(rows: Rows) -> None:
    """Only large or slow solves reach these, so they are called directly."""
    every, ones, kernel = np.arange(len(rows)), np.ones(len(rows)), Kernel(KINDS["rbf"])
    matrix = CpuMatrix(RowScaling.choose(kernel, rows, every, may_shift=False), rows)
    cells = Partition.of(kernel, rows, np.zeros((1, rows.n_columns)), [every])
    for precision in (np.float32, np.float64):
        for own in (matrix, PrunedMatrix(matrix, cells, 0.0)):
            cache = KernelCache(own.row_block(every, precision), Workers(), 1 << 20)
            cache.on_demand()
            cache.product(every, ones)
            cache.block(every)
            cache.restrict(every)
    for is_direct in (True, False):
        hessian = Hessian(design := Design.of(rows, True, None), Workers(), is_direct=is_direct)
        hessian.update(ones, 1.0)
        hessian.solve(np.ones(design.width), Deadline())


def _commands(folder: Path) -> Iterator[Job]:
    X, scores = _data(600, 4)
    table = pl.DataFrame(X, [f"x{k}" for k in range(4)]).with_columns(two=scores > 0)
    (folder / "parts").mkdir()
    table.write_parquet(folder / "parts/0.parquet")
    words = pl.Series([f"a note on row {k} of class {k % 7}" for k in range(600)])
    table.with_columns(many=words.str.slice(-7), note=words).write_csv(folder / "mixed.csv")
    X, scores = _data(300, 400, 0.02)
    lines = (
        " ".join([f"{int(s > 0)}", *(f"{k + 1}:{row[k]}" for k in row.nonzero()[0])])
        for row, s in zip(X, scores, strict=True)
    )
    (folder / "sparse.txt").write_text("\n".join(lines) + "\n")

    def command(words: list[str]) -> None:
        """One that needs a missing extra is refused, after compiling what it can."""
        paths = [str(folder / w) if re.fullmatch(r"model|parts|\w+\.\w+", w) else w for w in words]
        with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
            code = main(paths)
        if code == INTERRUPTED:
            raise KeyboardInterrupt
        if code in (BAD_INPUT, CRASHED) and "pip install" not in said.getvalue():
            raise RuntimeError(said.getvalue())

    return (partial(command, line.split()) for line in COMMANDS.strip().splitlines())
