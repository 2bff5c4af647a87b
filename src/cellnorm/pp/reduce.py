"""Variable genes and PCA from a model, stored as scanpy stores them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core import identity, provenance, slots
from cellnorm.core.dataset import Dataset, positions
from cellnorm.core.errors import InputError
from cellnorm.core.model import Model
from cellnorm.core.provenance import TOTAL
from cellnorm.pp.annotations import annotate, detach, stored_model
from cellnorm.reduction import variable_genes as selection
from cellnorm.reduction.pca import principal_components

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.options import Column

_SELECTION_COLUMNS = (
    "dispersions",
    "dispersions_norm",
    "residual_variances",
    "highly_variable_nbatches",
    "highly_variable_intersection",
)


def highly_variable_genes(
    adata: AnnData,
    model: Model | str,
    *,
    n_top_genes: int = 2000,
    batch_key: Column | None = None,
    layer: str | None = None,
) -> None:
    """Choose variable genes from the counts and a fit, without making the normalized matrix.

    Scaling methods rank by scanpy's default (`seurat`) dispersion. Residual methods rank by the
    variance of the residuals, clipped at the square root of the number of cells.

    Parameters
    ----------
    adata
        The counts.
    model
        A model from `cn.fit`, or the name of a result in `adata`. Nothing is fitted again.
    n_top_genes
        How many genes to choose. Genes that don't vary are never chosen.
    batch_key
        An `obs` column. Genes are ranked within each batch, and those that vary in the most
        batches come first. By default, the samples of a model that fits each alone.
    layer
        Where the counts are. By default, where the fit found them.

    Returns
    -------
    Nothing. Writes `uns["hvg"]` and, in `var`, `highly_variable`, `highly_variable_rank`, and
    either `means`, `dispersions` and `dispersions_norm`, or `residual_variances`.
    """
    data, model = fitted_data(adata, model, layer)
    if batch_key is None:
        batch_key = model.separate_fits
    batches = None if batch_key is None else data.labels(batch_key, "batch_key")
    columns = selection.variable_genes(data.counts, model, n_top_genes, batches)
    detach(adata)
    adata.var = adata.var.drop(columns=list(_SELECTION_COLUMNS), errors="ignore").assign(**columns)
    flavor = "pearson_residuals" if model.ranks_by == "variance" else "seurat"
    adata.uns["hvg"] = {"flavor": flavor, "method": model.method}


def pca(
    adata: AnnData,
    model: Model | str,
    *,
    n_comps: int | None = None,
    mask_var: Column | None = None,
    layer: str | None = None,
) -> None:
    """Compute exact principal components of a model's values, without making the matrix.

    Genes are centred and not scaled. Empty cells don't shape the axes.

    Parameters
    ----------
    adata
        The counts.
    model
        A model from `cn.fit`, or the name of a result in `adata`. Nothing is fitted again.
    n_comps
        How many components. By default 50, or as many as a smaller matrix has.
    mask_var
        A boolean `var` column of the genes to use. By default `highly_variable`, or every gene
        if there is no such column.
    layer
        Where the counts are. By default, where the fit found them.

    Returns
    -------
    Nothing. Writes `obsm["X_pca"]`, `varm["PCs"]` (zero for the genes left out) and `uns["pca"]`.
    """
    data, model = fitted_data(adata, model, layer)
    if mask_var is None and "highly_variable" in adata.var:
        mask_var = "highly_variable"
    genes = data.genes(mask_var, "mask_var")
    included = model.nonempty
    if n_comps is None:
        n_comps = max(min(50, len(genes) - 1, int(included.sum()) - 1), 1)
    counts, features = data.counts.select(genes), model.select(genes).features()
    axes = principal_components(counts, features, n_comps, included)
    scores = axes.scores(counts, features)

    detach(adata)
    loadings = np.zeros((adata.n_vars, n_comps), dtype=np.float32)
    loadings[genes] = axes.loadings
    adata.obsm["X_pca"], adata.varm["PCs"] = scores, loadings
    named = {"mask_var": mask_var} if isinstance(mask_var, str) else {}
    adata.uns["pca"] = {
        "params": {"zero_center": True, "method": model.method, **named},
        "variance": axes.variances,
        "variance_ratio": axes.variances / (axes.total_variance or 1.0),
    }


def keep_variable_genes(adata: AnnData, key: str) -> None:
    """Store in `obsm[key]`, beside the result's layer, the values that go into its PCA."""
    (data, model), layer = fitted_data(adata, key), adata.layers[key]
    genes = data.genes("highly_variable", "mask_var")
    values = data.counts.select(genes).apply(model.select(genes).features())
    annotate(adata, key, model, values, adata.var["highly_variable"].to_numpy())
    adata.layers[key] = layer


def fitted_data(
    adata: AnnData, model: Model | str, layer: str | None = None
) -> tuple[Dataset, Model]:
    """Return the counts behind a model or a stored result, and the model, in `adata`'s order."""
    if not isinstance(model, Model | str):
        raise InputError(f"`model` must come from `cn.fit`, or name a result, not {model!r}.")
    fitted = stored_model(adata, model) if isinstance(model, str) else model
    if layer is None:
        layer = fitted.params.get("layer")
    if layer is None and provenance.state(adata, "X") and "counts" in adata.layers:
        layer = "counts"  # `use` moved them since the fit.
    data = Dataset.of(adata, layer, assume_counts=fitted.params["assume_counts"], notes=False)
    if slots.is_raw(adata, layer):
        genes = positions(adata.var_names, data.var.index, "gene", "raw")
        data = Dataset(data.counts.select(genes), adata.obs, adata.var)
    if not isinstance(model, str):
        return data, fitted.match(data)
    if not identity.within_totals(data.counts, fitted.cells[TOTAL].to_numpy()):
        raise InputError(
            f"{slots.describe(adata, layer)} no longer holds the counts that {model!r} was fitted "
            "to. Name their place with `layer`, or run the method again."
        )
    return data, fitted
