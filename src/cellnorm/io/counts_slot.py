"""Bringing the counts of an annotated file into `X`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cellnorm.core import provenance, slots
from cellnorm.core.checks import why_not_counts
from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from anndata import AnnData


def counts_to_x(adata: AnnData, name: str, *, layer: str | None, assume_counts: bool) -> AnnData:
    """Move the counts to `X`, keep what was there as a layer, and note where they came from."""
    slot = _find(adata, name, assume_counts) if layer is None else None if layer == "X" else layer
    matrix, origin = slots.matrix_in(adata, slot), slots.describe(adata, slot)
    if slots.is_raw(adata, slot) and not adata.raw.var_names.equals(adata.var_names):
        adata = adata.raw.to_adata()
    elif slot is not None:
        if adata.X is not None:
            adata.layers[provenance.state(adata, "X") or provenance.DISPLACED] = adata.X
        if slots.is_raw(adata, slot):
            adata.raw = None
        else:
            del adata.layers[slot]
        adata.X = None
        adata.X = matrix
    if slot is not None:
        provenance.counts_moved(adata, slot, None)
        provenance.set_state(adata, X=None)
        adata.uns.pop("log1p", None)
    provenance.set_state(adata, counts_read_from=origin)
    return adata


def _find(adata: AnnData, name: str, assume_counts: bool) -> str | None:
    if provenance.state(adata, "X") and "counts" in adata.layers:
        return "counts"  # X is a result of ours, which may be whole numbers too.
    if adata.X is not None and (assume_counts or why_not_counts(adata.X) is None):
        return None
    if found := slots.slots_with_counts(adata):
        return found[0]
    reason = "is missing" if adata.X is None else why_not_counts(adata.X)
    raise InputError(
        f"{name} holds no counts: X {reason}, and no layer or raw holds them. Start from the raw "
        "count matrix or, if these really are counts, pass assume_counts=True (--assume-counts)."
    )
