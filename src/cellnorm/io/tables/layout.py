"""Where a table's header is, and which columns hold values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io import names

if TYPE_CHECKING:
    from cellnorm.io.tables.rows import Rows

MISSING = frozenset(("", "NA", "N/A", "#N/A", "NaN", "nan", "na", "NULL", "null", "None", "-"))

# Wide on purpose: "12%" must get an error as a value, not pass as a name.
_NUMBER = re.compile(r"[-+−($€£]*[.,]?\d[\d.,' \xa0\u202f]*([eE][-+]?\d+)?[%)]?|[-+]?(?i:inf)")  # noqa: RUF001
_ANNOTATION = re.compile(
    rf"{names.LENGTH.pattern}|{names.GENE_ID.pattern}|chr|chrom|chromosome|strand|gccontent"
    r"|(gene)?(start|end|stop)(position|pos)?|unnamed\d+|(assigned|seurat)?clusters?|batch"
    r"|n(count|feature)rna|n(genes|counts|umis?)|percent(mt|mito)|totalcounts"
)


@dataclass(frozen=True)
class Layout:
    """The shape of a table of numbers.

    Attributes
    ----------
    header
        A name for each column, or `None` if the table has no header.
    start
        The position of the first row of values in `Rows.head`.
    labels, values
        The positions of the columns that describe a row, and of those that hold its values.
    """

    header: list[str] | None
    start: int
    labels: list[int]
    values: list[int]


def is_number(field: str) -> bool:
    """Whether a field was meant as a number."""
    return field.isdecimal() or bool(_NUMBER.fullmatch(field))


def is_annotation(header: str) -> bool:
    """Whether a column of numbers describes the rows, as lengths and clusters do."""
    return bool(_ANNOTATION.fullmatch(names.plain(header)))


def numeric_columns(rows: Rows) -> list[int]:
    """List the columns after the first that hold mostly numbers."""
    body = [row for row in rows.head if len(row) == rows.width]
    body = body[len(body) // 2 :]  # Past titles and headers.
    numeric = []
    for position, column in enumerate(zip(*body, strict=True)):
        filled = [field for field in column if field not in MISSING]
        if position and 2 * sum(map(is_number, filled)) >= len(filled):
            numeric.append(position)
    if not any(is_number(row[position]) for position in numeric for row in body):
        return []
    return numeric


def layout_of(rows: Rows) -> Layout:
    """Find the header below any titles, and tell the values from the annotations."""
    numeric = numeric_columns(rows)
    if not numeric:
        raise InputError(
            f"{rows.name} is no table of numbers with a name for each row: it starts with "
            f"{rows.first[0][1][:60]!r}. Separate the fields by tabs, commas or semicolons."
        )
    used = [p for p in range(rows.width) if any(len(row) > p and row[p] for row in rows.head)]
    numeric = [p for p in numeric if p in used[1:]]
    start = next(at for at, row in enumerate(rows.head) if _holds_values(row, rows, numeric))
    header = _header_above(rows, start, numeric)
    if header is None and _is_numeric_header(rows.head[start], used[0], numeric):
        header, start = rows.head[start], start + 1
    if header is not None:
        body = [row for row in rows.head[start:] if len(row) == rows.width]
        values = [p for p in numeric if not is_annotation(header[p])]
        values = [p for p in values if header[p] or any(row[p] for row in body)]
        if len(values) > 1 and not header[values[0]] and _counts_up([r[values[0]] for r in body]):
            values = values[1:]
        numeric = _longest_run(values or numeric, set(used) - set(numeric), header, rows)
    chosen = set(numeric)
    return Layout(header, start, [p for p in used if p not in chosen], numeric)


def _counts_up(fields: list[str]) -> bool:
    return any(fields == list(map(str, range(first, first + len(fields)))) for first in (0, 1))


def _holds_values(row: list[str], rows: Rows, numeric: list[int]) -> bool:
    if len(row) < rows.width:
        return False
    fields = [row[position] for position in numeric]
    filled = [field for field in fields if field not in MISSING]
    return 2 * sum(map(is_number, filled)) > len(filled) or (not filled and any(fields))


def _header_above(rows: Rows, start: int, numeric: list[int]) -> list[str] | None:
    headers = []
    for (number, line), row in zip(rows.first, rows.head[:start], strict=False):
        if len(row) == rows.width - 1 and (rows.width > 2 or " " not in row[0]):
            row = ["", *row]  # R's `write.table` leaves out the header of the row names.
        elif len(row) < rows.width or any(row[rows.width :]):
            if headers and not line.startswith("#") and len(row) > 1:
                rows.fields(number, line)
            continue
        if 2 * sum(bool(row[position]) for position in numeric) >= len(numeric):
            headers.append((number, row[: rows.width], len(rows.head[0]) == 1 and not headers))
    if not headers:
        return None
    last, header, _ = headers[-1]
    for number, row, is_title in headers[:-1]:
        labels = [row[position] for position in numeric]
        is_comment = any(n == number and line.startswith("#") for n, line in rows.first)
        if len(set(labels)) == len(labels) and all(labels) and not is_title and not is_comment:
            raise InputError(
                f"Lines {number:,} and {last:,} of {rows.name} both look like its header: "
                f"{listing(labels, 3)}, and {listing([header[p] for p in numeric], 3)}. Keep one "
                "header, with only numbers below it."
            )
    return header


def _is_numeric_header(row: list[str], corner: int, numeric: list[int]) -> bool:
    fields = [row[position] for position in numeric]
    named_corner = names.ROW_NAMES.fullmatch(names.plain(row[corner]))
    return bool(named_corner) or (len(fields) > 3 and _counts_up(fields))


def _longest_run(values: list[int], text: set[int], header: list[str], rows: Rows) -> list[int]:
    """Keep the values that no column of text parts from the rest."""
    runs: list[list[int]] = [[]]
    for position in sorted({*values, *text}):
        if position in text:
            runs.append([])
        else:
            runs[-1].append(position)
    longest = max(reversed(runs), key=len)
    if apart := [header[position] for run in runs if run is not longest for position in run]:
        warn(
            f"In {rows.name}, columns of text part {listing(apart)} from the other numbers, so "
            "they were read as annotations."
        )
    return longest
