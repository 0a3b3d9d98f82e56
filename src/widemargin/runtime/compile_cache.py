"""Where compiled functions are kept between processes.

Numba uses only a folder that it may write to. An image's cache is often read-only, or another
user's, so here the folders that it would pass over are still read.
"""

import functools
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching

from widemargin.runtime.threads import cached_property

_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)


@functools.cache
def source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}"


class CompileCache(caching.NullCache):  # type: ignore[misc]
    """It only saves time, so a full disk or a damaged file must cost no more than that."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @property
    def cache_path(self) -> str | None:
        """The folder that it writes to, if any."""
        path = self._caches[-1].cache_path if self._caches else None
        return path if path and _is_writable(path) else None

    def load_overload(self, *arguments: Any) -> Any:
        for cache in self._caches:
            try:
                if found := cache.load_overload(*arguments):
                    return found
            except Exception:
                with suppress(OSError):
                    cache.flush()  # so that the next save replaces it
        return None

    def save_overload(self, *arguments: Any) -> None:
        if folder := self.cache_path:
            with suppress(Exception):
                _remove_stale(folder)
                self._caches[-1].save_overload(*arguments)

    @cached_property
    def _caches(self) -> list[Any]:
        """Up to the first that may be written to."""
        found = []
        for kind in map(_cache_kind, _LOCATORS):
            with suppress(RuntimeError):  # it does not apply
                found.append(kind(self._function))
                if _is_writable(found[-1].cache_path):
                    break
        return found


def cache_folder() -> Path | None:
    """The one under which compiled code is written, if there is one."""
    path = CompileCache(cache_folder).cache_path
    return None if path is None else Path(path).parents[int(Path(path).name == "__pycache__")]


@functools.cache
def _cache_kind(locator: type) -> Any:
    """Numba's cache, tied to one kind of folder, whether or not that may be written to."""
    unchecked = type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})
    tied = type("Impl", (caching.CompileResultCacheImpl,), {"_locator_classes": [unchecked]})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": tied})


@functools.cache
def _is_writable(folder: str) -> bool:
    with suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


@functools.cache
def _remove_stale(folder: str) -> None:
    """The files of other versions. The folder serves only one folder of this installation."""
    for file in Path(folder).glob("*.nb[ci]"):
        if f"_{source_digest()}-" not in file.name:
            with suppress(OSError):
                file.unlink()
