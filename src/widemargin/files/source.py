"""From a path, or standard input, to bytes and then to text, whole or a block at a time."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import charset_normalizer

MAX_BYTES = 2 << 30  # of a file that is read whole, once unzipped
BLOCK_BYTES = 1 << 24  # also the limit on one row of a file that is streamed
_OPENING_QUOTE = re.compile(r'"(?<!\w")(?=[^\s,;])')  # unlike a mark for inches
GZIP_SIGNATURE = b"\x1f\x8b"


def byte_blocks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """The contents of a file, or of standard input for "-", unzipped if gzipped."""
    with ExitStack() as stack:
        is_piped = os.fspath(path) == "-"
        stream: Any = sys.stdin.buffer if is_piped else stack.enter_context(Path(path).open("rb"))
        if stream.peek(2).startswith(GZIP_SIGNATURE):
            stream = gzip.GzipFile(fileobj=stream)
        try:
            while block := stream.read(BLOCK_BYTES):
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The gzip file is damaged or cut short: {error}.") from error


def limited(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The blocks of a file that is to be held whole."""
    size = 0
    for block in blocks:
        check_size(size := size + len(block))
        yield block


def joined(blocks: Iterator[bytes]) -> bytes:
    return b"".join(limited(blocks))


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"The file holds more than the limit of {MAX_BYTES / 2**30:g} GiB.")


def find_encoding(sample: bytes, usual: str | None = None) -> str:
    """A short file fits many encodings. If `usual` is among them, it is the one."""
    matches = charset_normalizer.from_bytes(sample)
    if (best := matches.best()) is None:
        raise ValueError("The file is not text in a known encoding. Name one with --encoding.")
    is_unicode = best.bom or best.encoding in ("ascii", "utf_8")
    if usual and not is_unicode and any(usual in match.could_be_from_charset for match in matches):
        return usual
    return best.encoding.replace("ascii", "utf_8")  # later blocks may go beyond ASCII


def text_blocks(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """Text with plain line feeds, cut between rows."""
    block, following = next(blocks, b""), next(blocks, b"")
    try:
        "".encode(encoding)  # refuses the codecs that are not for text, such as zlib
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        text = decoder.decode(block, final=not following).removeprefix("\ufeff")
        while following:
            end = _last_row_end(text)
            if len(rest := text[end:]) > BLOCK_BYTES:
                raise ValueError("A row is over 16 MiB long. Is a quotation mark never closed?")
            yield text[:end]
            block, following = following, next(blocks, b"")
            text = rest + decoder.decode(block, final=not following)
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"The file cannot be read as {encoding}: {error}. Name its encoding with --encoding."
        ) from error
    yield text


def _last_row_end(text: str) -> int:
    """Just past the last line feed that is outside quotation marks."""
    end = text.rfind("\n") + 1
    n_quotes = text.count('"', 0, end) if '"' in text and _OPENING_QUOTE.search(text) else 0
    while n_quotes % 2:
        earlier = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        n_quotes, end = n_quotes - text.count('"', earlier, end), earlier
    return end
