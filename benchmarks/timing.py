"""Time one contestant in a process of its own, so that a hang can be cut off."""

import multiprocessing
import time
from dataclasses import dataclass, replace
from typing import Any

REPEAT_SECONDS = 1.0  # after a first run to warm up, repeat for this long and report the best
MAX_RUNS = 2000
SLOW_SECONDS = 6.0  # beyond this, warming up changes too little to be worth a second run


@dataclass(frozen=True, eq=False)
class Timing:
    seconds: float
    answer: Any = None
    timed_out: bool = False
    after: "Timing | None" = None

    def __str__(self):
        return f"{'>' if self.timed_out else ''}{duration(self.seconds)}"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def best_time(job, limit, then=None, is_wanted=None):
    """The best of several runs of `job()`, or `limit` as a bound if none ends in time.

    With `then`, the answer stays in the other process, and `then(answer)` is timed too.
    A run whose answer fails `is_wanted` is not repeated.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, then, is_wanted, sender))
    process.start()
    sender.close()
    timing = _collect(receiver, limit)
    if then and not timing.timed_out:
        timing = replace(timing, after=_collect(receiver, 10 * limit))
    process.kill()
    process.join()
    return timing


def _work(job, then, is_wanted, pipe):
    answer = _repeat(job, pipe, sends_answer=not then, is_wanted=is_wanted)
    if then:
        _repeat(lambda: then(answer), pipe, sends_answer=True)


def _repeat(job, pipe, *, sends_answer, is_wanted=None):
    times = []
    while not times or (
        times[-1] < SLOW_SECONDS and sum(times[1:]) < REPEAT_SECONDS and len(times) < MAX_RUNS
    ):
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
        pipe.send("ran")
        if is_wanted and len(times) == 1 and not is_wanted(answer):
            break
    pipe.send(Timing(min(times), answer if sends_answer else None))
    return answer


def _collect(receiver, limit):
    while receiver.poll(limit):
        if (message := receiver.recv()) != "ran":
            return message
    return Timing(limit, timed_out=True)
