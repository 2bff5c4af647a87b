"""The places where an AnnData can keep counts: `X`, a layer, or `raw`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cellnorm.core.checks import why_not_counts
from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from anndata import AnnData


def layer_names(adata: AnnData) -> list[str]:
    """List the layers. From anndata 0.13, `adata.layers` also lists `X`, as `None`."""
    return [name for name in adata.layers if name is not None]


def is_raw(adata: AnnData, slot: str | None) -> bool:
    """Whether `slot` means `adata.raw`. A layer of that name comes first."""
    return slot == "raw" and "raw" not in adata.layers


def describe(adata: AnnData, slot: str | None) -> str:
    """Name a slot as users write it."""
    if slot is None:
        return "X"
    return "raw.X" if is_raw(adata, slot) else f'layers["{slot}"]'


def matrix_in(adata: AnnData, slot: str | None) -> Any:
    """Return the matrix in a slot."""
    if slot not in _slots(adata):
        raise InputError(
            f"There is no {describe(adata, slot)}. The layers are: "
            f"{listing(layer_names(adata), 10)}. {where_counts_are(adata, slot)}"
        )
    if slot is None:
        return adata.X
    return adata.raw.X if is_raw(adata, slot) else adata.layers[slot]


def copy_of(adata: AnnData) -> AnnData:
    """Copy an AnnData. A backed one becomes lazy, and so stays on disk."""
    if adata.isbacked:
        from cellnorm.core.lazy.containers import unbacked

        adata = unbacked(adata)
    return adata.copy()


def slots_with_counts(adata: AnnData) -> list[str | None]:
    """List the slots whose values look like counts, the likeliest first."""
    return [slot for slot in _slots(adata) if why_not_counts(matrix_in(adata, slot)) is None]


def where_counts_are(adata: AnnData, refused: str | None) -> str:
    """Advise a user whose chosen slot was refused."""
    for slot in slots_with_counts(adata):
        if slot != refused:
            cure = "leave `layer` out" if slot is None else f'pass layer="{slot}"'
            return f"The counts seem to be in {describe(adata, slot)}: {cure}."
    return "No other slot holds counts: start again from the raw count matrix."


def _slots(adata: AnnData) -> list[str | None]:
    layers = sorted(layer_names(adata), key=lambda name: name != "counts")
    named = [name for name in layers if "count" in name.lower()]
    slots: list[str | None] = [None] if adata.X is not None else []
    slots += named
    slots += ["raw"] if adata.raw is not None and is_raw(adata, "raw") else []
    return slots + [name for name in layers if name not in named]
