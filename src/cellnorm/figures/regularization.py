"""SCTransform's raw and regularized parameters against gene abundance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.figures.style import GREY, colour, panels

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from matplotlib.axes import Axes

PARAMETERS = {"intercept": "Intercept", "slope": "Slope on log depth", "theta": "Theta"}
_MARGIN = 0.08


def draw_regularization(genes: pd.DataFrame, ax: Sequence[Axes] | None = None) -> list[Axes]:
    """Draw a table of `gmean`, `outlier`, and each parameter with its `raw_` value."""
    drawn = panels(ax, len(PARAMETERS), (3.6, 3.4))
    outlier = genes["outlier"].to_numpy(dtype=bool)
    for panel, (name, label) in zip(drawn, PARAMETERS.items(), strict=True):
        raw, smooth = genes[f"raw_{name}"].to_numpy(), genes[name].to_numpy()
        is_log = name == "theta"
        ordinary = np.r_[raw[~outlier], smooth]
        ordinary = np.log(ordinary) if is_log else ordinary
        ordinary = ordinary[np.isfinite(ordinary)]
        low, high = np.quantile(ordinary, [0, 1]) if len(ordinary) else (0, 0)
        edges = np.array([low, high]) + np.array([-1, 1]) * _MARGIN * (high - low or 1)
        edges = np.exp(edges) if is_log else edges
        layers = (
            ("Raw fit", np.where(outlier, np.nan, raw), GREY, 5),
            ("Outlier", np.where(outlier, raw, np.nan), colour(1), 8),
            ("Regularized", smooth, colour(0), 3),
        )
        for kind, values, shade, size in layers:
            shown = np.clip(values, *edges)
            panel.scatter(genes["gmean"], shown, size, shade, lw=0, label=kind, rasterized=True)
        panel.set(xscale="log", yscale="log" if is_log else "linear", ylabel=label)
        panel.set_xlabel("Geometric mean count")
    drawn[0].legend(frameon=False, markerscale=2.5, fontsize="small", loc="lower right")
    return drawn
