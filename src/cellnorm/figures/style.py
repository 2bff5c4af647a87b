"""What all figures share: colours, axes, and users' text."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Paul Tol's muted scheme, then Okabe and Ito's: both are safe for colour-blind readers.
PALETTE = (
    *("#332288", "#CC6677", "#117733", "#88CCEE", "#DDCC77", "#AA4499", "#44AA99", "#882255"),
    *("#999933", "#E69F00", "#0072B2", "#D55E00", "#56B4E9", "#009E73", "#CC79A7", "#000000"),
)
GREY = "#8A8A8A"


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
