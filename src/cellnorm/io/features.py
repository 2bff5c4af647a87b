"""Keeping the genes among a file's features, of one genome or of all."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.io.matrix import Matrix, left_out

if TYPE_CHECKING:
    from cellnorm.io.choices import Choices

_RNA = "Gene Expression"
_PREFIXED_ID = re.compile(r"^(.+?)_+(?=ENS[A-Z]*G\d)")


def genes_only(matrix: Matrix, file: object, choices: Choices) -> Matrix:
    """Drop antibodies and guides, which would swamp the size factors, and other genomes."""
    if "feature_types" in matrix.var and _RNA in (kinds := set(matrix.var["feature_types"])):
        check_included(choices, kinds, file)
        if others := sorted(kinds - {_RNA, *choices.include}):
            cure = f"To read them as genes, pass {choices.spell('include', others[0])}."
            left_out(file, "the features of type", others, cure)
        matrix = matrix.genes(~matrix.var["feature_types"].isin(others).to_numpy())
    if "probe_ids" in matrix.var:
        warn(f"The rows of {file} are probes, several to a gene. Genes are in feature_bc_matrix.")
    return _by_genome(matrix, file, choices)


def check_included(choices: Choices, present: set[str], file: object) -> None:
    """Refuse an `include` that names no set of features in the file."""
    if unknown := set(choices.include) - present:
        raise InputError(
            f"{file} has no features {listing(unknown)}. It has: {listing(sorted(present))}."
        )


def with_features(matrix: Matrix, extra: Matrix, kind: str, file: object) -> Matrix:
    """Add other features of the same cells, marked in `var["feature_types"]`."""
    if not extra.obs.index.equals(matrix.obs.index):
        raise InputError(f"In {file}, {kind!r} has other cells than the genes. Read it alone.")
    own = matrix.var.assign(feature_types=matrix.var.get("feature_types", _RNA))
    values = sparse.hstack(list(map(sparse.csr_matrix, (matrix.values, extra.values))), "csr")
    return replace(
        matrix, values=values, var=pd.concat([own, extra.var.assign(feature_types=kind)])
    )


def _by_genome(matrix: Matrix, file: object, choices: Choices) -> Matrix:
    genomes = _genomes(matrix.var)
    if genomes is None:
        return matrix
    present = [name for name in genomes.unique() if name]
    if choices.genome is not None:
        choices.pick("genome", present, "genome", file)
    if len(present) < 2:
        return matrix
    prefix = f"^(?:{'|'.join(map(re.escape, present))})_+"
    var = matrix.var.assign(genome=genomes.to_numpy())
    for column in var.columns.intersection(["gene_id", "symbol"]):
        var[column] = var[column].str.replace(prefix, "", regex=True)
    if choices.genome is None:
        warn(
            f"{file} holds the genomes {listing(present)}, and all were read. For one, with plain "
            f"gene names, pass {choices.spell('genome', present[0])}."
        )
        return replace(matrix, var=var)
    var.index = var.index.str.replace(prefix, "", regex=True)
    return replace(matrix, var=var).genes(genomes.isin([choices.genome, ""]).to_numpy())


def _genomes(var: pd.DataFrame) -> pd.Series[str] | None:
    if "genome" in var:
        return var["genome"].astype(str)
    if "gene_id" not in var or not _PREFIXED_ID.match(str(var["gene_id"].iloc[0])):
        return None
    return var["gene_id"].str.extract(_PREFIXED_ID, expand=False).fillna("")
