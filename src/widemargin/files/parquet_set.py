"""A folder or glob of Parquet files as one table, in parts that any process can read alone."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from widemargin.files.table import Table, table_of

PART_CELLS = 1 << 21  # a few copies of a part must fit in each worker thread's memory
_NULL = "__HIVE_DEFAULT_PARTITION__"
_ENDINGS = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Part:
    source: Path | bytes
    start: int  # in its file
    length: int
    columns: frozenset[str]
    first_row: int  # in the whole set
    constants: tuple[
        tuple[str, str], ...
    ] = ()  # columns that are stated by folders named key=value

    @property
    def title(self) -> str:
        return str(self.source)

    @property
    def width(self) -> int:
        return len(self.columns)

    def frame(self) -> pl.DataFrame:
        with _scanning(self.source) as scan:
            frame = scan.slice(self.start, self.length).collect()
        return frame.with_columns(
            pl.lit(None if value == _NULL else value, pl.String).alias(key)
            for key, value in self.constants
            if key not in frame.columns
        )

    def read(self) -> Table:
        return table_of(self.frame(), self.first_row)


def is_set(names: Sequence[str]) -> bool:
    path = Path(names[0])
    return len(names) > 1 or path.is_dir() or (glob.has_magic(names[0]) and not path.exists())


def find_files(names: Sequence[str]) -> list[Path]:
    """In natural order, so that part.2 comes before part.10."""
    files = []
    for name in names:
        matches = [name] if Path(name).exists() else glob.glob(name, recursive=True)  # noqa: PTH207
        found = [file for match in map(Path, matches) for file in _files_in(match)]
        if not found:
            raise ValueError(f"There is no Parquet file at {name}.")
        files += found
    return sorted({file.absolute() for file in files}, key=_natural)


def find_parts(names: Sequence[str]) -> list[Part]:
    parts, first_row = list[Part](), 0
    # Only the folders below those that the user named can be columns.
    roots = [
        [*takewhile(lambda n: not glob.has_magic(n), Path(name).absolute().parts)] for name in names
    ]
    depth = len(Path(os.path.commonpath([Path(*root) for root in roots])).parts)
    for file in find_files(names):
        folders = (unquote(name).partition("=") for name in file.parent.parts[depth:])
        constants = tuple((key, value) for key, equals, value in folders if key and equals)
        try:
            parts += (new := parts_of(file, PART_CELLS, first_row, constants))
        except ValueError as error:
            raise ValueError(f"In {file}: {error}") from error
        if new and (odd := sorted(new[0].columns ^ parts[0].columns)):
            raise ValueError(f"Only one of {parts[0].title} and {file} has a column {odd[0]!r}.")
        first_row += sum(part.length for part in new)
    if not parts:
        raise ValueError("The files have no rows.")
    return parts


def parts_of(
    source: Path | bytes, n_cells: int, first_row: int = 0, constants: Any = ()
) -> list[Part]:
    with _scanning(source) as scan:
        count, columns = scan.select(pl.len()).collect().item(), frozenset(scan.collect_schema())
    length = max(1, n_cells // max(1, len(columns)))
    return [
        Part(source, start, min(length, count - start), columns, first_row + start, constants)
        for start in range(0, count, length)
    ]


def joined_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    try:
        return pl.concat(
            [frame.select(frames[0].columns) for frame in frames], how="vertical_relaxed"
        )
    except pl.exceptions.PolarsError as error:
        raise ValueError(
            f"The files differ in their columns: {str(error).splitlines()[0]}"
        ) from error


@contextmanager
def _scanning(source: Path | bytes) -> Iterator[pl.LazyFrame]:
    try:
        file = source.absolute() if isinstance(source, Path) else io.BytesIO(source)
        yield pl.scan_parquet(file, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(
            f"The Parquet file is damaged, or is not one: {str(error).splitlines()[0]}"
        ) from error


def _files_in(path: Path) -> list[Path]:
    """Writers keep their own notes under names that start with a dot or an underscore."""
    found = (
        [path]
        if not path.is_dir()
        else [f for f in path.rglob("*") if f.suffix.lower() in _ENDINGS]
    )
    within = path if path.is_dir() else path.parent
    return [
        file
        for file in found
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(within).parts)
    ]


def _natural(file: Path) -> list[str | int]:
    return [
        int(piece) if place % 2 else piece
        for place, piece in enumerate(re.split(r"(\d+)", str(file)))
    ]
