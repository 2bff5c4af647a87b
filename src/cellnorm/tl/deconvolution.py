"""Deconvolving bulk RNA-seq, and checking markers against cell size."""

from __future__ import annotations

import warnings
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import InputError, warn
from cellnorm.deconvolution.bulk import Bulk, Units
from cellnorm.deconvolution.fitting import check_settings, fit_samples
from cellnorm.deconvolution.genes import annotated, gene_table
from cellnorm.deconvolution.problem import Problem
from cellnorm.deconvolution.result import Deconvolution
from cellnorm.deconvolution.signature import Signature
from cellnorm.methods.clts.lenient import lenient_factors
from cellnorm.methods.clts.markers import marker_flips

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from anndata import AnnData

    from cellnorm.core.options import Column, Seed


def deconvolve(
    bulk: AnnData | pd.DataFrame,
    reference: AnnData | Signature,
    *,
    cell_type_key: Column = "cell_type",
    sample_key: Column | None = None,
    method: Literal["robust", "redeconv"] = "robust",
    units: Units | None = None,
    reference_units: Units | None = None,
    gene_lengths: Mapping[str, float] | pd.Series | pd.DataFrame | str | PathLike | None = None,
    gene_map: Mapping[str, str] | pd.Series | pd.DataFrame | None = None,
    cell_sizes: Mapping[str, float] | pd.Series | None = None,
    log_base: float | None = None,
    intervals: bool = True,
    min_cells: int | None = None,
    n_markers: int | None = None,
    layer: str | None = None,
    assume_counts: bool = False,
    rng: Seed = 0,
) -> Deconvolution:
    """Estimate the fractions of the reference's cell types in bulk samples.

    Each sample is fitted alone. CLTS is applied to the reference here.

    Parameters
    ----------
    bulk
        An AnnData of samples x genes, as from `cn.read_bulk`, or a DataFrame of genes x samples.
    reference
        Raw counts of labelled cells, or a signature built from them.
    cell_type_key
        The reference's `obs` column of cell types.
    sample_key
        Its column of samples. By default "sample", if there is one.
    method
        "robust" is cellnorm's own. "redeconv" is the published method of Lu et al. 2025.
    units
        Those of the bulk: "tpm", "fpkm", "umi" (3' counts, with no length effect) or "counts"
        (full-length reads, which need gene lengths). By default the file or the values tell, and
        whole numbers with no lengths are asked about.
    reference_units
        The same for the reference. By default UMI counts.
    gene_lengths
        Lengths by gene name, a table with a `length` column, or the path of a table or a GTF.
        By default, `var["length"]`.
    gene_map
        Pairs of names in the bulk and in the reference, such as orthologues.
    cell_sizes
        Each type's relative RNA content, to use in place of the reference's mean totals.
    log_base
        Undo `log(x + 1)` to this base. Without it, logged bulk is refused.
    intervals
        Also compute 95% intervals.
    min_cells
        Smaller types are left out. By default 5, or 30 for "redeconv".
    n_markers
        The most markers of one type. By default 200, or 133 for "redeconv".
    layer
        Where the reference's counts are: a layer, or "raw". By default, `X`.
    assume_counts
        Accept a reference that looks normalized.
    rng
        The seed for the intervals. The fractions don't depend on it.

    Returns
    -------
    A `Deconvolution`, with `cell_fractions` and `rna_fractions` as DataFrames of samples x types.
    """
    check_settings(method, min_cells=min_cells, n_markers=n_markers)
    annotation = _annotation(gene_lengths, bulk)
    samples = Bulk.of(bulk, units, annotation, log_base)
    if not isinstance(reference, Signature):
        signature = Signature.of(
            reference, cell_type_key, sample_key, reference_units, layer, assume_counts
        )
    elif reference_units in (None, reference.units):
        signature = reference
    else:
        raise InputError(
            f"The signature was built from {reference.units!r}. Leave `reference_units` out, or "
            "build it again."
        )
    if annotation is not None and signature.units == "counts":
        signature = replace(signature, genes=annotated(signature.genes, annotation))
    problem = Problem.of(samples, signature, method, gene_map, min_cells, n_markers)
    return fit_samples(
        samples,
        signature,
        problem,
        method=method,
        cell_sizes=cell_sizes,
        intervals=intervals,
        log_base=log_base,
        rng=rng,
    )


def build_signature(
    reference: AnnData,
    *,
    cell_type_key: Column = "cell_type",
    sample_key: Column | None = None,
    reference_units: Units | None = None,
    layer: str | None = None,
    assume_counts: bool = False,
) -> Signature:
    """Sum up a reference once, to `save` it or to pass it to `deconvolve` in the reference's place.

    The parameters are those of `deconvolve`.
    """
    return Signature.of(reference, cell_type_key, sample_key, reference_units, layer, assume_counts)


def load_signature(path: str | PathLike[str]) -> Signature:
    """Open a signature that `Signature.save` wrote."""
    return Signature.load(path)


def renormalize_bulk(bulk: AnnData | pd.DataFrame, result: Deconvolution) -> Any:
    """Rescale each sample to the transcriptome size that its composition implies.

    Parameters
    ----------
    bulk
        What was deconvolved, or some of its samples.
    result
        What `deconvolve` returned.

    Returns
    -------
    A new object of the kind given: expression per average cell, in the reference's counts. Read
    counts are divided by gene length first.
    """
    values = result.renormalized(Bulk.of(bulk, result.units, log_base=result.log_base))
    if isinstance(bulk, pd.Series):
        return pd.Series(values[0], bulk.index, name=bulk.name)
    if isinstance(bulk, pd.DataFrame):
        return pd.DataFrame(values.T, bulk.index, bulk.columns)
    with warnings.catch_warnings(action="ignore"):  # Of repeated gene names.
        renormalized = bulk.copy()
    renormalized.X, renormalized.uns["units"] = None, "per_cell"
    renormalized.X = values
    return renormalized


def check_markers(
    adata: AnnData,
    *,
    cell_type_key: Column = "cell_type",
    sample_key: Column | None = None,
    groups: Sequence[str] | None = None,
    min_score: float = 3.0,
    layer: str | None = None,
    assume_counts: bool = False,
) -> pd.DataFrame:
    """List the genes whose highest cell type, or direction between two, depends on the scaling.

    CP10K gives every cell the same total; CLTS keeps the types' sizes. `cn.pl.check_markers`
    draws the table.

    Parameters
    ----------
    adata
        Raw counts.
    cell_type_key
        The `obs` column of cell types. Types of under 10 cells are not compared.
    sample_key
        The column of samples. By default "sample", if there is one.
    groups
        The types to compare. By default, all.
    min_score
        The standard errors by which two types' means must differ under both scalings.
    layer
        Where the counts are: a layer, or "raw". By default, `X`.
    assume_counts
        Accept values that look normalized.

    Returns
    -------
    One row per gene, clearest first: the highest type under each scaling (`top_cp10k`,
    `top_clts`) and whether those two change places (`top_flips`); a pair that changes direction
    (`higher_cp10k`, `higher_clts`), the log2 ratio of the first to the second (`log2_fold_cp10k`,
    `log2_fold_clts`) and its smaller `score`; and the number of such pairs (`n_pairs`).
    """
    data = Dataset.of(adata, layer, assume_counts=assume_counts, notes=False)
    types = data.labels(cell_type_key, "cell_type_key")
    factors, notes = lenient_factors(data, types, sample_key)
    for note in notes:
        warn(note)
    return marker_flips(data, factors, types, groups=groups, min_score=min_score)


def _annotation(given: Any, bulk: Any) -> pd.DataFrame | None:
    """Return `gene_lengths` as a table of genes."""
    if given is None:
        return None
    if isinstance(given, str) and given in getattr(bulk, "var", ()):
        given = bulk.var[given]
    elif isinstance(given, str | PathLike):
        from cellnorm.io import read_genes

        given = read_genes(given)
    if not isinstance(given, pd.DataFrame):
        return gene_table(pd.Series(given).to_frame("length"))
    return gene_table(given)
