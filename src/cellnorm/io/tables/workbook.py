"""The sheets of a workbook, as lines of a table. Formulas give their saved values."""

from __future__ import annotations

import re
import zipfile
from datetime import date, datetime, time
from typing import IO, TYPE_CHECKING

from python_calamine import CalamineWorkbook, SheetTypeEnum

from cellnorm.core.errors import InputError
from cellnorm.io import limits
from cellnorm.io.files import CHUNK_BYTES, File, blamed

if TYPE_CHECKING:
    from collections.abc import Iterable

_BYTES_PER_CELL = 64
_MARKED = re.compile(r"[-+]?\d[\d ]*[.,][\d.,]+")
_COLUMN, _ROW = re.compile(rb'<c r="([A-Z]+)'), re.compile(rb'<row r="(\d+)')


def sheet_lines(file: File) -> dict[str, tuple[list[str], bool]]:
    """Return each sheet's tab-separated lines, and whether no number in it is saved as text."""
    with blamed(file):
        content = file.content()
        if zipfile.is_zipfile(content):
            _check_parts(content, file)
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }
    lines = {name: list(map(_line, rows)) for name, rows in sheets.items()}
    filled = {
        name: (own, not _has_text_numbers(sheets[name]))
        for name, own in lines.items()
        if any(line.strip() for line in own)
    }
    if not filled:
        raise InputError(f"{file} is empty.")
    return filled


def _check_parts(content: IO[bytes], file: File) -> None:
    """Check sizes and checksums. The parser allocates a sheet's whole rectangle, unasked."""
    with zipfile.ZipFile(content) as archive:
        size = sum(part.file_size for part in archive.infolist())
        limits.check_unpacked(size, file)
        limits.check_room(size, file)
        for part in archive.infolist():
            n_rows, letters = 0, {b""}
            with archive.open(part) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    n_rows = max([n_rows, *map(int, _ROW.findall(chunk))])
                    letters.update(_COLUMN.findall(chunk))
            last = max(letters, key=lambda column: (len(column), column))
            n_columns = sum((code - 64) * 26**place for place, code in enumerate(last[::-1]))
            limits.check_room(_BYTES_PER_CELL * n_rows * n_columns, file)


def _has_text_numbers(rows: Iterable[Iterable[object]]) -> bool:
    text = {cell for row in rows for cell in row if isinstance(cell, str)}
    return any(map(_MARKED.fullmatch, text))


def _line(cells: Iterable[object]) -> str:
    return "\t".join(map(_text, cells))


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    if isinstance(cell, date):
        return cell.isoformat()
    text = re.sub(r"[\t\r\n]+", " ", str(cell))
    return '"' + text.replace('"', '""') + '"' if '"' in text else text
