"""Writing a file whole or not at all, and never over an input."""

import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

DATA_NAME = re.compile(
    r"(?i)\.([ct]sv|xlsx?|parq(uet)?|pq|arff|orc|avro)(\.(gz|bz2|xz|zst|g?zip))?$"
)
_DESCRIPTOR = re.compile(r"/(?:dev|proc/(?:self|\d+))/fd/(\d+)")
MAX_LINKS = 40


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not (target.exists() or target.parent.is_dir()):
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")


def check_not_data(path: str | os.PathLike[str]) -> None:
    """Before writing a model or a report."""
    if DATA_NAME.search(os.fspath(path)) and Path(path).is_file():
        raise ValueError(f"{path} looks like data, which this would overwrite.")


def check_not_input(path: str | os.PathLike[str], inputs: Iterable[Any]) -> None:
    """Files are compared, not names. "-" is standard output, or among the inputs standard input."""
    target = _regular_file(path, 1)
    if target and any(target == _regular_file(source, 0) for source in inputs):
        name = "standard output" if path == "-" else path
        raise ValueError(f"Writing {name} would overwrite an input file.")


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    path = Path(path).absolute()
    for _ in range(MAX_LINKS):
        if found := _DESCRIPTOR.fullmatch(os.path.normpath(path)):
            return int(found[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _regular_file(path: str | os.PathLike[str], standard: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(standard) if path == "-" else Path(path).stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` only if the block ends well.

    A device, a pipe or a file that the shell has opened cannot be swapped, and is just written to.
    """
    if (descriptor := descriptor_of(path)) is not None:
        with os.fdopen(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
