"""How each gene's counts, or its normalized values, rise with depth."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from cellnorm.core.model import Model
    from cellnorm.core.options import Column, Seed


def count_depth(
    adata: AnnData,
    model: Model | str | None = None,
    *,
    condition_key: Column | None = None,
    layer: str | None = None,
    assume_counts: bool = False,
    min_share: float = 0.1,
    n_bins: int = 10,
    n_cells: int = 2000,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Regress each gene's log value on log depth, over the cells where its count is not zero.

    Counts that are proportional to depth have slope 1, and values that are free of it slope 0.

    Parameters
    ----------
    adata
        Raw counts.
    model
        A model from `cn.fit`, or the key of a result in `adata`. By default, the counts are used.
        Logged values are taken back to the count scale; residuals are regressed as they are.
    condition_key
        An `obs` column of groups of cells to treat apart.
    layer
        Where the counts are: a layer, or "raw". By default, where the model found them, or `X`.
    assume_counts
        Without a model: accept values that look normalized.
    min_share
        The least share of the cells in which a gene must be seen. Ten cells are always needed.
    n_bins
        The number of bins into which genes are split by their median non-zero count.
    n_cells, rng
        The size and the seed of the sample that stands for a larger condition.

    Returns
    -------
    A row for each condition and gene that passes: `condition`, `gene`, `median`, `bin`, `slope`.
    """
    import pandas as pd

    from cellnorm.core import provenance
    from cellnorm.core.dataset import Dataset
    from cellnorm.core.errors import InputError
    from cellnorm.numerics.count_depth import count_depth_slopes
    from cellnorm.pp.reduce import fitted_data

    if n_bins < 1 or n_cells < 10 or not 0 <= min_share <= 1:
        raise InputError("`n_bins` must be 1 or more, `n_cells` 10 or more, `min_share` 0 to 1.")
    if model is None:
        if layer is None and provenance.state(adata, "X") and "counts" in adata.layers:
            layer = "counts"
        data = Dataset.of(adata, layer, assume_counts=assume_counts, notes=False)
        transform, logged = None, False
    else:
        data, fitted = fitted_data(adata, model, layer)
        transform, logged = fitted.output(), fitted.logged
    given = ["all"] * adata.n_obs if condition_key is None else condition_key
    conditions, tables = data.labels(given, "condition_key"), {}
    _ = data.counts.survey  # A fault of the whole matrix is not one of a condition.
    for name in conditions.categories:
        try:
            slopes = count_depth_slopes(
                data.counts,
                transform,
                logged=logged,
                cells=conditions == name,
                names=data.obs.index,
                min_share=min_share,
                n_bins=int(n_bins),
                n_cells=int(n_cells),
                rng=rng,
            )
        except InputError as error:
            if condition_key is None:
                raise
            raise InputError(f"In the condition {name!r}: {error}") from None
        tables[name] = slopes.set_axis(data.var.index[slopes.index])
    return pd.concat(tables, names=["condition", "gene"]).reset_index()
