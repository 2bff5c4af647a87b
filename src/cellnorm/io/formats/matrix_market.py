"""Matrix Market with its two files of names: Cell Ranger, GEO, STARsolo, kb, Parse and alevin."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from cellnorm.core.errors import InputError, listing
from cellnorm.io import limits, names
from cellnorm.io.files import File, damaged
from cellnorm.io.matrix import Matrix, gene_table, named

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found

_CELLS = r"barcodes?|cell_?metadata|cell_?(?:names|ids)|cells|colnames|quants_mat_rows"
_GENES = r"features?|all_genes|gene_?(?:names|ids)|genes|rownames|quants_mat_cols"
_SYMBOLS = r"genes\.names"
_CELLS_IN_ROWS = re.compile(r"\.genes\.txt|all_genes|quants_mat")
_REAL_MARKS = re.compile(rb"(?:[ \t]{2}\.?+(?:[eE][-+]?+)?+\r?+\n)*+")
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(%%.*)\n(?:%.*\n|\s*\n)*\s*(\d+)\s+(\d+)[ \t]*(\d*)\s*?\n")


def load(found: Found, choices: Choices) -> Matrix:
    """Read a matrix, and name its cells and genes from the files beside it."""
    file = found.file
    beside = found.beside or [File(path) for path in sorted(file.path.parent.iterdir())]
    beside = [other for other in beside if other.path.parent == file.path.parent]
    cell_file, gene_file = (_companion(file, beside, role) for role in (_CELLS, _GENES))
    if cell_file is None or gene_file is None:
        lacking = "barcodes.tsv" if cell_file is None else "features.tsv or genes.tsv"
        raise InputError(
            f"{file} has no {lacking} beside it, with the same prefix. The files there are: "
            f"{listing(other.path.name for other in beside)}."
        )
    obs, var = _cells(cell_file), _genes(gene_file, _companion(file, beside, _SYMBOLS))

    chunks = file.line_chunks(suspect_end=True)
    first = next(chunks, b"")
    header = _HEADER.match(first)
    if header is None:
        raise damaged(file, "it has no Matrix Market header")
    if header[1].lower().split()[2::2] != [b"coordinate", b"general"] or b"pattern" in header[1]:
        raise InputError(
            f"{file} is {header[1].decode().strip()!r}, but counts are a general coordinate "
            "matrix. Save it again from a sparse matrix of counts."
        )
    shape, n_values = (int(header[2]), int(header[3])), int(header[4])
    limits.check_shape(shape, file)
    fits = {"rows": shape == (len(var), len(obs)), "columns": shape == (len(obs), len(var))}
    if not any(fits.values()):
        raise InputError(
            f"{file} is {shape[0]:,} x {shape[1]:,}, but {gene_file.path.name} names "
            f"{len(var):,} genes and {cell_file.path.name} names {len(obs):,} cells. One of them "
            "is cut short, or comes from another run."
        )
    by_cell = not fits["rows"]
    if all(fits.values()):
        usual = "columns" if _CELLS_IN_ROWS.search(gene_file.name) else "rows"
        by_cell = (choices.genes_in or usual) == "columns"
    limits.check_room(12 * n_values, file)
    entries = _entries(chain([first[header.end() :]], chunks), shape, n_values, file)
    data, cells, genes = entries if by_cell else (entries[0], entries[2], entries[1])
    return Matrix(_rows(data, cells, genes, (len(obs), len(var))), obs, var, file.path.name)


def _entries(
    chunks: Iterator[bytes], shape: tuple[int, int], n_values: int, file: File
) -> tuple[Array, Array, Array]:
    """Return the values, rows and columns."""
    data, rows, columns = (np.empty(n_values, kind) for kind in (np.float32, np.int32, np.int32))
    done = 0
    for chunk in chunks:
        values, part_rows, part_columns = _parse(chunk, shape, file)
        span = slice(done, done := done + len(values))
        if done > n_values:
            raise damaged(file, f"it has more than the {n_values:,} entries that it declares")
        data[span], rows[span], columns[span] = values, part_rows, part_columns
    if done < n_values:
        raise damaged(file, f"it has {done:,} of the {n_values:,} entries that it declares")
    return data, rows, columns


def _parse(chunk: bytes, shape: tuple[int, int], file: File) -> tuple[Array, Array, Array]:
    if kind := _plain_kind(chunk):
        n_lines = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
        header = b"%%%%MatrixMarket matrix coordinate %s general\n%d %d %d\n"
        part = scipy.io.mmread(io.BytesIO(header % (kind, *shape, n_lines) + chunk), spmatrix=False)
        return part.data, part.row, part.col
    kinds = [("row", np.int32), ("column", np.int32), ("value", np.float32)]
    lines = chunk.decode().splitlines()
    part = np.loadtxt(lines, kinds, comments=None, ndmin=1) if chunk.strip() else np.empty(0, kinds)
    for name, size in zip(("row", "column"), shape, strict=True):
        if ((part[name] < 1) | (part[name] > size)).any():
            raise damaged(file, "an entry lies outside the matrix")
    return part["value"], part["row"] - 1, part["column"] - 1


def _plain_kind(chunk: bytes) -> bytes | None:
    """Name the type of lines that SciPy's fast parser can be trusted with.

    It ignores whatever follows a number: under an `integer` header, "2.5" is 2 and "1e+05" is 1.
    """
    marks = chunk.translate(None, b"0123456789")
    if marks == b"  \n" * (len(marks) // 3):
        return b"integer"
    return b"real" if _REAL_MARKS.fullmatch(marks) else None


def _rows(data: Array, cells: Array, genes: Array, shape: tuple[int, int]) -> sparse.csr_matrix:
    if (cells[1:] < cells[:-1]).any():
        return sparse.coo_matrix((data, (cells, genes)), shape=shape).tocsr()
    indptr = np.searchsorted(cells, np.arange(shape[0] + 1, dtype=np.int32))
    return sparse.csr_matrix((data, genes, indptr), shape=shape)


def _companion(matrix: File, beside: Sequence[File], role: str) -> File | None:
    """Find the file of a role that shares most of the matrix's name, and adds nothing to it."""
    own, ranked = _words(matrix.name), []
    for file in beside:
        stem = file.name.rpartition(".")[0]
        found = list(re.finditer(role, stem, re.IGNORECASE))
        if found and file.suffix in (".tsv", ".txt", ".csv"):
            rest = _words(f"{stem[: found[-1].start()]} {stem[found[-1].end() :]}")
            if all(re.fullmatch(r"gse\d+", word) for word in rest - own):  # Shared by a series.
                ranked.append(
                    (((rest & own).total(), "barcode" in stem, file.suffix == ".tsv"), file)
                )
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", name.lower().replace("matrix", " matrix")))


def _name_table(file: File) -> tuple[list[str], list[Sequence[str]]]:
    """Return the headers, which are blank if there are none, and the columns."""
    lines = (line for line in file.lines() if line.strip())
    head = list(islice(lines, 1))
    comma = file.suffix == ".csv" and "\t" not in "".join(head)
    rows = list(csv.reader(chain(head, lines), delimiter="," if comma else "\t"))
    if not rows:
        raise damaged(file, "it is empty")
    headers = [""] * len(rows[-1])
    if names.ROW_NAMES.fullmatch(names.plain(rows[0][0])):
        headers = [*headers, *rows.pop(0)][-len(headers) :]
    if any(len(row) != len(headers) for row in rows):
        raise damaged(file, "its lines have different numbers of fields")
    columns: list[Sequence[str]] = list(zip(*rows, strict=True)) or [()]
    if len(columns) > 1 and not headers[0] and columns[0][:3] in (("1", "2", "3"), ("0", "1", "2")):
        return headers[1:], columns[1:]  # Row numbers, as R and pandas write them.
    return headers, columns


def _cells(file: File) -> pd.DataFrame:
    from cellnorm.io.tables.annotation import typed

    headers, columns = _name_table(file)
    others = zip(names.distinct(headers[1:]), columns[1:], strict=True)
    return named(columns[0], {header: typed(column) for header, column in others})


def _genes(file: File, symbol_file: File | None) -> pd.DataFrame:
    headers, columns = _name_table(file)
    if symbol_file is not None and len(columns) == 1:
        symbols = list(symbol_file.lines())[: len(columns[0]) + 1]
        if len(symbols) != len(columns[0]):
            raise damaged(symbol_file, f"it does not have a line for each gene of {file.name}")
        return gene_table(columns[0], symbols)
    if len(columns) == 1:
        return named(columns[0])
    if not any(headers):
        headers = ["gene_id", "symbol", "feature_types", *map(str, range(3, len(columns)))]
    table = dict(zip(names.distinct(headers), columns, strict=False))
    symbol = names.column_like(names.SYMBOL, list(table)[1:])
    gene_id = names.column_like(names.GENE_ID, list(table)[1:])
    first = table.pop(next(iter(table)))
    if symbol is None and gene_id is None:
        return named(first, table)
    ids, shown = (table.pop(name) if name else first for name in (gene_id, symbol))
    return gene_table(ids, shown, **table)
