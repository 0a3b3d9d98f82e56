"""From a path, or standard input, to bytes and then to text, whole or a block at a time."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import chardet
from xopen import xopen

MAX_BYTES = 2 << 30  # of a file that is read whole, once decompressed
BLOCK_BYTES = 1 << 24  # also the limit on one row of a file that is streamed
MAX_CELL = 1 << 20  # characters that a quoted cell of a streamed file may span
_OPENING_QUOTE = re.compile(r'"(?<!\w")(?=[^\s,;])')  # unlike a mark for inches

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Those in which spreadsheets and databases export. Rarer ones would only win by chance.
CODE_PAGES = ["cp949", "cp932", "euc_jp", "gb18030", "big5", "cp874"]
CODE_PAGES += [f"cp{page}" for page in range(1250, 1258)]
LINES_SAMPLED = 2000
_WORD = re.compile(rb"[A-Za-z]{0,40}[\x80-\xff](?:[\x80-\xff]|[@-~])*")


def byte_blocks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """The contents of a file, or of standard input for "-", decompressed if need be."""
    if os.fspath(path) == "-":
        yield from blocks_of(xopen(sys.stdin.buffer, "rb", threads=0))
        return
    with Path(path).open("rb") as file:
        cast(Any, file.raw).name = ""  # or xopen would trust its ending over its contents
        yield from blocks_of(xopen(file, "rb", threads=0))


def blocks_of(stream: Any) -> Iterator[bytes]:
    try:
        yield from iter(partial(stream.read, BLOCK_BYTES), b"")
    except Exception as error:  # each kind of compression has its own
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"The compressed file is damaged or cut short: {error}.") from error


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


def find_encoding(data: bytes, usual: str | None = None) -> str:
    """By chardet. A short file fits many code pages, so one that is `usual` is the only choice."""
    page = None if (usual or "utf").lower().startswith(("utf", "ascii")) else usual
    found = chardet.detect(
        data if data.count(0, 0, 64) > 2 else _distinct_words(data),  # UTF-16 has zeros throughout
        include_encodings=UNICODE + CODE_PAGES * (not page),
        no_match_encoding=None if page else "cp1252",  # for a lone sign, such as €
        compat_names=False,
        prefer_superset=True,
    )
    if not (encoding := found["encoding"] or page):
        raise ValueError("The file is not text in a known encoding. Name one with --encoding.")
    return encoding


def _distinct_words(data: bytes) -> bytes:
    """Those beyond ASCII. The detector expects prose, and a table repeats a few words."""
    lines = (line for line in ([] if data.isascii() else io.BytesIO(data)) if not line.isascii())
    return b" ".join(dict.fromkeys(_WORD.findall(b"".join(islice(lines, LINES_SAMPLED)))))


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
    """Just past the last line feed that is outside quotation marks. A lone mark is just text."""
    last = end = text.rfind("\n") + 1
    n_quotes = text.count('"', 0, end) if '"' in text and _OPENING_QUOTE.search(text) else 0
    while n_quotes % 2:
        earlier = text.rfind("\n", 0, text.rfind('"', 0, end)) + 1
        n_quotes, end = n_quotes - text.count('"', earlier, end), earlier
    return end if last - end < MAX_CELL else last
