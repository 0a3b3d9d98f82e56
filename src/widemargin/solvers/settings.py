"""What a caller may ask of a solve, apart from the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from widemargin.runtime.deadline import Deadline
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, single_threaded_blas, thread_count


class Method(StrEnum):
    """The ways to solve. `training.method` chooses among them."""

    SMO = auto()  # on working sets, with the kernel computed as needed
    STORED_SMO = auto()  # on a stored kernel matrix, for many problems in one call
    COORDINATE_DESCENT = auto()  # Newton's method finishes if it crawls
    NEWTON = auto()  # the interior-point method finishes if it stalls
    INTERIOR_POINT = auto()
    PROXIMAL_NEWTON = auto()  # for the L1 penalty
    NEAREST_POINTS = auto()  # for a hard margin
    KERNEL_NEAREST_POINTS = auto()
    OUT_OF_CORE_NEWTON = auto()
    OUT_OF_CORE_NEAREST_POINTS = auto()


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200  # megabytes
    method: Method | None = None  # overrides the choice
    is_rough: bool = False  # whether the result only guides a choice, so single precision will do
    warns: bool = False  # of badly scaled data, or of a parameter that does not suit it
    deadline: Deadline = field(default_factory=Deadline)
    workers: Workers = field(default_factory=Workers)
    progress: Progress = field(default_factory=Progress)
    report: Callable[[float], None] | None = None  # takes the error, in units of the tolerance

    @property
    def cache_bytes(self) -> int:
        return int(self.cache_size * 2**20)


@contextmanager
def solving(
    progress: Progress, n_jobs: int | None, max_time: float | None, **limits: Any
) -> Iterator[Settings]:
    """The settings of a whole job, whose threads and progress bar end with the block."""
    with single_threaded_blas(), Workers(thread_count(n_jobs)) as workers, progress:
        yield Settings(deadline=Deadline(max_time), workers=workers, progress=progress, **limits)
