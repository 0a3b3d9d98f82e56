"""A folder or glob of Parquet files as one table, in parts that any process can read alone."""

import glob
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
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
    columns: frozenset[str]
    first_row: int  # in the whole set
    categorical: frozenset[str]
    constants: pl.DataFrame | None = None  # one row, from the folders named key=value

    @property
    def title(self) -> str:
        return str(self.source)

    @property
    def width(self) -> int:
        return len(self.columns)

    def frame(self) -> pl.DataFrame:
        with _scanning(self.source) as scan:
            frame = scan.slice(self.start, self.length).collect()
        if self.constants is None:
            return frame
        return frame.with_columns(
            pl.lit(cell).first() for cell in self.constants if cell.name not in frame
        )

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
    for file, constants in zip(files, _partitions(files, names), strict=True):
        try:
            new = parts_of(file, PART_CELLS, first_row, constants)
        except ValueError as error:
            raise ValueError(f"In {file}: {error}") from error
        parts += new
        if new and (odd := sorted(new[0].columns ^ parts[0].columns)):
            raise ValueError(f"Only one of {parts[0].title} and {file} has a column {odd[0]!r}.")
        first_row += sum(part.length for part in new)
    if not parts:
        raise ValueError("The files have no rows.")
    return parts


def parts_of(
    source: Path | bytes, n_cells: int, first_row: int = 0, constants: Any = None
) -> list[Part]:
    with _scanning(source) as scan:
        count, columns = scan.select(pl.len()).collect().item(), frozenset(scan.collect_schema())
        notes = pl.read_parquet_metadata(source if isinstance(source, Path) else io.BytesIO(source))
    # Parquet has no categories of numbers, so pandas notes them apart.
    declared = json.loads(notes.get("pandas", "{}")).get("columns", [])
    categorical = frozenset(c["field_name"] for c in declared if c["pandas_type"] == "categorical")
    length = max(1, n_cells // max(1, len(columns)))
    return [
        Part(source, k, min(length, count - k), columns, first_row + k, categorical, constants)
        for k in range(0, count, length)
    ]


def whole_table(parts: Sequence[Part]) -> Table:
    return parts[0].table_of(joined_frames([part.frame() for part in parts]))


def _partitions(files: list[Path], names: Sequence[str]) -> list[pl.DataFrame | None]:
    """For each file, what Polars reads from its folders below those that the user named."""
    roots = (
        takewhile(lambda n: not glob.has_magic(n), Path(name).absolute().parts) for name in names
    )
    depth = len(Path(os.path.commonpath([Path(*root) for root in roots])).parts)
    keys = [name.partition("=")[0] for name in files[0].parent.parts if "=" in name]
    own = keys[sum("=" in name for name in files[0].parts[:depth]) :]
    if not any("=" in name for file in files for name in file.parent.parts[depth:]):
        return [None] * len(files)
    with _explained():
        scan = partial(pl.scan_parquet, glob=False, hive_partitioning=True)
        schema = scan(files).collect_schema()  # whose types suit all the files
        typed = partial(scan, hive_schema={key: schema[key] for key in keys})
        return [typed(file).head(1).collect()[own].rename(unquote) for file in files]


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
    file = source.absolute() if isinstance(source, Path) else io.BytesIO(source)
    with _explained():
        yield pl.scan_parquet(file, glob=False, hive_partitioning=False)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(
            f"The Parquet file is damaged, or is unlike the others: {str(error).splitlines()[0]}"
        ) from error


def _files_in(path: Path) -> Iterator[Path]:
    """Parquet files, whatever their names. A part in another format is an error, not a silent loss.

    Writers keep their own notes under names that start with a dot or an underscore.
    """
    if path.name.startswith((".", "_")) and not path.is_dir():
        return
    below = glob.glob("**", root_dir=path, recursive=True) if path.is_dir() else [""]  # noqa: PTH207
    for name in map(Path, below):
        file, is_note = path / name, any(n[0] == "_" and "=" not in n for n in name.parts)
        if is_note or not file.is_file():
            continue
        is_in_partition, is_data = "=" in str(name.parent), DATA_NAME.search(file.name)
        is_part = is_in_partition or re.search(r"\d|\.parq", file.name)  # unlike predictions.csv
        if is_parquet(file):
            yield file
        elif is_part and (is_data or (is_in_partition and not name.suffix)) and file.stat().st_size:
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
