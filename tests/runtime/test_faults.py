"""What happens when the world goes wrong: interrupts, full disks, forks and read-only installs."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array
import flint
import numpy as np
import pytest
from saved_models import THREE, X

import widemargin as wm
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import holding_interrupts
from widemargin.solvers.hard_margin import exact

PRELUDE = """
import os, signal, sys, threading, warnings
import numpy as np
import widemargin as wm
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
"""
ENDLESS = """
X, y = rng.normal(size=(150_000, 30)), rng.integers(0, 3, 150_000)
model, square = wm.SVC().fit(X[:3000], y[:3000]), rng.normal(size=(5000, 2500))
tall = {n: (square[:2000, :d], y[:2000] > 0) for n, d in ((600, 5), (len(X), 600))}
overlap = {n: wm.max_margin(*data) for n, data in tall.items()}
def chunks(n):
    import dask.array
    return dask.array.random.default_rng(0).normal(size=(n**2 // 100, 5), chunks=(10**6, 5))
jobs = {
    "kernel": lambda n: wm.SVC(C=1e3, gamma=1).fit(X[:n], y[:n]),
    "regression": lambda n: wm.SVR(C=1e3).fit(X[:n], y[:n]),
    "tuning": lambda n: wm.SVCCV(Cs=[1e3], gammas=[0.1, 1]).fit(X[:n], y[:n]),
    "table": lambda n: wm.fit_table({"a": X[:n, 0], "y": X[:n, 1]}, kernel="rbf", C=1e4),
    "linear": lambda n: [wm.LinearSVC(loss="hinge").fit(X[:n], y[:n]) for _ in range(n // 99)],
    "joint": lambda n: wm.LinearSVC(multi_class="crammer_singer", tol=1e-12).fit(X[:n], y[:n]),
    "predict": lambda n: [model.predict(X[:n]) for _ in range(n // 599)],
    "hard margin": lambda n: wm.max_margin(square[: n // 30, : n // 60], y[: n // 30] > 0),
    "proof": lambda n: overlap[n].prove(*tall[n]),
    "chunks": lambda n: wm.LinearSVC().fit(lazy := chunks(n), lazy[:, 0] > 0),
    "descent": lambda n: [wm.descend("x^4", 0.3, step=1e-9) for _ in range(n // 99)],
}
for name, job in jobs.items():
    job(600)
    threads = threading.active_count()
    (timer := threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))).start()
    try:
        job(len(X))
    except KeyboardInterrupt:
        timer.join()
        assert threading.active_count() <= threads or name == "chunks", name  # Dask keeps a pool
    else:
        sys.exit(f"{name} ended by itself")
print(len(jobs))
"""


def python(script, **options):
    words = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=240, check=False, **options
    )


def test_ctrl_c_ends_each_long_job_and_leaves_no_thread():
    done = python(ENDLESS)
    assert done.stdout.strip() == "11", done.stderr


def test_a_long_exact_solve_runs_apart_and_keeps_its_time_limit(monkeypatch):
    monkeypatch.setattr(exact, "LONG_SOLVE", 0)
    rows, y = np.random.default_rng(0).normal(size=(60, 6)), np.arange(60) % 2
    assert wm.max_margin(rows, y).prove(rows, y)
    with pytest.raises(ZeroDivisionError):
        exact.Budget(1, Deadline()).solver(2, 1)([[1, 2], [2, 4]], [1, 0])
    solve = exact.Budget(1, deadline := Deadline()).solver(2, 1)
    assert solve([[2, 1], [1, 3]], [1, 0]) == [flint.fmpq(3, 5), flint.fmpq(-1, 5)]
    with monkeypatch.context() as scaled:
        scaled.setattr(sys, "executable", "")
        assert solve([[2]], [1]) == [flint.fmpq(1, 2)]
    deadline.abandon()
    with pytest.raises(exact.OutOfReach):
        solve([[2, 1], [1, 3]], [1, 0])


def test_a_full_disk_leaves_the_old_model_and_no_litter(tmp_path):
    (path := tmp_path / "m").write_text("old")
    model, limits = wm.SVC().fit(X, THREE), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_kill_during_a_save_leaves_the_old_model(tmp_path):
    (tmp_path / "m").write_text("old")
    script = """
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        wm.SVC().fit([[0], [1]], [0, 1]).save("m")
    """
    assert python(script, cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "m").read_text() == "old"


def test_a_fork_after_a_fit_can_fit():
    script = """
        X, y = rng.normal(size=(3000, 40)), rng.integers(0, 3, 3000)
        def scores():
            return [kind().fit(X, y).decision_function(X) for kind in (wm.SVC, wm.LinearSVC)]
        before = scores()
        if not os.fork():
            os._exit(0 if np.array_equal(scores(), before) else 1)
        sys.exit(os.wait()[1] != 0)
    """
    assert python(script).returncode == 0


def test_fits_from_several_threads_agree():
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(1500, 8)), rng.integers(0, 2, 1500)
    jobs = [
        lambda: wm.SVC().fit(rows, y).dual_coef_,
        lambda: wm.LinearSVC().fit(rows, y).coef_,
        lambda: wm.max_margin(rows, rows[:, 0] > 0).hyperplane.w,
        lambda: wm.fit_table({"a": rows[:, 0], "y": y}).signed_distance({"a": rows[:, 1] / 2}),
    ]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda job: job(), jobs * 3))
    assert all(map(np.array_equal, together, [job() for job in jobs] * 3))


def test_an_upgrade_does_not_run_the_old_compiled_code(tmp_path):
    package = Path(wm.__file__).parent
    shutil.copytree(package, tmp_path / "widemargin", ignore=shutil.ignore_patterns("__pycache__"))
    script = """
        from widemargin.data.rows import Rows
        print(Rows(np.ones((1, 3))).squared_norms()[0])
    """
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
    assert python(script, **options).stdout == "3.0\n"
    callee = tmp_path / "widemargin/data/storage.py"
    callee.write_text(callee.read_text().replace("X.shape[1]", "X.shape[1] - 1"))
    assert python(script, **options).stdout == "2.0\n"
    assert len(list(tmp_path.rglob("rows._squared_norms*.nbi"))) == 1


def test_ctrl_c_during_compilation_is_held_until_it_is_safe():
    steps = []

    def compile_for(depth):
        signal.raise_signal(signal.SIGINT)
        steps.append(depth)
        holding_interrupts(compile_for)(depth + 1)

    with pytest.raises(KeyboardInterrupt):
        holding_interrupts(compile_for)(0)
    assert steps == [0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_cache_that_cannot_be_written_is_still_read(tmp_path):
    script = """
        from widemargin.runtime import compile_cache, jit
        compile_cache._is_writable = lambda folder: False
        with jit.on_first_compile(lambda: print("compiling")):
            print(wm.standardize([[0], [2]])[0].tolist())
    """
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert python(script, env=environment).stdout.endswith("[[-1.0], [1.0]]\n")
    python("wm.standardize([[0], [2]])", env=environment)
    assert python(script, env=environment).stdout == "[[-1.0], [1.0]]\n"


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [("sympy", "descend x^2 --start 1", "formula"), ("distributed", "fit d --scheduler x", "dask")],
)
def test_a_missing_extra_says_what_to_install(module, command, extra, tmp_path):
    (tmp_path / "d").write_text("x,y\n1,a\n2,b\n")
    script = f"""
        sys.modules[{module!r}] = None
        from widemargin.cli.main import main
        sys.exit(main({command.split()}))
    """
    done = python(script, cwd=tmp_path)
    assert (done.returncode, f"pip install 'widemargin[{extra}]'" in done.stderr) == (2, True)


@pytest.mark.parametrize("damage", ["*.nbc", "*.nbi", "full disk"])
def test_a_broken_compile_cache_only_costs_time(damage, tmp_path):
    script = "print(wm.standardize([[0], [2]])[0].tolist())"
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    if damage == "full disk":
        script = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); {script}"
    else:
        python(script, **options)
        for file in tmp_path.rglob(damage):
            file.write_bytes(file.read_bytes()[:99])
    done = python(script, **options)
    assert done.stdout == "[[-1.0], [1.0]]\n", done.stderr


def test_a_fork_while_another_thread_fits_can_fit():
    script = """
        inside, X = threading.Event(), rng.normal(size=(40, 2))
        def stuck(a, b):
            inside.set()
            threading.Event().wait()
        other = wm.SVC(kernel=stuck)
        threading.Thread(target=other.fit, args=(X, X[:, 0] > 0), daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(120)
            os._exit(int(wm.SVC().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) < 0.9))
        os._exit(os.wait()[1] != 0)
    """
    assert python(script).returncode == 0


def test_a_fork_after_a_table_says_why_it_cannot_read_one():
    script = """
        model = wm.fit_table(table := {"x": [1, 2, 8, 9], "y": list("aabb")})
        if not os.fork():
            signal.alarm(60)
            model.predict(table)
        os.wait()
    """
    assert "'spawn' method" in python(script).stderr


def test_threads_follow_a_container_s_quota():
    script = """
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: range(64)
        os.environ["LOKY_MAX_CPU_COUNT"] = "2"  # joblib takes the least of this and the quota
        os.environ.pop("OMP_NUM_THREADS", None)
        from widemargin.runtime.threads import thread_count
        print(thread_count(), thread_count(-1), thread_count(8))
    """
    assert python(script).stdout == "2 2 8\n"


def test_one_job_is_one_thread_on_dask_too():
    seen, rows = set(), np.random.default_rng(0).normal(size=(40_000, 3))

    def note(block):
        seen.add(threading.get_ident())
        return block

    chunks = dask.array.from_array(rows, (1000, 3)).map_blocks(note, meta=rows[:0])
    wm.LinearSVC(n_jobs=1).fit(chunks, rows[:, 0] > 0).score(chunks, rows[:, 0] > 0)
    assert len(seen) == 1
