"""From a path, or standard input, to bytes and then to text, whole or a block at a time."""

import codecs
import gzip
import io
import math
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
# Those in which spreadsheets and databases export. Rarer ones would only win by chance.
ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp949", "cp932", "euc_jp", "gb18030", "cp950", "cp874"),
    *(f"cp{page}" for page in range(1250, 1258)),
]
TIDY_TEXT, MESSY_TEXT = 0.2, 1.0  # on charset-normalizer's scale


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
    """A short file fits many encodings. UTF-8 is the one if it is among them, and then `usual`."""
    # By default the library rules out text that looks messy, as real names with accents can.
    matches = charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=ENCODINGS)
    fits = {name: match.chaos for match in matches for name in match.could_be_from_charset}
    best = next(iter(fits), "")
    if best.startswith("utf"):
        return best
    if fits.keys() & {"ascii", "utf_8"}:  # later blocks may go beyond ASCII
        return "utf_8"
    if fits.get(best, math.inf) > MESSY_TEXT:
        raise ValueError("The file is not text in a known encoding. Name one with --encoding.")
    return usual if usual and fits.get(usual, math.inf) <= TIDY_TEXT else best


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
