"""What a caller may ask of an iterative solve."""

from collections.abc import Callable
from dataclasses import dataclass, field

from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import Workers


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-3
    max_iterations: int = -1
    shrinking: bool = True
    cache_bytes: int = 200 << 20
    deadline: Deadline = field(default_factory=Deadline)
    workers: Workers = field(default_factory=Workers)
    report: Callable[[float], None] | None = None  # takes the error, in units of the tolerance
