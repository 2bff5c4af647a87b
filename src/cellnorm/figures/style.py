"""What all figures share: colours, axes, and users' text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from matplotlib.axes import Axes

# Paul Tol's muted scheme, then Okabe and Ito's: both are safe for colour-blind readers.
PALETTE = (
    *("#332288", "#CC6677", "#117733", "#88CCEE", "#DDCC77", "#AA4499", "#44AA99", "#882255"),
    *("#999933", "#E69F00", "#0072B2", "#D55E00", "#56B4E9", "#009E73", "#CC79A7", "#000000"),
)
GREY = "#8A8A8A"
_LEGEND_ENTRIES = 20


def colour(position: int) -> str:
    """Return the colour of the category at a position."""
    return PALETTE[position % len(PALETTE)]


def literal(text: object) -> str:
    """Escape a user's label, so that matplotlib doesn't read it as mathematics."""
    return str(text).replace("$", r"\$")


def axes(ax: Axes | None, size: tuple[float, float] = (5.5, 4.0)) -> Axes:
    """Return `ax`, or new axes, without the top and right edges."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(given: Sequence[Axes] | None, n: int, size: tuple[float, float]) -> list[Axes]:
    """Return the given axes, or `n` new ones of `size` each, side by side."""
    if given is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(n * size[0] + 1, size[1]), layout="constrained")
        given = [figure.add_subplot(1, n, i + 1) for i in range(n)]
    if not hasattr(given, "__len__") or len(given) != n:
        raise InputError(f"This figure has {n} panels, so `ax` must be a list of {n} axes.")
    return [axes(ax) for ax in given]


def name_ticks(ax: Axes, names: Sequence[object] | pd.Index) -> None:
    """Label the positions 0, 1, ... of the horizontal axis."""
    labels = [literal(name) for name in names]
    ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")


def side_legend(ax: Axes, handles: Sequence, names: Sequence[object] | pd.Index) -> None:
    """Put a legend to the right, unless it would be too long to read."""
    if 1 < len(names) <= 2 * _LEGEND_ENTRIES:
        ax.legend(
            handles,
            [literal(name) for name in names],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
            ncols=-(-len(names) // _LEGEND_ENTRIES),
        )
