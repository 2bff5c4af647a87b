"""`.rds` files and R workspaces: finding the object that holds the counts."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.io import names
from cellnorm.io.formats.r import bioconductor, seurat
from cellnorm.io.formats.r.tree import Node
from cellnorm.io.formats.table import from_columns
from cellnorm.io.matrix import Matrix, as_sparse, left_out, named, turned
from cellnorm.io.tables.layout import is_annotation

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found


def load(found: Found, choices: Choices) -> Matrix:
    """Read the file's object or, from a workspace or a list, the one that holds counts."""
    matrix = _read(Node.of(found.file), choices)
    if choices.bulk:
        return matrix
    if sparse.issparse(matrix.values):
        return replace(matrix, values=matrix.values.astype(np.float32))
    return replace(matrix, values=as_sparse(matrix.values))


def _read(node: Node, choices: Choices) -> Matrix:
    if (reader := _reader(node)) is not None:
        return reader(node, choices)
    parts = {} if node.kind == "S4" else node.items()
    usable = {name: part for name, part in parts.items() if _holds_counts(part)}
    if not usable:
        raise InputError(
            f"{node.file} holds {node.r_class or 'an object'} with no matrix of counts. In R, "
            "save a Seurat object, a SingleCellExperiment or the matrix itself with `saveRDS`."
        )
    inner = choices
    if choices.layer in usable or len(usable) > 1:
        inner = replace(choices, layer=None)
    else:
        choices = replace(choices, layer=None)  # It names something inside the only object.
    wide = [name for name, part in usable.items() if not _is_annotation(part)]
    name = choices.pick("layer", usable if choices.layer else wide or usable, "object", node.file)
    left_out(node.file, "the objects", [other for other in parts if other != name])
    matrix = _read(usable[name], inner)
    return replace(matrix, origin=f"object {name}: {matrix.origin}")


def _reader(node: Node) -> Callable[[Node, Choices], Matrix] | None:
    if node.r_class == "Seurat":
        return seurat.load
    if node["assays"] and node["colData"]:
        return bioconductor.experiment
    if node["assayData"]:
        return bioconductor.expression_set
    if node.is_matrix:
        return _matrix
    return _data_frame if node.is_frame else None


def _holds_counts(node: Node) -> bool:
    if node.is_frame:
        return any(map(_is_numeric, node.items().values()))
    inner = node.parts()
    return _reader(node) is not None or any(_reader(part) is not None for part in inner)


def _is_numeric(column: Node) -> bool:
    return column.kind in ("INT", "REAL") and not column["levels"] and not column["dim"]


def _is_annotation(node: Node) -> bool:
    columns = list(node.items().values()) if node.is_frame else []
    return bool(columns) and 2 * sum(map(_is_numeric, columns)) <= len(columns)


def _matrix(node: Node, choices: Choices) -> Matrix:
    rows, columns = node.dimnames()
    values = node.transposed()
    if not (rows or columns) and choices.genes_in is None:
        raise InputError(
            f"The matrix in {node.file} has no names. Give it row and column names in R, or pass "
            f"{choices.spell('genes_in', 'rows')} or {choices.spell('genes_in', 'columns')}."
        )
    by_column, by_row = (
        named(columns or range(values.shape[0])),
        named(rows or range(values.shape[1])),
    )
    if names.genes_are_rows(
        by_row.index.tolist(), by_column.index.tolist(), "", node.file, choices
    ):
        return Matrix(values, by_column, by_row, "the matrix", chosen=True)
    return Matrix(turned(values), by_row, by_column, "the matrix", chosen=True)


def _data_frame(node: Node, choices: Choices) -> Matrix:
    labels, titles, columns = {}, [], []
    if row_names := node.row_names():
        labels[""] = list(map(str, row_names))
    for name, column in zip(
        node["names"].strings() or node.items(), node.parts() or node.items().values(), strict=True
    ):
        if _is_numeric(column) and not is_annotation(str(name)):
            titles.append(str(name))
            columns.append(column.numbers())
        elif column.column() is not None:
            labels[str(name)] = [text or "" for text in column.strings()]
    if not labels or not columns:
        raise InputError(
            f"The data frame in {node.file} lacks {'row names' if columns else 'numbers'}. "
            "Save one with genes as row names and a column of counts for each cell or sample."
        )
    matrix = from_columns(np.stack(columns).T, titles, labels, str(node.file), choices)
    return replace(matrix, origin="the data frame", chosen=True)
