"""Small tables that describe cells, samples or genes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.io import names
from cellnorm.io.choices import Choices
from cellnorm.io.files import blamed, files_at
from cellnorm.io.matrix import named
from cellnorm.io.tables.layout import counts_up
from cellnorm.io.tables.numbers import decimal_mark, with_points
from cellnorm.io.tables.rows import Rows, sheets_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.io.choices import Decimal
    from cellnorm.io.files import File, PathLike

_MISSING = frozenset(("", "NA", "NaN", "nan", "#N/A", "N/A"))
# "007" is a label, and so is a number too long for a float.
_NUMBER = re.compile(
    r"[-+]?(?!0\d|\d{16})(\d[\d.,]*([ \xa0\u202f]\d{3}[\d.,]*)*|[.,]\d+)([eE][-+]?\d+)?"
)


def read_table(
    path: PathLike, *, sheet: str | None = None, decimal: Decimal | None = None
) -> pd.DataFrame:
    """Read a small table, however it was saved.

    Parameters
    ----------
    path
        Text with any usual separator, perhaps compressed, or a workbook.
    sheet
        The sheet of a workbook that has several.
    decimal
        "point" or "comma", if the numbers don't show it.

    Returns
    -------
    The table, indexed by its first column as text. Columns of numbers are numeric. The columns
    of a table that has no header are named "1", "2" and so on.
    """
    (file,) = files_at(path)
    text, from_workbook = text_table(file, sheet)
    choices = Choices(decimal="point" if from_workbook else decimal)
    first, *others = text.columns
    columns = {
        name: typed(text[name].tolist(), f"{file}, column {name!r}", choices) for name in others
    }
    return named(text[first], columns).rename_axis(first or None)


def text_table(file: File, sheet: str | None = None) -> tuple[pd.DataFrame, bool]:
    """Return every field as text, and whether the numbers came from a workbook."""
    with blamed(file):
        sheets = sheets_of(file)
        tables = [name for name, rows in sheets.items() if rows.width > 1] or list(sheets)
        if sheet is None and len(tables) > 1:
            raise InputError(
                f"{file} has more than one table: {listing(tables)}. Keep one sheet, or read it "
                "in Python with `sheet`."
            )
        rows = sheets[
            Choices(sheet=sheet).pick("sheet", sheets if sheet else tables, "sheet", file)
        ]
        start, header = _header(rows)
        body = [fields for entry in rows.lines(start) if (fields := rows.fields(*entry))]
    table = pd.DataFrame(body, columns=range(rows.width), dtype=object)
    used = [at for at in table if header[at] not in ("", str(at)) or (table[at] != "").any()]
    if not body:
        raise InputError(f"{file} has a header and no rows.")
    numbered = len(used) > 2 and not header[used[0]] and table[used[0]].str.isdecimal().all()
    if numbered and _names_rows(header[used[1]]):
        used = used[1:]  # Row numbers, as R and pandas write them.
    return table[used].set_axis(names.distinct(header[at] for at in used), axis=1), rows.typed


def typed(fields: Sequence[str], name: str = "", choices: Choices | None = None) -> Any:
    """Return a column as numbers or truth values if it holds nothing else, or else as text."""
    kinds = set(fields) - _MISSING
    column = pd.Series([field if field in kinds else None for field in fields], dtype=object)
    if kinds and {kind.upper() for kind in kinds} <= {"TRUE", "FALSE"}:
        truth = column.map(lambda field: field.upper() == "TRUE", na_action="ignore")
        return truth.astype("boolean" if truth.isna().any() else bool).array
    if not all(map(_NUMBER.fullmatch, kinds)):
        return column.to_numpy()
    choices = choices or Choices(decimal="point")
    if choices.decimal is None:
        mark = decimal_mark("\t".join(sorted(kinds)), name, choices, point_likely=True) or "."
    else:
        mark = "." if choices.decimal == "point" else ","
    cleaned = column.map(lambda field: with_points(field, mark), na_action="ignore")
    numbers = pd.to_numeric(cleaned, errors="coerce")
    # The clusters "1.1" and "1.10" are two labels, but one number.
    merged = numbers.nunique() < len(kinds) < len(fields) / 5 and "." in "".join(kinds)
    return (column if merged or numbers.count() < column.count() else numbers).to_numpy()


def _header(rows: Rows) -> tuple[int, list[str]]:
    """Return the position of the first row of the body, and the header."""
    numbered = ["", *map(str, range(1, rows.width))]
    filled = [sum(map(bool, row)) for row in rows.head]
    least = min(sorted(filled)[len(filled) // 2], 2)
    for at, row in enumerate(rows.head):
        header, below = rows.as_header(at), rows.head[min(at + 1, len(rows.head) - 1)]
        is_title = filled[at] < least and header is not None and header[0] != ""
        if header is None or is_title or (len(row) == 1 < rows.width and _names_rows(below[0])):
            continue
        has_numbers = any(map(_NUMBER.fullmatch, header[1:]))
        has_numbers &= not (rows.width > 2 and counts_up(header[1:]))  # Numbered clusters.
        if names.is_gene_or_barcode(header[0]) or (has_numbers and not _names_rows(header[0])):
            return at, numbered
        groups = [title for title in header[1:] if title]
        if _names_rows(below[0]) and below is not row and len(set(groups)) < len(header) - 1:
            continue  # Titles that span columns.
        return at + 1, header
    return 0, numbered


def _names_rows(title: str) -> bool:
    return bool(names.ROW_NAMES.fullmatch(names.plain(title)))
