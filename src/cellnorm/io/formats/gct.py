"""GCT 1.2 and 1.3, whose second line gives the sizes of the values and of the annotations."""

from __future__ import annotations

from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from cellnorm.io import limits, names
from cellnorm.io.files import damaged
from cellnorm.io.matrix import Matrix, named, turned
from cellnorm.io.tables.annotation import typed
from cellnorm.io.tables.layout import Layout
from cellnorm.io.tables.numbers import read_body
from cellnorm.io.tables.rows import Rows

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found


def load(found: Found, choices: Choices) -> Matrix:
    """Read the values, with the annotations of genes and samples."""
    file = found.file
    lines = (line for line in file.lines() if line.strip())
    version, sizes = next(lines, "").split(), next(lines, "").split()
    if version[:1] not in (["#1.2"], ["#1.3"]) or len(sizes) < 2:
        raise damaged(file, "a GCT file starts with #1.2 or #1.3, and then its sizes")
    n_genes, n_samples, n_labels, n_above = map(int, [*sizes, "1", "0"][:4])
    limits.check_shape((n_genes, n_samples), file)
    header, *above = (line.split("\t") for line in islice(lines, n_above + 1))
    first = n_labels + 1
    if len([title for title in header[first:] if title.strip()]) != n_samples:
        raise damaged(file, f"its header does not name the {n_samples:,} samples that it declares")
    header = [title.strip('" ') for title in header]
    body = Rows.of(chain([""] * (n_above + 3), lines), str(file), "\t", typed=True)
    layout = Layout(header, 0, list(range(first)), list(range(first, first + n_samples)))
    (ids, *labels), values = read_body(body, layout, choices, dense=choices.bulk)
    if len(ids) != n_genes:
        raise damaged(file, f"it has {len(ids):,} of the {n_genes:,} rows that it declares")

    var = named(ids, dict(zip(names.distinct(header[1:first]), map(_column, labels), strict=True)))
    symbol = names.column_like(names.SYMBOL, var)
    if symbol is None and "Description" in var and names.share(names.ENSEMBL, ids) > 0.5:
        symbol = "Description"  # As in GTEx.
    var = var.rename(columns={symbol: "symbol", names.column_like(names.LENGTH, var): "length"})
    samples = slice(first, first + n_samples)
    obs = named(header[samples], {row[0]: _column(row[samples]) for row in above})
    return Matrix(turned(values), obs, var, "the table")


def _column(fields: Sequence[str]) -> Any:
    return typed(["" if field in ("-666", "na") else field for field in fields])
