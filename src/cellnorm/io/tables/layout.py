"""Where a table's header is, and which columns hold values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io import names

if TYPE_CHECKING:
    from cellnorm.io.tables.rows import Rows

MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "na", "NULL", "null", "None", "-")
)

# Wide on purpose: "12%" must get an error as a value, not pass as a name.
_NUMBER = re.compile(r"[-+−($€£]*[.,]?\d[\d.,' \xa0\u202f]*([eE][-+]?\d+)?[%)]?|[-+]?(?i:inf)")  # noqa: RUF001
_ANNOTATION = re.compile(
    rf"{names.LENGTH.pattern}|{names.GENE.pattern}|description|chr|chrom|chromosome|strand|gccontent"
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
    """List the columns that hold mostly numbers, or nothing; none if that is all they hold."""
    body = [row for row in rows.head if len(row) == rows.width]
    body = body[len(body) // 2 :]  # Past titles and headers.
    numeric = []
    for position, column in enumerate(zip(*body, strict=True)):
        filled = [field for field in column if field not in MISSING]
        if 2 * sum(map(is_number, filled)) >= len(filled):
            numeric.append(position)
    found = rows.width > 1 and any(is_number(row[at]) for at in numeric for row in body)
    return numeric if found else []


def layout_of(rows: Rows) -> Layout:
    """Find the header below any titles, and tell the values from the annotations."""
    every = set(numeric_columns(rows))
    used = [p for p in range(rows.width) if any(len(row) > p and row[p] for row in rows.head)]
    numeric = [position for position in used[1:] if position in every]
    if len(used) == 2 and not numeric:
        numeric = [position for position in used if position in every]
    start = next((at for at, row in enumerate(rows.head) if _is_body(row, rows, numeric)), None)
    if start is None:
        raise InputError(
            f"{rows.name} is no table of numbers with a name for each row: it starts with "
            f"{rows.first[0][1][:60]!r}. Separate the fields by tabs, commas or semicolons."
        )
    header = _header_above(rows, start, numeric)
    if header is None and _is_numeric_header(rows.head[start], used[0], numeric):
        header, start = rows.head[start], start + 1
    if header is not None:
        body = [row for row in rows.head[start:] if len(row) == rows.width]
        text = {position for position in used if position not in every}
        values = [p for p in numeric if header[p] or any(row[p] for row in body)]
        if text and used[0] in every - {*values} and not _numbers_rows(header, body, used[0]):
            values.insert(0, used[0])  # The names are further right.
        values = [position for position in values if not is_annotation(header[position])] or values
        numeric = _longest_run(values, text, header, rows)
    chosen = set(numeric)
    return Layout(header, start, [p for p in used if p not in chosen], numeric)


def _numbers_rows(header: list[str], body: list[list[str]], position: int) -> bool:
    """Whether a column of numbers only identifies the rows."""
    title = names.plain(header[position])
    fields = [row[position] for row in body]
    return bool(names.ROW_NAMES.fullmatch(title)) or (len(fields) > 2 and counts_up(fields))


def counts_up(fields: list[str]) -> bool:
    """Whether fields are 0, 1, 2 and so on, or 1, 2, 3."""
    return any(fields == list(map(str, range(first, first + len(fields)))) for first in (0, 1))


def _is_body(row: list[str], rows: Rows, numeric: list[int]) -> bool:
    if len(row) < rows.width or not numeric:
        return False
    fields = [row[position] for position in numeric]
    filled = [field for field in fields if field not in MISSING]
    mostly_numbers = 2 * sum(map(is_number, filled)) > len(filled)
    return mostly_numbers or (any(fields) and not filled) or bool(names.ENSEMBL.match(row[0]))


def _header_above(rows: Rows, start: int, numeric: list[int]) -> list[str] | None:
    headers: dict[int, list[str]] = {}
    for at, (number, line) in enumerate(rows.first[:start]):
        row = rows.as_header(at)
        if row is None:
            if headers and len(rows.head[at]) > 1:
                rows.fields(number, line)  # A first row of the wrong length is no title.
            continue
        is_note = line.startswith("#") or len(rows.head[at]) == 1
        filled = sum(bool(row[position]) for position in numeric)
        if 2 * filled >= len(numeric) and not (is_note and at < start - 1):
            headers[number] = row
    if not headers:
        return None
    last, header = headers.popitem()
    for number, row in headers.items():
        titles = [row[position] for position in numeric]
        if all(titles) and len(set(titles)) == len(titles):  # Groups of samples would repeat.
            raise InputError(
                f"Lines {number:,} and {last:,} of {rows.name} both look like its header: "
                f"{listing(titles, 3)}, and {listing([header[p] for p in numeric], 3)}. Keep one "
                "header, with only numbers below it."
            )
    return header


def _is_numeric_header(row: list[str], corner: int, numeric: list[int]) -> bool:
    fields = [row[position] for position in numeric]
    named_corner = names.ROW_NAMES.fullmatch(names.plain(row[corner]))
    return bool(named_corner) or (len(fields) > 3 and counts_up(fields))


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
