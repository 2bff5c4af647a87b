"""Tables and workbooks of values, in either orientation or in long form."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io import names
from cellnorm.io.discovery import bulk_sample_names
from cellnorm.io.formats import quantifiers
from cellnorm.io.matrix import Matrix, gene_table, left_out, named, turned
from cellnorm.io.tables.annotation import typed
from cellnorm.io.tables.layout import Layout, is_annotation, is_number, layout_of, numeric_columns
from cellnorm.io.tables.numbers import is_total, read_body
from cellnorm.io.tables.rows import sheets_of

if TYPE_CHECKING:
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found
    from cellnorm.io.files import File
    from cellnorm.io.tables.rows import Rows

_UNIT = re.compile(
    r"(?:^|[\W_]+)((?:raw|read|expected)?[ ._]?counts?|tpm|[fr]pkm|cpm|length)(?:[\W_]+|$)", re.I
)


def load(found: Found, choices: Choices) -> Matrix:
    """Read the sheet of counts."""
    file = found.file
    sheets = sheets_of(file, suspect_end=True)
    sheet = ""
    if sheet not in sheets:
        numeric = [name for name, rows in sheets.items() if numeric_columns(rows)]
        sheet = choices.pick("sheet", sheets if choices.sheet else numeric, "sheet", file)
        left_out(file, "the sheets", [name for name in numeric if name != sheet])
    rows = sheets[sheet]
    if rows.head[0][0] in ("#1.2", "#1.3"):
        raise InputError(f"{file} is a GCT file. Give it a name that ends in .gct.")
    layout = layout_of(rows)
    if (matrix := quantifiers.load(file, rows, layout, choices)) is not None:
        return matrix
    if layout.header is None:
        matrix = _one_sample(file, rows, layout, choices)
    else:
        matrix = _with_header(rows, layout, layout.header, choices)
    if sheet:
        matrix = replace(matrix, origin=f"{matrix.origin} of sheet {sheet!r}")
    return replace(matrix, units=matrix.units or _units_by_name(sheet or file.name, matrix))


def _one_sample(file: File, rows: Rows, layout: Layout, choices: Choices) -> Matrix:
    """Read what HTSeq writes: names, perhaps annotations, and counts in the last column."""
    if len(layout.values) > 1 and layout.values[-2] == layout.values[-1] - 1:
        raise InputError(
            f"{rows.name} has no header: line {rows.first[layout.start][0]} holds numbers. Add a "
            'line that names the columns, starting with "gene".'
        )
    layout = replace(
        layout, labels=sorted({*layout.labels, *layout.values[:-1]}), values=layout.values[-1:]
    )
    labels, values = read_body(rows, layout, choices, dense=choices.bulk)
    var = gene_table(*labels) if len(labels) == 2 else named(labels[0])
    if len(labels) > 2:
        var = named(labels[0], {f"column_{at}": column for at, column in enumerate(labels[1:], 2)})
    matrix = Matrix(
        turned(values), named(bulk_sample_names([file])), var, "the last column", alone=True
    )
    return quantifiers.without_htseq_rows(matrix, labels[0])


def _with_header(rows: Rows, layout: Layout, header: list[str], choices: Choices) -> Matrix:
    titles, units = [header[position] for position in layout.values], None
    if choices.bulk and (chosen := _one_unit(titles, rows.name, choices)):
        kept, titles, units = chosen
        layout = replace(layout, values=[layout.values[at] for at in kept])
    if not all(titles):
        position = layout.values[titles.index("")]
        raise InputError(
            f"Column {position + 1} of {rows.name} has no name. Name it, or remove it."
        )
    fields, values = read_body(rows, layout, choices, dense=choices.bulk)
    labels = dict(zip(names.distinct(header[p] for p in layout.labels), fields, strict=True))
    matrix = from_columns(values, titles, labels, rows.name, choices)
    return replace(matrix, units=units or matrix.units)


def from_columns(
    values: Any, titles: list[str], labels: dict[str, list[str]], name: str, choices: Choices
) -> Matrix:
    """Make sense of a table's columns of numbers, their titles, and its columns of text."""
    if len(titles) == 1 and (matrix := _from_long_form(labels, values)):
        return matrix
    corner = _name_column(labels, name)
    values, titles = _without_total(values, titles, name)
    first = labels[corner]
    if names.genes_are_rows(first, titles, corner, name, choices):
        var = _genes(labels, corner, name)
        matrix = Matrix(turned(values), named(titles), var, "the table", alone=len(titles) == 1)
        return quantifiers.without_htseq_rows(matrix, first)
    obs = named(labels.pop(corner), {header: typed(column) for header, column in labels.items()})
    return Matrix(values, obs, named(names.undo_dates(titles, name)), "the table")


def _name_column(labels: dict[str, list[str]], name: str) -> str:
    """Return the header of the column that names the rows. Row numbers are dropped."""
    first, fields = next(iter(labels.items()))
    text = [header for header, column in labels.items() if not all(map(is_number, column))]
    likely = names.column_like(names.ROW_NAMES, text)
    if first in text:
        return likely if likely is not None and is_annotation(first) else first
    if text and not names.GENE.fullmatch(names.plain(first)):
        if not is_annotation(first):
            del labels[first]
        return text[0] if likely is None else likely
    distinct_ids = all(map(str.isdecimal, fields)) and len(set(fields)) > 0.9 * len(fields)
    if not distinct_ids or not names.ROW_NAMES.fullmatch(names.plain(first)):
        raise InputError(
            f"The rows of {name} have no names: its first column, {first!r}, holds numbers. Add "
            'a column of names or, if these are gene IDs, head the column "gene".'
        )
    return first


def _genes(labels: dict[str, list[str]], corner: str, name: str) -> pd.DataFrame:
    first = labels.pop(corner)
    symbol = names.column_like(names.SYMBOL, labels)
    gene_id = names.column_like(names.GENE_ID, labels)
    if symbol is None and names.share(names.ENSEMBL, first) > 0.5:
        symbol = names.column_like(re.compile("gene|name"), labels)
    ids, symbols = (labels.pop(header) if header else first for header in (gene_id, symbol))
    if symbol and gene_id and names.share(names.ENSEMBL, first) > 0.5:
        labels[gene_id], ids = ids, first
    length = names.column_like(names.LENGTH, labels)
    others = {"length" if key == length else key: typed(column) for key, column in labels.items()}
    symbols = names.undo_dates(symbols, name)
    if symbol is None and gene_id is None:
        return named(symbols, others)
    return gene_table(ids, symbols).assign(**others)


def _from_long_form(labels: dict[str, list[str]], values: Any) -> Matrix | None:
    """Read rows of gene, cell and count, as UMI-tools writes them."""
    gene, cell = names.column_like(names.GENE, labels), names.column_like(names.CELL, labels)
    if gene is None or cell is None:
        return None
    (rows, cells), (columns, genes) = (
        pd.factorize(np.array(labels[header], dtype=object)) for header in (cell, gene)
    )
    counts = values.toarray() if sparse.issparse(values) else values
    matrix = sparse.csr_matrix((counts[:, 0], (rows, columns)), shape=(len(cells), len(genes)))
    return Matrix(matrix, named(cells), named(genes), "the long table")


def _without_total(values: Any, titles: list[str], name: str) -> tuple[Any, list[str]]:
    """Drop a last column that sums the others. Its name is not enough: a sample may be "total"."""
    if len(titles) > 2 and is_total(titles[-1]):
        sums = np.asarray(values.sum(axis=0), dtype=float).ravel()
        if np.isclose(sums[:-1].sum(), sums[-1], rtol=1e-3):
            warn(f"The column {titles[-1]!r} of {name} was left out, as a column of totals.")
            return values[:, :-1], titles[:-1]
    return values, titles


def _one_unit(
    titles: list[str], name: str, choices: Choices
) -> tuple[list[int], list[str], str | None] | None:
    """Of a table with each sample in several units, return one unit's columns and samples."""
    found = [_UNIT.search(title) for title in titles]
    units = [re.sub(r".*counts?", "counts", match[1].lower()) if match else "" for match in found]
    present = list(dict.fromkeys(filter(None, units)))
    if len(present) < 2:
        told = {"tpm": "tpm", "fpkm": "fpkm", "rpkm": "fpkm"}.get(units[0]) if all(units) else None
        logged = any("log" in title.lower() for title in titles)
        return (list(range(len(titles))), titles, told) if told and not logged else None
    unit = choices.pick("layer", present, "unit", name)
    kept = [at for at, own in enumerate(units) if own == unit]
    warn(f"{name} has columns of {listing(present)}. Those of {unit!r} were read.")
    samples = [_UNIT.sub("_", titles[at]).strip("_") or titles[at] for at in kept]
    return kept, samples, {"rpkm": "fpkm", "cpm": None, "length": None}.get(unit, unit)


def _units_by_name(name: str, matrix: Matrix) -> str | None:
    """Believe a file or sheet that is called TPM or FPKM, if its values agree."""
    words = set(re.findall(r"[a-z]+", name.lower()))
    if sparse.issparse(matrix.values) or any("log" in word or "count" in word for word in words):
        return None
    if "tpm" in words and np.allclose(matrix.values.sum(axis=1), 1e6, rtol=0.01):
        return "tpm"
    return "fpkm" if words & {"fpkm", "rpkm"} and matrix.values.max() > 100 else None
