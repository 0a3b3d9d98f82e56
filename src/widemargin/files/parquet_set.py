"""A folder or glob of Parquet files as one table, in parts that any process can read alone."""

import glob
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from widemargin.files.atomic import DATA_NAME
from widemargin.files.table import Table, table_of

PART_CELLS = 1 << 21  # a few copies of a part must fit in each worker thread's memory
PARQUET_SIGNATURE = re.compile(rb"PAR1[^ -~\t\r\n]")  # text could start with PAR1 too
_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


@dataclass(frozen=True)
class Part:
    source: Path | bytes
    start: int  # in its file
    length: int
    columns: tuple[str, ...]
    first_row: int  # in the whole set
    categorical: frozenset[str]
    hive_schema: dict[str, Any] | None = None  # of the folders named key=value

    @property
    def title(self) -> str:
        return str(self.source)

    @property
    def width(self) -> int:
        return len(self.columns)

    def frame(self) -> pl.DataFrame:
        with _scanning(self.source, self.hive_schema) as scan:
            return scan.slice(self.start, self.length).collect()[list(self.columns)]

    def read(self) -> Table:
        return self.table_of(self.frame())

    def table_of(self, frame: pl.DataFrame) -> Table:
        """Rows of this part, or from here on, with the types that the file declares."""
        table = table_of(frame, self.first_row)
        strings = frozenset(name for name, kind in frame.schema.items() if kind == pl.String)
        return replace(table, categorical=table.categorical | self.categorical, strings=strings)


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(PARQUET_SIGNATURE.match(stream.read(8)))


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
    files = sorted({file.absolute() for file in files}, key=_natural)
    _refuse_logged_tables(files)
    return files


def find_parts(names: Sequence[str]) -> list[Part]:
    files, parts, first_row = find_files(names), list[Part](), 0
    hive_schema, above = _hive_schema(files), _keys_above(names)
    for file in files:
        try:
            new = parts_of(file, PART_CELLS, first_row, hive_schema)
        except ValueError as error:
            raise ValueError(f"In {file}: {error}") from error
        new = [replace(p, columns=tuple(c for c in p.columns if c not in above)) for p in new]
        parts += new
        if new and (odd := sorted(set(new[0].columns) ^ set(parts[0].columns))):
            raise ValueError(f"Only one of {parts[0].title} and {file} has a column {odd[0]!r}.")
        first_row += sum(part.length for part in new)
    if not parts:
        raise ValueError("The files have no rows.")
    return parts


def parts_of(
    source: Path | bytes, n_cells: int, first_row: int = 0, hive_schema: Any = None
) -> list[Part]:
    with _scanning(source, hive_schema) as scan:
        count, columns = scan.select(pl.len()).collect().item(), tuple(scan.collect_schema())
        notes = pl.read_parquet_metadata(source if isinstance(source, Path) else io.BytesIO(source))
    # Parquet has no categories of numbers, so pandas notes them apart.
    declared = json.loads(notes.get("pandas", "{}")).get("columns", [])
    categorical = frozenset(c["field_name"] for c in declared if c["pandas_type"] == "categorical")
    length = max(1, n_cells // max(1, len(columns)))
    return [
        Part(source, k, min(length, count - k), columns, first_row + k, categorical, hive_schema)
        for k in range(0, count, length)
    ]


def whole_table(parts: Sequence[Part]) -> Table:
    return parts[0].table_of(joined_frames([part.frame() for part in parts]))


def _hive_schema(files: list[Path]) -> dict[str, Any] | None:
    """The folders' keys, with the types that Polars finds for them over all the files."""
    if not (keys := {key for file in files for key in _keys(file.parent.parts)}):
        return None
    with _explained():
        schema = pl.scan_parquet(files, glob=False, hive_partitioning=True).collect_schema()
    return {name: kind for name, kind in schema.items() if name in keys} or None


def _keys_above(names: Sequence[str]) -> set[str]:
    """Only the folders below those that the user named can be columns."""
    paths = (Path(name).absolute().parts for name in names)
    roots = [Path(*takewhile(lambda part: not glob.has_magic(part), path)) for path in paths]
    return _keys(Path(os.path.commonpath(roots)).parts)


def _keys(folders: Sequence[str]) -> set[str]:
    return {unquote(name.partition("=")[0]) for name in folders if "=" in name}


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
def _scanning(source: Path | bytes, hive_schema: Any) -> Iterator[pl.LazyFrame]:
    file = source.absolute() if isinstance(source, Path) else io.BytesIO(source)
    with _explained():
        yield pl.scan_parquet(
            file, glob=False, hive_partitioning=bool(hive_schema), hive_schema=hive_schema
        )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(
            f"The Parquet file is damaged, or is unlike the others: {str(error).splitlines()[0]}"
        ) from error


def _files_in(path: Path) -> Iterator[Path]:
    """Parquet files, whatever their names. Other data is an error, lest it be left out unseen.

    Writers keep their own notes under names that start with a dot or an underscore.
    """
    if path.name.startswith((".", "_")) and not path.is_dir():
        return
    below = glob.glob("**", root_dir=path, recursive=True) if path.is_dir() else [""]  # noqa: PTH207
    for name in map(Path, below):
        file, is_note = path / name, any(n[0] == "_" and "=" not in n for n in name.parts)
        if is_note or not file.is_file():
            continue
        if is_parquet(file):
            yield file
        elif (DATA_NAME.search(file.name) or "=" in str(name.parent)) and file.stat().st_size:
            raise ValueError(f"{file} is not Parquet. Move it, or name the others with a glob.")


def _refuse_logged_tables(files: Sequence[Path]) -> None:
    for folder in {folder for file in files for folder in file.parents}:
        for kind, log in _LOGS.items():
            if next(folder.glob(log), None):
                raise ValueError(
                    f"{folder} is a table in the {kind} format, whose files include deleted rows. "
                    "Export its current rows as plain Parquet."
                )


def _natural(file: Path) -> list[str | int]:
    return [
        int(piece) if place % 2 else piece
        for place, piece in enumerate(re.split(r"(\d+)", str(file)))
    ]
