"""The `widemargin` command. A subcommand is imported only to run it, so help is instant."""

import io
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from widemargin.cli.arguments import build_parser

BAD_INPUT, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 70, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        code: int = import_module(f"widemargin.cli.{arguments.command}").run(arguments)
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


def _fail(message: object, code: int) -> int:
    print(f"widemargin: {message}", file=sys.stderr)
    return code
