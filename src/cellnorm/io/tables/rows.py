"""The rows of a text file or a sheet, and what separates their fields."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError
from cellnorm.io import limits, names
from cellnorm.io.discovery import WORKBOOKS

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from cellnorm.io.files import File

_SEPARATORS = ("\t", ";", ",", "|", " ")  # The earlier ones are the less likely inside a field.
_HEAD_LINES = (8, 200)
_HEAD_CHARACTERS = 2**18
_DECIMAL = re.compile(r'"?(\d+(,\d+)?)?"?')
_BLANK = ' \t,;|"\xa0'


@dataclass(frozen=True)
class Rows:
    """The lines that are not blank, each with its number. They can be visited once.

    Attributes
    ----------
    name
        The file or sheet, for messages.
    head
        The fields of the first lines, stripped.
    width
        The number of fields that most lines have.
    typed
        Whether the decimal mark is surely a point, as for a workbook's own numbers.
    """

    name: str
    separator: str
    head: list[list[str]]
    width: int
    first: list[tuple[int, str]]
    rest: Iterator[tuple[int, str]]
    typed: bool = False

    @classmethod
    def of(
        cls, lines: Iterable[str], name: str, separator: str | None = None, *, typed: bool = False
    ) -> Rows:
        """Look at the first lines."""
        rest = (
            (number, line)
            for number, line in enumerate(lines, start=1)
            if line.lstrip(_BLANK) and not line.startswith(("!", "##", "sep="))
        )
        first, size = [], 0
        for entry in rest:
            first.append(entry)
            size += len(entry[1])
            if len(first) >= _HEAD_LINES[size < _HEAD_CHARACTERS]:
                break
        if not first:
            raise InputError(f"{name} is empty.")
        csv.field_size_limit(limits.MAX_LINE_BYTES)  # A wrong separator makes a line one field.
        separator = separator or _separator([line for _, line in first])
        head = [_split(line, separator) for _, line in first]
        return cls(name, separator, head, _usual_width(head)[1], first, rest, typed)

    def lines(self, start: int = 0) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines, from a position in `head`."""
        return chain(self.first[start:], self.rest)

    def as_header(self, at: int) -> list[str] | None:
        """Return a row of `head` with a field for each column, if it can be a header."""
        row = self.head[at]
        if len(row) != self.width - 1:
            return (
                row[: self.width] if len(row) >= self.width and not any(row[self.width :]) else None
            )
        if len(row) == 1 and " " in row[0]:
            return None
        last_used = any(other[-1] for other in self.head[at:] if len(other) == self.width)
        if not last_used or names.GENE.fullmatch(names.plain(row[0])):
            return [*row, ""]  # The other lines end in a separator.
        return ["", *row]  # R's `write.table` leaves out the header of the row names.

    def fields(self, number: int, line: str) -> list[str] | None:
        """Split a line into `width` fields. A comment gives `None`."""
        fields = _split(line, self.separator)
        if len(fields) != self.width and line.startswith("#"):
            return None
        if len(fields) < self.width or any(fields[self.width :]):
            raise InputError(
                f"Line {number:,} of {self.name} has {len(fields):,} fields, and the others have "
                f"{self.width:,}: {line[:40]!r}. If the file is cut short, copy it again; if "
                "the line is a note, remove it."
            )
        return fields[: self.width]


def sheets_of(file: File, *, suspect_end: bool = False) -> dict[str, Rows]:
    """Return each sheet that is not empty. A text file is one sheet with no name."""
    if file.suffix not in WORKBOOKS:
        return {"": Rows.of(file.lines(suspect_end=suspect_end), str(file))}
    from cellnorm.io.tables.workbook import sheet_lines

    return {
        sheet: Rows.of(lines, f"{file} (sheet {sheet!r})", "\t", typed=typed)
        for sheet, (lines, typed) in sheet_lines(file).items()
    }


def _split(line: str, separator: str) -> list[str]:
    text = line.strip() if separator == " " else line
    fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in fields]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return the commonest width above 1, after the number of rows that fit it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    return count + min(widths[width - 1], 1), width  # A header may be one field short.


def _separator(lines: list[str]) -> str:
    lines = [line for line in lines if not line.startswith("#")] or lines
    votes = {
        mark: _usual_width([_split(line, mark) for line in lines if mark in line])[0]
        for mark in _SEPARATORS
    }
    for mark in "| ":
        fields = lines[-1].split(mark)
        like_numbers = len(fields) > 2 and all(_DECIMAL.fullmatch(field) for field in fields[-2:])
        if votes[mark] + like_numbers > votes[","]:
            votes[","] = 0  # They are decimal commas.
    enough = max(0.7 * max(votes.values()), len(lines) / 2)
    likely = [mark for mark, count in votes.items() if count >= enough]
    return likely[0] if likely else max(votes, key=votes.__getitem__)
