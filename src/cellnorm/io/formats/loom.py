"""Loom: a dense matrix of genes by cells in HDF5, with an array for each annotation."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.io import limits, names
from cellnorm.io.hdf5_arrays import array, opened
from cellnorm.io.matrix import Matrix, as_sparse, gene_table, left_out, named

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found

_BLOCK_VALUES = 2**22


def load(found: Found, choices: Choices) -> Matrix:
    """Read the main matrix, the layers and the annotations."""
    file = found.file
    with opened(file) as root:
        n_genes, n_cells = root["matrix"].shape
        limits.check_shape((n_genes, n_cells), file)
        limits.check_room(100 * (n_genes + n_cells), file)
        cells, per_cell = _attributes(root["col_attrs"])
        genes, per_gene = _attributes(root["row_attrs"])
        left_out(file, "the arrays", [*per_gene, *root.get("col_graphs", ())])
        barcodes = _take(cells, "CellID", "obs_names", "cell_names", "barcode")
        symbols = _take(genes, "Gene", "var_names", "gene_names", "gene_name")
        ids = _take(genes, "Accession", "gene_ids", "gene_id")
        if symbols is not None and ids is not None:
            var = gene_table(ids, symbols, **genes)
        else:
            var = named(next(n for n in (symbols, ids, range(n_genes)) if n is not None), genes)
        return Matrix(
            _by_cell(root["matrix"], file),
            named(range(n_cells) if barcodes is None else barcodes, cells),
            var,
            "the main matrix",
            layers={name: _by_cell(layer, file) for name, layer in root.get("layers", {}).items()},
            obsm=per_cell,
        )


def _by_cell(dataset: Any, file: object) -> sparse.csr_matrix:
    n_genes, n_cells = dataset.shape
    tile = (dataset.chunks or (1, 1))[1]
    step = max(_BLOCK_VALUES // max(n_genes * tile, 1), 1) * tile  # Each tile is unpacked once.
    blocks = [sparse.csr_matrix((0, n_genes), dtype=np.float32)]
    for first in range(0, n_cells, step):
        limits.check_room(8 * (n_genes * step + sum(block.nnz for block in blocks)), file)
        blocks.append(as_sparse(dataset[:, first : first + step]).T.tocsr())
    return sparse.vstack(blocks, format="csr")


def _attributes(group: Any) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the columns, and the arrays of more dimensions."""
    columns, arrays = {}, {}
    for name, dataset in group.items():
        if dataset.dtype.names:
            arrays[name] = np.column_stack([dataset[part] for part in dataset.dtype.names])
        elif dataset.ndim > 1:
            arrays[name] = dataset[()]
        elif dataset.dtype.kind == "S":  # Before version 3, other letters were XML references.
            columns[name] = np.array([html.unescape(text) for text in array(dataset)], dtype=object)
        else:
            columns[name] = array(dataset)
    return columns, arrays


def _take(columns: dict[str, Array], *wanted: str) -> Array | None:
    present = {names.plain(name): name for name in columns}
    return next((columns.pop(present[w]) for w in map(names.plain, wanted) if w in present), None)
