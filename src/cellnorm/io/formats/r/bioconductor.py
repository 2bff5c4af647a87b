"""SingleCellExperiment, SummarizedExperiment and ExpressionSet."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from cellnorm.io import names
from cellnorm.io.features import check_included, with_features
from cellnorm.io.matrix import Matrix, left_out

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.io.choices import Choices
    from cellnorm.io.formats.r.tree import Node


def experiment(node: Node, choices: Choices) -> Matrix:
    """Read the assay of counts, with `colData`, `rowData` and the reduced dimensions."""
    file, held = node.file, node["assays"]
    assays = (held["data"] or held.get("data") or held.get(".->data")).items()
    keyword = "layer" if choices.bulk or (choices.layer and not choices.assay) else "assay"
    name = choices.pick(keyword, assays, "assay", file)
    values, (genes, cells) = assays[name].transposed(), assays[name].dimnames()

    ranges = node["rowRanges"]
    genes = (
        ranges["partitioning"]["NAMES"].strings()
        or ranges["ranges"]["NAMES"].strings()
        or node["NAMES"].strings()
        or genes
    )
    described = ranges["elementMetadata"] or node["elementMetadata"]
    var = described.frame(genes or range(values.shape[1]))
    obs = node["colData"].frame(node["colData"].row_names() or cells or range(values.shape[0]))
    if not (node["colData"].row_names() or cells) and "Barcode" in obs:
        obs.index = obs["Barcode"].astype(str).to_numpy()

    reduced = node["int_colData"].get("reducedDims").items()
    obsm = {
        f"X_{key.lower().replace('/', '_')}": m.transposed().T
        for key, m in reduced.items()
        if m.kind == "REAL" and m.is_matrix
    }
    matrix = Matrix(values, obs, _with_roles(var), f"assay {name}", obsm=obsm, chosen=True)
    others = node["int_colData"].get("altExps").items()
    check_included(choices, set(others), file)
    for other in choices.include:
        extra = experiment(others[other]["se"], replace(choices, include=()))
        matrix = with_features(matrix, replace(extra, obs=obs), other, file)
    left_out(file, "the assays", [other for other in assays if other != name])
    if unread := [other for other in others if other not in choices.include]:
        cure = f"To read them as genes, pass {choices.spell('include', unread[0])}."
        left_out(file, "the alternative experiments", unread, cure)
    return matrix


def expression_set(node: Node, choices: Choices) -> Matrix:
    """Read `exprs`, with the tables of samples and features."""
    held = node["assayData"].items()
    usual = ["exprs"] if "exprs" in held and choices.layer is None else held
    name = choices.pick("layer", usual, "matrix", node.file)
    left_out(node.file, "the matrices", [other for other in held if other != name])
    genes, samples = held[name].dimnames()
    obs, var = node["phenoData"]["data"].frame(samples), node["featureData"]["data"].frame(genes)
    return Matrix(held[name].transposed(), obs, _with_roles(var), name, chosen=True)


def _with_roles(var: pd.DataFrame) -> pd.DataFrame:
    """Rename the columns of IDs, symbols and lengths."""
    roles = {"gene_id": names.GENE_ID, "symbol": names.SYMBOL, "length": names.LENGTH}
    found = {role: names.column_like(like, var) for role, like in roles.items() if role not in var}
    if found.get("gene_id", "") is None and "ID" in var:
        found["gene_id"] = "ID"  # As DropletUtils names it.
    return var.rename(columns={header: role for role, header in found.items() if header})
