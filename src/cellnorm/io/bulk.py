"""Opening bulk samples, whatever their format."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core import provenance
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.io import limits, names
from cellnorm.io.choices import Choices
from cellnorm.io.discovery import Found, bulk_files, bulk_sample_names
from cellnorm.io.files import files_at
from cellnorm.io.genes import Annotation, lookup, read_annotation
from cellnorm.io.loading import load
from cellnorm.io.matrix import Matrix, named, repeats_allowed

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from anndata import AnnData

    from cellnorm.core.block import Array
    from cellnorm.io.choices import Decimal, GenesIn, Strand
    from cellnorm.io.files import File, PathLike

_MOST_UNPLACED = 0.5


def read_bulk(
    paths: PathLike | Iterable[PathLike],
    *,
    gtf: PathLike | None = None,
    layer: str | None = None,
    sheet: str | None = None,
    genes_in: GenesIn | None = None,
    decimal: Decimal | None = None,
    strand: Strand | None = None,
) -> AnnData:
    """Read bulk samples, with the lengths and units that their files give.

    Parameters
    ----------
    paths
        A file, folder or archive, or several.
    gtf
        A GTF or a table of genes. It gives symbols, and lengths where the files have none, and
        it sums transcripts to genes.
    layer
        The matrix to read where a file has several: a layer, an assay, an R object, or a unit.
    sheet
        The sheet of a workbook.
    genes_in
        "rows" or "columns". By default the names tell, or else the genes are the rows.
    decimal
        "point" or "comma", for a table whose numbers don't show it.
    strand
        "unstranded", "forward" or "reverse", for STAR. By default the counts tell.

    Returns
    -------
    Samples by genes, in float64. `var` has `length`, `gene_id` and `symbol` where they are
    known, and `uns["units"]` is set if the files tell. Salmon, kallisto and RSEM give estimated
    counts in `X`, and `layers["tpm"]` and `layers["length"]`.
    """
    from anndata import AnnData

    choices = Choices(
        bulk=True, layer=layer, sheet=sheet, genes_in=genes_in, decimal=decimal, strand=strand
    )
    with ExitStack() as archives:
        files = [file for given in files_at(paths) for file in bulk_files(given, archives)]
        matrix = _joined([_samples(file, choices) for file in files], files)
    annotation = None if gtf is None else read_annotation(gtf)
    if annotation is not None:
        matrix = _with_genes(matrix, annotation, gtf)
    elif matrix.transcripts and "gene_id" not in matrix.var:
        warn("The rows are transcripts. To sum them to genes, give a GTF as `gtf` (--gtf).")
    var = matrix.var
    if "length" in matrix.layers:
        var = var.assign(length=_mean_lengths(matrix))
    with repeats_allowed():
        adata = AnnData(
            np.ascontiguousarray(matrix.values),
            obs=names.storable(matrix.obs),
            var=names.storable(var),
            layers=matrix.layers,
            uns={"units": matrix.units} if matrix.units else {},
        )
    provenance.set_state(adata, counts_read_from=matrix.origin)
    return adata


def _samples(file: File, choices: Choices) -> Matrix:
    loaded = load(Found(file), choices)
    if not isinstance(loaded, Matrix):
        from cellnorm.core import slots

        slot = None if choices.layer in (None, "X") else choices.layer
        var = loaded.raw.var if slots.is_raw(loaded, slot) else loaded.var
        own = {} if slot else {name: loaded.layers[name] for name in slots.layer_names(loaded)}
        units = None if slot else loaded.uns.get("units")
        origin = slots.describe(loaded, slot)
        loaded = Matrix(slots.matrix_in(loaded, slot), loaded.obs, var, origin, units, own)
    elif choices.layer == "tpm" and "tpm" in loaded.layers:
        loaded = replace(loaded, values=loaded.layers["tpm"].copy(), units="tpm", origin="TPM")
    limits.check_room(8.0 * len(loaded.obs) * len(loaded.var), file)
    layers = {name: _dense(layer) for name, layer in loaded.layers.items()}
    return replace(loaded, values=_dense(loaded.values), layers=layers)


def _dense(values: Any) -> Array:
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)


def _joined(parts: Sequence[Matrix], files: Sequence[File]) -> Matrix:
    first = parts[0]
    if len(parts) > 1:
        by_file = dict(zip(bulk_sample_names(files), parts, strict=True))
        obs = pd.concat([named([n], p.obs) if p.alone else p.obs for n, p in by_file.items()])
        parts = [
            _aligned(part, file, first, files[0]) for part, file in zip(parts, files, strict=True)
        ]
        shared = [name for name in first.layers if all(name in part.layers for part in parts)]
        if "strand" in obs and obs["strand"].nunique() > 1:
            warn(f"The samples differ in strand: {listing(obs['strand'].unique())}.")
        first = replace(
            first,
            values=np.concatenate([part.values for part in parts]),
            obs=obs,
            layers={name: np.concatenate([p.layers[name] for p in parts]) for name in shared},
        )
    if not first.obs.index.is_unique:
        repeated = first.obs.index[first.obs.index.duplicated()].unique()
        warn(f"The sample names {listing(repeated)} are repeated. The repeats were numbered.")
    return replace(first, obs=named(names.distinct(first.obs.index), first.obs))


def _aligned(part: Matrix, file: File, first: Matrix, first_file: File) -> Matrix:
    """Put a file's genes in the first file's order."""
    if (part.units, list(part.layers)) != (first.units, list(first.layers)):
        raise InputError(
            f"{first_file} and {file} hold different units, or come from different tools, or one "
            "is cut short. Read them apart."
        )
    if part.var.index.equals(first.var.index):
        return part
    own, wanted = (
        pd.Index(names.distinct(m.var.get("gene_id", m.var.index))) for m in (part, first)
    )
    if len(odd := own.symmetric_difference(wanted)):
        raise InputError(
            f"{first_file} and {file} list different genes, such as {listing(odd, 3)}. One is cut "
            "short, or was counted against another annotation."
        )
    return part.genes(own.get_indexer(wanted))


def _with_genes(matrix: Matrix, annotation: Annotation, source: object) -> Matrix:
    transcripts, genes = annotation.transcripts, annotation.genes
    placed = lookup(matrix.var.index, transcripts.index)
    found = lookup(matrix.var.get("gene_id", matrix.var.index).astype(str), genes.index)
    if (placed >= 0).sum() > (lookup(matrix.var.index, genes.index) >= 0).sum():
        matrix = _summed(matrix, placed, transcripts, source)
        found = lookup(matrix.var.index, genes.index)
    elif "symbol" in genes:  # A symbol that two genes share has no one length.
        unshared = genes["symbol"].where(~genes["symbol"].duplicated(keep=False)).astype(object)
        found = np.where(found >= 0, found, lookup(matrix.var.index, unshared.fillna("")))
    if (found < 0).all():
        listed = transcripts.index if matrix.transcripts and len(transcripts) else genes.index
        raise InputError(
            f"No name in the samples is in {source}: they have {listing(matrix.var.index, 3)}, "
            f"and it has {listing(listed, 3)}. Give the annotation used for counting."
        )
    known = genes.reset_index().reindex(found)
    new = {name: column.to_numpy() for name, column in known.items() if name not in matrix.var}
    return replace(matrix, var=matrix.var.assign(**new))


def _summed(matrix: Matrix, placed: Array, transcripts: pd.Series[str], source: object) -> Matrix:
    """Sum transcripts to genes. A gene's length is its transcripts', weighted by their TPM."""
    kept = placed >= 0
    if not kept.all():
        lost = matrix.values[:, ~kept].sum() / max(matrix.values.sum(), 1)
        message = (
            f"{source} lacks {plural(int((~kept).sum()), 'transcript')} with {lost:.1%} of the "
            f"reads: {listing(matrix.var.index[~kept], 3)}."
        )
        if lost > _MOST_UNPLACED:
            raise InputError(f"{message} Give the annotation that the index was built from.")
        warn(f"{message} They were left out.")
    gene, ids = pd.factorize(transcripts.to_numpy()[placed[kept]], sort=True)
    members = sparse.csr_matrix(
        (np.ones(len(gene)), (np.flatnonzero(kept), gene)), shape=(len(kept), len(ids))
    )
    layers = {}
    if {"tpm", "length"} <= matrix.layers.keys():
        tpm, lengths = matrix.layers["tpm"], matrix.layers["length"]
        plain_mean = lengths @ members / np.bincount(gene)
        layers["tpm"] = total = tpm @ members
        layers["length"] = np.divide(
            (tpm * lengths) @ members, total, out=plain_mean, where=total > 0
        )
    origin = f"{matrix.origin}, summed to genes"
    return replace(
        matrix,
        values=matrix.values @ members,
        var=named(ids),
        layers=layers,
        origin=origin,
        transcripts=False,
    )


def _mean_lengths(matrix: Matrix) -> Array:
    """Average each gene's length over the samples that express it. RSEM's 0 means unknown."""
    lengths = matrix.layers["length"]
    weights = (lengths > 0) * np.where(matrix.values > 0, 1, 1e-12)
    total = weights.sum(axis=0)
    unknown = np.full(len(total), np.nan)
    return np.divide((weights * lengths).sum(axis=0), total, out=unknown, where=total > 0)
