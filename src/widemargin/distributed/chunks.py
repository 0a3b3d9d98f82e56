"""Data in chunks. A pass applies one job to every chunk, and brings back only what it returns.

Jobs keep no state on the workers, so Dask can repeat any of them anywhere, and results are combined
in the chunks' order. That is why losing a worker cannot change an answer.
"""

import sys
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import import_extra
from widemargin.runtime.threads import Workers, single_threaded_blas, thread_budget

Item = TypeVar("Item")
Result = TypeVar("Result")

FAN_IN = 32  # results that are added up in one place


class Chunk(NamedTuple):
    """Some rows, of which there is at least one."""

    rows: Rows
    y: Array
    weights: Floats | None = None


@dataclass(frozen=True, eq=False)
class Chunks(Generic[Item]):
    graph: Mapping[Hashable, Any]
    sources: Sequence[tuple[Any, ...]]  # for each chunk, the keys or values that `read` takes
    titles: Sequence[str]  # for messages
    read: Callable[..., Item | None]  # None for an empty chunk

    def __len__(self) -> int:
        return len(self.sources)

    def through(self, convert: Callable[[Item], Result]) -> "Chunks[Result]":
        """The same chunks, converted anew in each pass."""
        return replace(self, read=partial(_then, self.read, convert))  # type: ignore[return-value]

    def numbered(self, starts: Sequence[int]) -> "Chunks[tuple[int, Item]]":
        """The same chunks, each after the number of its first row."""
        sources = [(start, *source) for start, source in zip(starts, self.sources, strict=True)]
        return replace(self, sources=sources, read=partial(_numbered, self.read))  # type: ignore[return-value]

    def delayed(self, job: Callable[[Item], Any]) -> list[Any]:
        """A pass, for Dask to take further."""
        from dask.delayed import Delayed

        graph = {**self.graph, **(tasks := self._tasks(job))}
        return [Delayed(key, graph) for key in tasks]

    def map(self, job: Callable[[Item], Result]) -> list[Result | None]:
        """One pass. An empty chunk gives None."""
        return self._compute(self._tasks(job), {})

    def sum(self, job: Callable[[Item], Sequence[Any]]) -> list[Any]:
        """One pass, whose results are added up field by field on the way."""
        tasks, earlier = self._tasks(job), dict[Hashable, Any]()
        while len(tasks) > FAN_IN:
            earlier |= tasks
            keys, name = list(tasks), _fresh_name("sum")
            tasks = {
                (name, start): (_added, keys[start : start + FAN_IN])
                for start in range(0, len(keys), FAN_IN)
            }
        return _added(self._compute(tasks, earlier)) or []

    def _tasks(self, job: Callable[[Item], Any]) -> dict[Hashable, Any]:
        name, whole = _fresh_name("pass"), partial(_then, self.read, job)
        return {
            (name, place): (partial(_run, whole, title), *source)
            for place, (title, source) in enumerate(zip(self.titles, self.sources, strict=True))
        }

    def _compute(self, tasks: dict[Hashable, Any], earlier: dict[Hashable, Any]) -> list[Any]:
        return list(scheduler()({**self.graph, **earlier, **tasks}, list(tasks)))


def scheduler() -> Any:
    """The open client's, or else as many local threads as the job has."""
    base = import_extra("dask.base", "dask", "Streaming")
    get = base.get_scheduler() or base.named_schedulers["threads"]
    if get is base.named_schedulers["threads"]:
        return partial(get, num_workers=base.config.get("num_workers", None) or thread_budget())
    return get


def open_client() -> Any:
    """None inside a worker, where waiting for other tasks could leave no thread to run them."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    if getattr(distributed.worker.thread_state, "key", None):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def is_dask(value: Any) -> bool:
    """A Dask array, frame or series. What merely wraps one, as xarray does, is an array-like."""
    return hasattr(type(value), "to_delayed")


def is_chunked(X: Any) -> bool:
    return isinstance(X, Chunks) or is_dask(X)


def _fresh_name(kind: str) -> str:
    return f"widemargin-{kind}-{uuid.uuid4().hex}"


def _then(read: Callable[..., Any], convert: Callable[[Any], Any], *source: Any) -> Any:
    item = read(*source)
    return None if item is None else convert(item)


def _numbered(read: Callable[..., Any], start: int, *source: Any) -> Any:
    item = read(*source)
    return None if item is None else (start, item)


def _run(job: Callable[..., Any], title: str, *source: Any) -> Any:
    try:
        with single_threaded_blas(), Workers(1):
            return job(*source)
    except ValueError as error:
        raise ValueError(f"In {title}: {error}") from error


def _added(results: list[Any]) -> list[Any] | None:
    present = [result for result in results if result is not None]
    return [sum(values[1:], values[0]) for values in zip(*present, strict=True)] or None
