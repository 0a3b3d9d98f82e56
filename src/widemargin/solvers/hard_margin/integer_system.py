"""Exact linear solves. FLINT heeds no signal, so a long one runs in a process that can be ended.

This file is also that process's program, and so imports nothing of the package.
"""

import marshal
import os
import subprocess
import sys
from typing import Any

import flint


def solve(system: list[list[Any]], target: list[int]) -> list[Any]:
    """The rational x in system·x = target. A singular system raises ZeroDivisionError."""
    return list(flint.fmpz_mat(system).solve(flint.fmpz_mat(len(target), 1, target)).entries())


def solve_apart(system: list[list[Any]], target: list[int], seconds: float | None) -> list[Any]:
    """`solve`, which Ctrl-C ends at once. After so many seconds it raises TimeoutExpired."""
    done = subprocess.run(
        [sys.executable, "-P", __file__],
        input=marshal.dumps(([list(map(int, row)) for row in system], target)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
        capture_output=True,
        timeout=seconds,
        check=True,
    )
    if (fractions := marshal.loads(done.stdout)) is None:
        raise ZeroDivisionError("singular system")
    return [flint.fmpq(*fraction) for fraction in fractions]


if __name__ == "__main__":
    try:
        answer = [(int(x.p), int(x.q)) for x in solve(*marshal.loads(sys.stdin.buffer.read()))]
    except ZeroDivisionError:
        sys.stdout.buffer.write(marshal.dumps(None))
    else:
        sys.stdout.buffer.write(marshal.dumps(answer))
