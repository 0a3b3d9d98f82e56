"""The one reader of data files. It tells the format from the contents."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from widemargin.files import source
from widemargin.files.delimited import read_delimited
from widemargin.files.libsvm_data import OPENING, LibsvmData, looks_like_libsvm, parse_blocks
from widemargin.files.parquet_set import PART_CELLS, Part, parts_of
from widemargin.files.source import (
    byte_blocks,
    check_size,
    find_encoding,
    joined,
    limited,
    text_blocks,
)
from widemargin.files.table import Expected, Table, table_of

Batch: TypeAlias = Table | LibsvmData

PARQUET_SIGNATURE = re.compile(rb"PAR1[^ -~\t\r\n]")  # text could start with PAR1 too
ZIP_SIGNATURE = b"PK\x03\x04"
MAX_CELLS = 1 << 29  # of a Parquet file that is read whole


@dataclass(frozen=True)
class Reading:
    """What the user says about a file. Whatever is None is detected."""

    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None


def read_whole(data: Any, reading: Reading, expected: Expected | None = None) -> Batch:
    """`data` is a path or a data frame."""
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Batch) else table_of(data)
    if Path(data).is_file():
        check_size(Path(data).stat().st_size)
    return next(_read(data, reading, expected or Expected(), is_whole=True))


def read_batches(
    path: str | os.PathLike[str], reading: Reading, expected: Expected | None = None
) -> Iterator[Batch]:
    """A file of any length, in pieces of bounded size. A workbook comes in one piece."""
    return _read(path, reading, expected or Expected(), is_whole=False)


def _read(
    path: str | os.PathLike[str], reading: Reading, expected: Expected, *, is_whole: bool
) -> Iterator[Batch]:
    blocks = byte_blocks(path)
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if PARQUET_SIGNATURE.match(head):
        is_seekable = Path(path).is_file()
        if is_seekable:
            with Path(path).open("rb") as stream:
                is_seekable = stream.read(4) == head[:4]  # and so not gzipped
        yield from _read_parquet(Path(path) if is_seekable else joined(blocks), is_whole=is_whole)
    elif head.startswith(ZIP_SIGNATURE):
        from widemargin.files.spreadsheet import sheet_text

        text = sheet_text(joined(blocks), reading.sheet)
        yield from read_delimited(iter([text]), reading.header, expected)
    else:
        blocks = limited(blocks) if is_whole else blocks
        if is_whole and not looks_like_libsvm(head[:OPENING].decode("latin-1")):
            blocks = iter([head := joined(blocks)])  # then all of the text shows its encoding
        elif len(head) == source.BLOCK_BYTES:
            head = head.rpartition(b"\n")[0]
        encoding = reading.encoding or find_encoding(head, expected.dialect.encoding)
        texts = text_blocks(blocks, encoding)
        texts = chain([first := next(texts)], texts)
        if not looks_like_libsvm(first):
            yield from read_delimited(texts, reading.header, expected, encoding)
        elif is_whole:
            yield LibsvmData.joined([piece for block in parse_blocks(texts) for piece in block])
        else:
            yield from filter(len, map(LibsvmData.joined, parse_blocks(texts)))


def _read_parquet(file: Path | bytes, *, is_whole: bool) -> Iterator[Table]:
    if not (parts := parts_of(file, MAX_CELLS if is_whole else PART_CELLS)):
        raise ValueError("The file has no rows.")
    if is_whole and len(parts) > 1:
        raise ValueError(
            f"The file holds more than the limit of {MAX_CELLS:,} cells. "
            "To stream it, name its folder."
        )
    return map(Part.read, parts)
