"""Cell sizes under CLTS, and the results of deconvolution."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from cellnorm.core import provenance
from cellnorm.core.dataset import Dataset, positions
from cellnorm.core.errors import InputError, listing
from cellnorm.figures import fractions as bulk_figures
from cellnorm.figures import sizes as size_figures

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from cellnorm.core.block import Array, Block
    from cellnorm.core.model import Model
    from cellnorm.deconvolution.result import Deconvolution


Kind = Literal["cell", "rna"]


def cell_sizes(
    adata: AnnData, key: str = "clts", *, ax: Sequence[Axes] | None = None
) -> list[Axes]:
    """Draw the cells' totals by type and sample, before and after the CLTS result `key`.

    Boxes span the quartiles, and lines the middle 90%. `ax` takes two axes.
    """
    model = _clts(adata, key)
    return size_figures.cell_sizes(_totals(model), *_labels(model), ax)


def type_sizes(
    adata: AnnData, key: str = "clts", *, ax: Sequence[Axes] | None = None
) -> list[Axes]:
    """Draw each type's mean total in each sample against the baseline's, before and after CLTS.

    After it, the points should lie on the diagonal. `ax` takes two axes.
    """
    from cellnorm.methods.clts.lines import TypeSizes

    model = _clts(adata, key)
    types, samples = _labels(model)
    tables = {}
    for title, totals in _totals(model).items():
        means = TypeSizes.of(totals, samples, types).measured(model.params["min_cells"])
        tables[title] = pd.DataFrame(means, index=samples.categories)
    baseline = model.params["baseline"]
    baseline = baseline if baseline in samples.categories else samples.categories[0]
    return size_figures.type_sizes(tables, baseline, ax)


def gene_by_type(
    adata: AnnData, gene: str, key: str = "clts", *, ax: Sequence[Axes] | None = None
) -> list[Axes]:
    """Draw a gene's mean by type and sample: in raw counts, in CP10K and after CLTS.

    The lines are standard errors. `key` names the CLTS result, and `ax` takes three axes.
    """
    from cellnorm.methods.clts.markers import cp10k_factors

    model = _clts(adata, key)
    data = Dataset.of(adata, model.params.get("layer"), assume_counts=True, notes=False)
    if not (chosen := np.asarray(data.var.index == gene)).any():
        raise InputError(f"There is no gene {gene!r}. The genes are {listing(data.var.index, 3)}.")
    counts = data.counts.per_cell(partial(_gene_counts, chosen), "Reading the gene")
    values = {
        "Raw counts": counts,
        "CP10K": counts / cp10k_factors(model.cells["total_counts"].to_numpy()),
        "CLTS": _scaled(model, counts, chosen.sum()),
    }
    return size_figures.gene_by_type(gene, values, *_labels(model), ax)


def check_markers(table: pd.DataFrame, *, n_genes: int = 20, ax: Axes | None = None) -> Axes:
    """Draw the first `n_genes` of `cn.tl.check_markers`: their fold changes under both scalings."""
    return size_figures.marker_flips(table, n_genes, ax)


def fractions(result: Deconvolution, *, kind: Kind = "cell", ax: Axes | None = None) -> Axes:
    """Draw each sample's "cell" or "rna" fractions as a stacked bar."""
    return bulk_figures.stacked(_fractions(result, kind), ax)


def fractions_against_truth(
    result: Deconvolution, truth: pd.DataFrame, *, kind: Kind = "cell", ax: Axes | None = None
) -> Axes:
    """Draw estimated against known fractions (samples x types), matched by name.

    Where only some types are on both sides, both are rescaled to shares of those.
    """
    estimated = _fractions(result, kind)
    truth = truth.rename(columns=str)
    samples = estimated.index[estimated.index.isin(truth.index)]
    types = estimated.columns[estimated.columns.isin(truth.columns)]
    if not len(samples) or len(types) < 2:
        raise InputError(
            f"`truth` must have samples as rows ({listing(estimated.index, 3)}) and at least two "
            f"cell types as columns ({listing(estimated.columns, 3)}), under the same names."
        )
    both = [table.loc[samples, types] for table in (estimated, truth)]
    estimated, truth = (table.div(table.sum(axis=1), axis=0) for table in both)
    return bulk_figures.against_truth(estimated, truth, ax)


def renormalized_bulk(
    bulk: AnnData | pd.DataFrame,
    result: Deconvolution,
    *,
    genes: Sequence[str] | None = None,
    n_genes: int = 40,
    ax: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw heat maps of the bulk at equal totals and after `cn.tl.renormalize_bulk`.

    `bulk` is what was deconvolved. Samples are ordered by transcriptome size. Without `genes`, the
    `n_genes` most expressed are shown. `ax` takes two axes.
    """
    from cellnorm.deconvolution.bulk import Bulk

    samples = Bulk.of(bulk, result.units, log_base=result.log_base)
    after = pd.DataFrame(result.renormalized(samples).T, samples.genes.index, samples.samples)
    if genes is None:
        after = after.iloc[np.argsort(-after.mean(axis=1).to_numpy())[:n_genes]]
    else:
        after = after.groupby(level=0).sum()
        after = after.iloc[positions(pd.Index(genes), after.index, "gene", "The bulk")]
    sizes = result.fit["transcriptome_size"].loc[samples.samples].sort_values()
    after = after.loc[after.any(axis=1), sizes.index]
    return bulk_figures.heat_maps({"Equal totals": after / sizes, "Renormalized": after}, ax)


def _clts(adata: AnnData, key: str) -> Model:
    from cellnorm.pp.annotations import stored_model

    record = adata.uns.get(key)
    if not provenance.is_record(record) or record["method"] != "clts":
        raise InputError(f"There is no CLTS result named {key!r}. Run `cn.pp.clts` first.")
    return stored_model(adata, key)


def _labels(model: Model) -> tuple[pd.Categorical, pd.Categorical]:
    return pd.Categorical(model.cells["cell_type"]), pd.Categorical(model.cells["sample"])


def _scaled(model: Model, counts: Array, n_genes: int) -> Array:
    """Return what CLTS makes of each cell's sum over `n_genes` genes, unlogged."""
    return np.asarray(counts / model.cells["size_factor"] + n_genes * model.cells.get("shift", 0))


def _totals(model: Model) -> dict[str, Array]:
    totals = model.cells["total_counts"].to_numpy()
    return {"Raw counts": totals, "CLTS": _scaled(model, totals, len(model.genes))}


def _gene_counts(chosen: Array, block: Block) -> Array:
    return block.cell_totals(chosen)


def _fractions(result: Deconvolution, kind: str) -> pd.DataFrame:
    if kind not in ("cell", "rna"):
        raise InputError(f'`kind` must be "cell" or "rna", not {kind!r}.')
    return result.cell_fractions if kind == "cell" else result.rna_fractions
