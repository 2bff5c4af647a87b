"""Seurat objects, versions 3 to 5."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core.errors import InputError, listing
from cellnorm.io.features import check_included, with_features
from cellnorm.io.files import damaged
from cellnorm.io.matrix import Matrix, left_out, named

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.formats.r.tree import Node

_USUAL = ("RNA", "Spatial", "originalexp")


def load(seurat: Node, choices: Choices) -> Matrix:
    """Read the counts of the RNA assay, whichever assay is active, with `meta.data`."""
    file, assays = seurat.file, seurat["assays"].items()
    measured = [
        name
        for name, assay in assays.items()
        if assay.r_class != "SCTAssay" and name not in ("SCT", "integrated")
    ]
    if not measured and choices.assay is None:
        raise InputError(
            f"{file} holds no raw counts: its assays, {listing(assays)}, are already corrected. "
            "Start from the object that still has its RNA assay."
        )
    usual = [name for name in _USUAL if name in assays][:1]
    name = choices.pick("assay", assays if choices.assay else usual or measured, "assay", file)
    check_included(choices, set(assays), file)
    matrix, unread = _assay(assays[name], name, choices)
    for other in choices.include:
        matrix = with_features(matrix, _assay(assays[other], other, choices)[0], other, file)
    unread += [f"assay {other}" for other in assays if other not in (name, *choices.include)]
    unread += [f"{slot} {part}" for slot in ("graphs", "images") for part in seurat[slot].items()]

    cells, obsm = matrix.obs.index, {}
    for key, reduction in seurat["reductions"].items().items():
        embedding = reduction["cell.embeddings"]
        if embedding.is_matrix and embedding.dimnames()[0] == cells.tolist():
            obsm[f"X_{key.replace('/', '_')}"] = embedding.transposed().T
        else:
            unread.append(f"reduction {key}")
    left_out(file, "its", unread)
    obs = seurat["meta.data"].frame(seurat["meta.data"].row_names()).loc[cells]
    if identities := seurat["active.ident"]:
        given = named(identities["names"].strings(), {"ident": identities.column()})
        obs = obs if "ident" in obs else obs.join(given)
    return Matrix(matrix.values, obs, matrix.var, matrix.origin, obsm=obsm, chosen=True)


def _assay(assay: Node, name: str, choices: Choices) -> tuple[Matrix, list[str]]:
    """Return the counts, or failing those the `data` layer, and the layers that were not read."""
    slots = {slot: assay[slot] for slot in ("counts", "data", "scale.data")}
    layers = assay["layers"].items() or {
        slot: matrix for slot, matrix in slots.items() if matrix and matrix.dimnames()[0]
    }
    for wanted in [choices.layer] if choices.layer else ["counts", "data"]:
        split = [layer for layer in layers if layer.startswith(f"{wanted}.")]
        if parts := [wanted] if wanted in layers else split:
            break
    else:
        raise InputError(
            f"The assay {name} of {assay.file} has no layer {choices.layer or 'counts'!r}. "
            f"It has: {listing(layers)}."
        )
    cells: Any
    genes: Any
    if assay["layers"]:
        values, cells, genes = _joined(assay, {part: layers[part] for part in parts})
    else:
        values, (genes, cells) = layers[wanted].transposed(), layers[wanted].dimnames()
    described, every = assay["meta.data"] or assay["meta.features"], assay["features"].dimnames()[0]
    var = described.frame(every or described.row_names() or genes).reindex(genes)
    origin = f"assay {name}, {wanted}" + (f" ({len(parts)} layers joined)" if parts[1:] else "")
    unread = [f"layer {layer}" for layer in layers if layer not in parts]
    return Matrix(values, named(cells), named(genes, var), origin), unread


def _joined(assay: Node, layers: dict[str, Node]) -> tuple[sparse.csr_matrix, Array, Array]:
    """Join version 5 layers. Each fills the cells and genes that the assay's two maps mark."""
    all_cells, cells = _members(assay["cells"], layers)
    all_genes, genes = _members(assay["features"], layers)
    used = np.unique(np.concatenate(genes))
    blocks = []
    for layer, own_cells, own_genes in zip(layers.values(), cells, genes, strict=True):
        block = sparse.csr_matrix(layer.transposed())
        if block.shape != (len(own_cells), len(own_genes)):
            raise damaged(assay.file, "a layer does not fit its cells and genes")
        if len(own_genes) < len(used):
            columns = np.searchsorted(used, own_genes)[block.indices]
            block = sparse.csr_matrix(
                (block.data, columns, block.indptr), (len(own_cells), len(used))
            )
        blocks.append(block)
    rows = np.concatenate(cells)
    if len(np.unique(rows)) < len(rows):
        raise InputError(
            f"The layers {listing(layers)} of {assay.file} share cells. Choose one with `layer`."
        )
    values = sparse.vstack(blocks, format="csr")[np.argsort(rows)] if blocks[1:] else blocks[0]
    return values, all_cells[np.sort(rows)], all_genes[used]


def _members(logical: Node, layers: dict[str, Node]) -> tuple[Array, list[Array]]:
    names, columns = logical.dimnames()
    marks = logical.numbers().reshape(len(columns), len(names))
    return np.array(names, dtype=object), [np.flatnonzero(marks[columns.index(n)]) for n in layers]
