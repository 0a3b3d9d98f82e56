"""Time one contestant in a process of its own, so that a hang can be cut off."""

import multiprocessing
import time
from dataclasses import dataclass
from typing import Any

REPEAT_SECONDS = 1.0  # keep repeating for this long, and report the best run
SLOW_SECONDS = 8.0  # beyond this, warming up changes too little to be worth a second run


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Any = None
    timed_out: bool = False

    def __str__(self):
        return f"{'>' if self.timed_out else ''}{duration(self.seconds)}"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _repeat(job, pipe):
    spent, runs = 0.0, 0
    while runs < 3 or spent < REPEAT_SECONDS:
        start = time.perf_counter()
        answer = job()
        seconds = time.perf_counter() - start
        pipe.send((seconds, None if runs else answer))
        spent += seconds if runs else 0
        runs += 1
        if seconds > SLOW_SECONDS:
            break
    pipe.send(None)


def best_time(job, limit):
    """The best of several runs of `job()`, or `limit` as a bound if none ends in time."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_repeat, args=(job, sender))
    process.start()
    sender.close()
    runs = []
    while receiver.poll(limit) and (run := receiver.recv()):
        runs.append(run)
    process.kill()
    process.join()
    if not runs:
        return Timing(limit, timed_out=True)
    return Timing(min(seconds for seconds, _ in runs), runs[0][1])
