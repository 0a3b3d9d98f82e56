"""A workbook's sheet as tab-separated text, so that titles and blank rows are met in one place."""

import csv
import io
import re
import zipfile
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from widemargin.files.source import check_size

MAX_CELLS = 1 << 26  # in the rectangle from A1 to a sheet's last cell, which is read in full
_EXTENT = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')


def sheet_text(data: bytes, sheet: str | None) -> str:
    """Of the named sheet, or else of the only one that holds a table."""
    try:
        _check_extents(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [
            name for name in book.sheet_names if sheet is None or name.lower() == sheet.lower()
        ]
        if not names:
            shown = ", ".join(map(repr, book.sheet_names))
            raise ValueError(f"There is no sheet {sheet!r}. The sheets are {shown}.")
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"The file is not a readable workbook: {error}.") from error
    tables = [found for found in sheets if found.width > 1 and found.height > 1] or [
        found for found in sheets if found.height
    ][:1]
    if len(tables) > 1:
        shown = ", ".join(repr(found.name) for found in tables)
        raise ValueError(f"Several sheets hold a table: {shown}. Choose one with --sheet.")
    text = io.StringIO()
    for found in tables:
        rows = found.to_python(skip_empty_area=False)
        csv.writer(text, "excel-tab", lineterminator="\n").writerows(map(_cell, r) for r in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Every number comes as a float. None may be written like 1.125, a thousand in some lands."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else re.sub(r"\.\d{3}$", r"\g<0>0", repr(value))


def _check_extents(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        for name in filter(lambda name: "worksheets/" in name, archive.namelist()):
            with archive.open(name) as member:
                extent = _EXTENT.search(member.read(4096))
            letters, height = extent.groups() if extent else (b"A", b"1")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
            if width * int(height) > MAX_CELLS:
                raise ValueError(
                    f"A sheet reaches to cell {(letters + height).decode()}, which makes more than "
                    f"the limit of {MAX_CELLS:,} cells."
                )
