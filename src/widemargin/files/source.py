"""From a path, or standard input, to text."""

import gzip
import io
import os
import sys
import zlib
from pathlib import Path

import charset_normalizer

MAX_BYTES = 2 << 30  # once unzipped
GZIP_SIGNATURE = b"\x1f\x8b"


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The contents of a file, or of standard input for "-", unzipped if gzipped."""
    if os.fspath(path) == "-":
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        _check_size(Path(path).stat().st_size)
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    if data.startswith(GZIP_SIGNATURE):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The gzip file is damaged or cut short: {error}.") from error
    _check_size(len(data))
    return data


def decode(data: bytes, encoding: str | None = None) -> str:
    """The text, with plain line feeds."""
    try:
        text = data.decode(encoding) if encoding else charset_normalizer.from_bytes(data).best()
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"The file cannot be read as {encoding}: {error}.") from error
    if text is None:
        raise ValueError("The file is not text in a known encoding. Name one with --encoding.")
    return str(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"The file holds more than the limit of {MAX_BYTES / 2**30:g} GiB.")
