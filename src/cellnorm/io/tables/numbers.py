"""Reading the body of a table, a few megabytes at a time."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.errors import InputError, warn
from cellnorm.io import limits, names
from cellnorm.io.files import CHUNK_BYTES
from cellnorm.io.matrix import as_sparse
from cellnorm.io.tables.layout import MISSING

if TYPE_CHECKING:
    from collections.abc import Iterator

    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.tables.layout import Layout
    from cellnorm.io.tables.rows import Rows

Lines = list[tuple[int, str]]

_MARKS = {"point": ".", "comma": ","}
# A mark of thousands has three digits after it, and one to three before it that are not just 0.
_NOT_THOUSANDS = r"(?:(?!\d{3}(?![\deE]))|(?<=\d{4}.)|(?<=0.)(?<!\d0.))"
_TOTAL = re.compile(r"(grand)?totals?|sum")
_SPACES = " '\xa0\u202f"


def read_body(
    rows: Rows, layout: Layout, choices: Choices, *, dense: bool = True
) -> tuple[list[list[str]], Any]:
    """Return the columns of labels, and the values: float64, or else float32 CSR."""
    parser = _Parser(
        rows, layout, choices, "." if rows.typed else _MARKS.get(choices.decimal or "")
    )
    labels, blocks, n_bytes = [], [], 0
    for lines in _batches(rows.lines(layout.start)):
        text, values = parser.parse(lines)
        if not len(text):
            continue
        labels.append(text)
        blocks.append(values.astype(float) if dense else as_sparse(values))
        limits.check_room(n_bytes := n_bytes + 8 * blocks[-1].size, rows.name)
    if not blocks:
        raise InputError(f"{rows.name} has a header and no values.")
    columns = [[field.strip() for field in column] for column in np.concatenate(labels).T]
    if any(len(column) > 1 and is_total(column[-1]) for column in columns[:2]):
        warn(f"The last row of {rows.name} was left out, as a row of totals.")
        columns, blocks[-1] = [column[:-1] for column in columns], blocks[-1][:-1]
    return columns, np.concatenate(blocks) if dense else sparse.vstack(blocks, format="csr")


def is_total(name: str) -> bool:
    """Whether a row or column is named as spreadsheets name a sum."""
    return bool(_TOTAL.fullmatch(names.plain(name)))


def decimal_mark(text: str, name: str, choices: Choices, *, point_likely: bool) -> str | None:
    """Tell the decimal mark from tab-separated numbers. `None` means that they have no mark."""
    marks = [mark for mark in ".," if mark in text]
    if not marks:
        return None
    for mark in marks:
        if re.search(re.escape(mark) + _NOT_THOUSANDS, text):
            return mark
    if last := re.search(r"\.\d{3}(,)|,\d{3}(\.)", text):
        return last[1] or last[2]
    mark, other = marks[0], ".,".replace(marks[0], "")
    if re.search(rf"{re.escape(mark)}\d{{3}}{re.escape(mark)}", text):
        return other
    plain = re.findall(r"(?<![^\t])\d+(?![^\t])", text)
    if any(len(number) > 3 for number in plain):
        return mark
    if mark == "." and (point_likely or not any(map(int, plain))):
        return mark
    example = next(field for field in text.split("\t") if mark in field)
    raise InputError(
        f"In {name}, {example!r} may be a fraction or a number of thousands. Give the decimal "
        f"mark: {choices.spell('decimal', 'point')} or {choices.spell('decimal', 'comma')}."
    )


def with_points(text: str, mark: str) -> str:
    """Spell numbers as Python does. One that breaks the rules of its marks stays unreadable."""
    grouping = rf"[{_SPACES}{'.,'.replace(mark, '')}](?<=\d.)(?=\d{{3}}(?!\d))"
    text = re.sub(grouping, "", text).replace("_", "?")
    return text.replace(".", "?").replace(",", ".") if mark == "," else text


def _batches(lines: Iterator[tuple[int, str]]) -> Iterator[Lines]:
    batch, size = [], 0
    for entry in lines:
        batch.append(entry)
        size += len(entry[1])
        if size > CHUNK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass
class _Parser:
    """Parses with NumPy, as integers while it can. Lines that it rejects are split by hand."""

    rows: Rows
    layout: Layout
    choices: Choices
    mark: str | None

    def parse(self, lines: Lines) -> tuple[Array, Array]:
        if parsed := self._load(lines, np.int32):
            return parsed
        by_point = self.mark == "." or (self.mark is None and self.rows.separator == ",")
        return (self._load(lines, np.float64) if by_point else None) or self._split(lines)

    def _load(self, lines: Lines, dtype: Any) -> tuple[Array, Array] | None:
        values = set(self.layout.values)
        runs = [
            (kind, len(list(run)))
            for kind, run in groupby(range(self.rows.width), values.__contains__)
        ]
        fields = [(str(at), dtype if kind else object, (n,)) for at, (kind, n) in enumerate(runs)]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", DeprecationWarning)  # NumPy < 2.3 reads 2.5 as 2.
                table = np.loadtxt(
                    [line for _, line in lines],
                    dtype=fields,
                    delimiter=None if self.rows.separator == " " else self.rows.separator,
                    quotechar='"',
                    comments=None,
                    ndmin=1,
                )
        except (ValueError, DeprecationWarning):
            return None
        text, numbers = (
            np.hstack([table[str(at)] for at, (kind, _) in enumerate(runs) if kind == wanted])
            for wanted in (False, True)
        )
        if len(table) != len(lines) or (dtype is np.float64 and not np.isfinite(numbers).all()):
            return None
        others = [position for position in range(self.rows.width) if position not in values]
        text = text[:, [others.index(position) for position in self.layout.labels]]
        if any(field.startswith(' "') for field in text[0]):
            return None
        return text, numbers

    def _split(self, lines: Lines) -> tuple[Array, Array]:
        split = [(number, self.rows.fields(number, line)) for number, line in lines]
        kept = [(number, fields) for number, fields in split if fields is not None]
        numbers = [fields[position] for _, fields in kept for position in self.layout.values]
        text = "\t".join(numbers)
        if self.mark is None:
            likely = self.rows.separator == ","
            self.mark = decimal_mark(text, self.rows.name, self.choices, point_likely=likely)
        fields = with_points(text, self.mark or ".").split("\t") if numbers else []
        try:
            values = np.array(fields, dtype=float)
        except ValueError:
            values = np.array([_float_or_nan(field) for field in fields])
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            row, column = divmod(int(bad[0]), len(self.layout.values))
            raise self._not_a_number(kept[row][0], column, numbers[bad[0]])
        labels = [[row[position] for position in self.layout.labels] for _, row in kept]
        shape = (len(kept), len(self.layout.labels))
        return np.array(labels, dtype=object).reshape(shape), values.reshape(
            -1, len(self.layout.values)
        )

    def _not_a_number(self, line: int, column: int, field: str) -> InputError:
        position, header = self.layout.values[column], self.layout.header
        title = header[position] if header else position + 1
        where = f"Line {line:,} of {self.rows.name}, column {title!r},"
        if field in MISSING:
            return InputError(
                f"{where} has a missing value ({field!r}). Write 0 where nothing was counted, or "
                "drop that row or column."
            )
        return InputError(f"{where} holds {field[:40]!r}, which is not a number. Correct it.")


def _float_or_nan(field: str) -> float:
    try:
        return float(field)
    except ValueError:
        return np.nan
