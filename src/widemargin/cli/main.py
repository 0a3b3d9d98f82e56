"""The `widemargin` command. A subcommand is imported only to run it, so help is instant."""

import gc
import io
import os
import sys
import time
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import NoReturn

from widemargin.cli.arguments import build_parser

BAD_INPUT, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 70, 130, 141
OBJECTS_BETWEEN_COLLECTIONS = 300_000


def run() -> NoReturn:
    """As a process of its own. Garbage collection would take a fifth of a short run."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    code = main()
    gc.freeze()
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv, Namespace(started=time.monotonic()))
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8, whatever the locale
        sys.stdout.reconfigure(
            encoding="utf-8" if arguments.json else None, errors="backslashreplace"
        )
    n_jobs = getattr(arguments, "n_jobs", None)
    if n_jobs and n_jobs > 0 and "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(n_jobs)  # which it reads once, on import
    try:
        command = import_module(f"widemargin.cli.{arguments.command}")
        with warnings.catch_warnings(), _announcing_compilation(), _threads(n_jobs):
            warnings.showwarning = lambda message, *_, **__: _say(message)
            code: int = command.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else error, BAD_INPUT)
    except (ValueError, ImportError) as error:
        return _fail(error, BAD_INPUT)
    except MemoryError:
        return _fail("There is not enough memory for this input.", BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    except Exception:  # Python's own exit code, 1, would read as a verdict
        return _fail(traceback.format_exc(), CRASHED)
    return code


def _announcing_compilation() -> AbstractContextManager[object]:
    from widemargin.runtime.jit import on_first_compile

    return on_first_compile(
        lambda: _say("Compiling the solvers for this machine; later runs load them…")
    )


def _threads(n_jobs: int | None) -> AbstractContextManager[object]:
    from widemargin.runtime.threads import Workers, thread_count

    return Workers(thread_count(n_jobs))


def _say(message: object) -> None:
    print(f"widemargin: {message}", file=sys.stderr)


def _fail(message: object, code: int) -> int:
    _say(message)
    return code
