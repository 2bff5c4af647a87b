"""What a section of the page is made of: figures, tables and keys."""

from __future__ import annotations

import base64
import io
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.edgecolor": "#777777",
    "xtick.color": "#444444",
    "ytick.color": "#444444",
    "svg.fonttype": "none",  # The browser draws the text, and has the glyphs of every script.
    "svg.hashsalt": "cellnorm",
}
WIDE, TILE = (4.7, 3.5), (2.35, 2.2)
_PIXELS_PER_INCH = 96
_SVG_METADATA = ("Creator", "Date", "Format", "Type")
_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # In a label, they would void a figure.


@dataclass(frozen=True)
class Image:
    """A drawn panel: its address, what it shows, and its width in pixels."""

    source: str
    description: str
    width: int

    @classmethod
    def of(cls, description: str, size: tuple[float, float], plot: Callable[..., Any]) -> Image:
        """Call `plot(ax=...)`, and keep the picture."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=size, layout="tight")  # "constrained" takes three times as long.
        plot(ax=figure.add_subplot())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=170, metadata=dict.fromkeys(_SVG_METADATA))
        drawing = _NOT_XML.sub(b" ", buffer.getvalue())
        source = f"data:image/svg+xml;base64,{base64.b64encode(drawing).decode()}"
        return cls(source, description, round(size[0] * _PIXELS_PER_INCH))


@dataclass(frozen=True)
class Figure:
    """One or more panels, a sentence on how to read them, and a key of colours.

    `scale` is a colour scale: the text at each end, and the colours between.
    """

    images: Sequence[Image]
    caption: str
    title: str = ""
    key: Mapping[str, str] = field(default_factory=dict)
    scale: tuple[str, str, Sequence[str]] | None = None


@dataclass(frozen=True)
class Table:
    """Rows of text. `strong` holds the (row, column) places to set in bold."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str
    strong: frozenset[tuple[int, int]] = frozenset()

    @classmethod
    def of(cls, table: pd.DataFrame, corner: str, forms: Sequence[str], caption: str) -> Table:
        """Write a table's columns in the given formats, the last of which repeats."""
        forms = [*forms, *forms[-1:] * table.shape[1]]
        rows = [
            [str(name), *(written(value, form) for value, form in zip(row, forms, strict=False))]
            for name, *row in table.itertuples(name=None)
        ]
        return cls([corner, *map(str, table.columns)], rows, caption)


@dataclass(frozen=True)
class Section:
    """A user's question, the answer on this data, and the evidence."""

    anchor: str
    topic: str
    question: str
    answer: str
    parts: Sequence[Figure | Table] = ()


def written(value: Any, form: str) -> str:
    """Format a value, with a dash for one that is missing."""
    return "\N{EN DASH}" if pd.isna(value) else form.format(value)
