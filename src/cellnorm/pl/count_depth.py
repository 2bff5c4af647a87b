"""The count-depth plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence

    from anndata import AnnData
    from matplotlib.axes import Axes

    from cellnorm.core.model import Model
    from cellnorm.core.options import Column


_COLUMNS = 3


def count_depth(
    adata: AnnData,
    model: Model | str | None = None,
    *,
    condition_key: Column | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    **options: Any,
) -> Axes | list[Axes]:
    """Draw how genes' values rise with depth: a density of slopes for each bin of expression.

    If the curves of the counts all sit at 1, one factor per cell is enough. Those of normalized
    values should sit at 0.

    Parameters
    ----------
    adata
        Raw counts.
    model
        A model from `cn.fit`, or the key of a result in `adata`. By default, the counts are drawn.
    condition_key
        An `obs` column of groups of cells, each of which gets a panel.
    ax
        The axes to draw on; with `condition_key`, one for each condition.
    options
        The other keywords of `cn.tl.count_depth`, which returns the slopes.

    Returns
    -------
    The axes; with `condition_key`, a list of them.
    """
    import numpy as np

    from cellnorm.core.errors import InputError, plural
    from cellnorm.figures.count_depth import draw_count_depth
    from cellnorm.tl.count_depth import count_depth as slopes_of

    slopes = slopes_of(adata, model, condition_key=condition_key, **options)
    conditions = slopes.groupby("condition", sort=False)
    n = len(conditions)
    panels = _panels(n) if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if len(panels) != n:
        raise InputError(f"`ax` must hold axes for {plural(n, 'condition')}, not {len(panels)}.")
    subject = "counts" if model is None else model if isinstance(model, str) else model.method
    for (name, table), panel in zip(conditions, panels, strict=True):
        title = subject if condition_key is None else f"{name}: {subject}"
        draw_count_depth(table, normalized=model is not None, title=title, ax=panel)
    return panels[0] if condition_key is None else panels


def _panels(n: int) -> list[Axes]:
    from matplotlib import pyplot

    rows, columns = -(-n // _COLUMNS), min(n, _COLUMNS)
    figure = pyplot.figure(figsize=(5 * columns, 3.8 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, i + 1) for i in range(n)]
