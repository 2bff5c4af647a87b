"""The plot of an SCTransform fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from cellnorm.core.model import Model


def sctransform(
    adata: AnnData,
    model: Model | str = "sctransform",
    *,
    group: str | None = None,
    ax: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw each gene's intercept, slope and theta, raw and regularized, against its mean count.

    The regularized values should run through the middle of the raw ones. Outliers beyond the
    other genes' range, and the infinite theta of Poisson genes, lie along the edge.

    Parameters
    ----------
    adata
        The data.
    model
        A model from `cn.fit`, or the name of a result in `adata`.
    group
        The sample or batch to draw, if the model has them. By default, the first.
    ax
        Three axes to draw on.

    Returns
    -------
    The three axes.
    """
    import pandas as pd

    from cellnorm.core.errors import InputError, listing
    from cellnorm.figures.regularization import PARAMETERS, draw_regularization
    from cellnorm.figures.style import literal
    from cellnorm.methods.sctransform.model import SctransformModel
    from cellnorm.pp.annotations import stored_model

    fit = stored_model(adata, model) if isinstance(model, str) else model
    if not isinstance(fit, SctransformModel):
        raise InputError(f"This plot needs an sctransform model or result, not {model!r}.")
    groups = list(fit.info.get("groups", []))
    if group is not None and str(group) not in groups:
        raise InputError(
            f"The model has no group {group!r}. Its groups are: {listing(groups, 20)}."
        )
    position = 0 if group is None else groups.index(str(group))
    names = ["gmean", "fitted", "outlier", *PARAMETERS, *(f"raw_{name}" for name in PARAMETERS)]
    genes = pd.DataFrame({name: fit.by_group(name)[position] for name in names})
    drawn = draw_regularization(genes[genes["fitted"]], ax)
    if groups:
        drawn[1].set_title(literal(groups[position]))
    return drawn
