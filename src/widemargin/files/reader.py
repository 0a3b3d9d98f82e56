"""The one reader of data files. It tells the format from the contents."""

import functools
import io
import os
import re
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from widemargin.files import source
from widemargin.files.arff import looks_like_arff, read_arff
from widemargin.files.delimited import read_delimited
from widemargin.files.libsvm_data import OPENING, LibsvmData, looks_like_libsvm, parse_blocks
from widemargin.files.parquet_set import PARQUET_SIGNATURE, PART_CELLS, Part, is_parquet, parts_of
from widemargin.files.source import (
    blocks_of,
    byte_blocks,
    check_size,
    find_encoding,
    joined,
    limited,
    text_blocks,
)
from widemargin.files.table import Expected, Reading, Table, table_of
from widemargin.runtime.errors import listed

Batch: TypeAlias = Table | LibsvmData

MAX_CELLS = 1 << 29  # of a Parquet file that is read whole
_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
# Formats in which data is often kept, and that would otherwise get a puzzling error.
_UNREAD = {
    "a NumPy file": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "an Arrow or Feather file": rb"ARROW1",
    "an SQLite database": rb"SQLite format 3",
    "an R data file": rb"(RDX\d\n)?X\n\0",
    "a pickle, which could run code": rb"\x80[\x02-\x05]",
    "a tar, 7z or RAR archive": rb"(?s).{257}ustar(\0|  \0)|7z\xbc\xaf|Rar!\x1a",
    "JSON": rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:',
}

_first_process = functools.cache(os.getpid)


def read_whole(data: Any, reading: Reading, expected: Expected | None = None) -> Batch:
    """`data` is a path or a data frame."""
    if _first_process() != os.getpid():  # Polars would wait for ever for threads that are not there
        raise RuntimeError(
            "Tables cannot be read in a process forked from one that has read them. "
            "Start it with multiprocessing's 'spawn' method, or fork before the first table."
        )
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Batch) else table_of(data)
    if Path(data).is_file():
        check_size(Path(data).stat().st_size)
    return next(_read_file(data, reading, expected or Expected(), is_whole=True))


def read_batches(
    path: str | os.PathLike[str], reading: Reading, expected: Expected | None = None
) -> Iterator[Batch]:
    """A file of any length, in pieces of bounded size. A workbook comes in one piece."""
    return _read_file(path, reading, expected or Expected(), is_whole=False)


def _read_file(
    path: str | os.PathLike[str], reading: Reading, expected: Expected, *, is_whole: bool
) -> Iterator[Batch]:
    if is_parquet(Path(path)):
        yield from _read_parquet(Path(path), is_whole=is_whole)
        return
    head, blocks = _peeked(byte_blocks(path))
    if head.startswith(_ZIP):
        head, blocks = _peeked(_only_table(joined(blocks)))
    if head.startswith((_ZIP, _XLS)):
        from widemargin.files.spreadsheet import read_sheet

        yield read_sheet(joined(blocks), reading, expected)
    elif PARQUET_SIGNATURE.match(head):
        yield from _read_parquet(joined(blocks), is_whole=is_whole)
    elif kind := next((kind for kind, mark in _UNREAD.items() if re.match(mark, head)), None):
        raise ValueError(f"The file is {kind}. Save its table as CSV or Parquet.")
    else:
        yield from _read_text(head, blocks, reading, expected, is_whole=is_whole)


def _peeked(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    return (head := next(blocks, b"")), chain([head], blocks)


def _only_table(data: bytes) -> Iterator[bytes]:
    """The one file in a zip archive, or the archive itself if it is a workbook."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = [
            name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", name)
        ]
        if _WORKBOOK_PARTS.intersection(names):
            return iter([data])
        if len(names) != 1:
            raise ValueError(f"The zip archive must hold one table, not [{listed(names, 5)}].")
        return blocks_of(archive.open(names[0]))
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"The file is not a readable workbook or zip archive: {error}.") from error


def _read_text(
    head: bytes, blocks: Iterator[bytes], reading: Reading, expected: Expected, *, is_whole: bool
) -> Iterator[Batch]:
    blocks = limited(blocks) if is_whole else blocks
    if is_whole and not looks_like_libsvm(head[:OPENING].decode("latin-1")):
        blocks = iter([head := joined(blocks)])  # then all of the text shows its encoding
    elif len(head) == source.BLOCK_BYTES:
        head = head.rpartition(b"\n")[0]
    encoding = reading.encoding or find_encoding(head, expected.dialect.encoding)
    texts = text_blocks(blocks, encoding)
    texts = chain([first := next(texts)], texts)
    if looks_like_arff(first):
        yield from read_arff(texts, encoding)
    elif not looks_like_libsvm(first):
        yield from read_delimited(texts, reading, expected, encoding)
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
