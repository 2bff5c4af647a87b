"""Making a result the main matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cellnorm.core import provenance, slots
from cellnorm.core.checks import why_not_counts
from cellnorm.core.errors import InputError
from cellnorm.core.identity import same_values
from cellnorm.pp.annotations import detach, stored_model

if TYPE_CHECKING:
    from anndata import AnnData


def use(adata: AnnData, key: str, *, keep_layer: bool = True) -> None:
    """Put a result in `X`, where scanpy looks, and keep the counts in `layers["counts"]`.

    `uns["log1p"]` is set or cleared to match. An `X` that holds neither counts nor one of our
    results is kept in `layers["original_X"]`. A backed AnnData becomes a lazy one, and its file
    stays as it is.

    Parameters
    ----------
    adata
        Data with a result from a `cn.pp` method.
    key
        The result's name.
    keep_layer
        Copy the layer, so that it stays as it is when `X` changes. False moves it, which saves
        memory.
    """
    model = stored_model(adata, key)
    if adata.isbacked:
        from cellnorm.core.lazy.containers import release

        release(adata)
    if key not in adata.layers:
        if provenance.state(adata, "X") == key and key not in adata.obsm:
            return
        raise InputError(
            f"The result {key!r} has no layer, so it can't become X. Run the method again, "
            "without `mask_var`."
        )
    shelter = _shelter(
        adata, counts_by_decree=model.params["assume_counts"] and "layer" not in model.params
    )
    if shelter in slots.layer_names(adata) and not same_values(adata.X, adata.layers[shelter]):
        raise InputError(
            f'X would go to layers["{shelter}"], which holds other values. Rename or delete that '
            "layer first."
        )
    detach(adata)
    if shelter is not None:
        adata.layers[shelter] = adata.X
    if "counts" in adata.layers:
        provenance.counts_moved(adata, None, "counts")
    values = adata.layers[key].copy() if keep_layer else adata.layers.pop(key)
    adata.X = None  # Otherwise anndata may write into the buffer that the counts still use.
    adata.X = values
    provenance.set_state(adata, X=key)
    if model.logged:
        adata.uns["log1p"] = {"base": None}
    else:
        adata.uns.pop("log1p", None)


def _shelter(adata: AnnData, *, counts_by_decree: bool) -> str | None:
    """Name the layer that must keep `X`, or `None` if `X` came from a result of ours."""
    if adata.X is None:
        return None
    current = provenance.state(adata, "X")
    if (
        current is not None
        and current in adata.layers
        and same_values(adata.X, adata.layers[current])
    ):
        return None
    if counts_by_decree or why_not_counts(adata.X) is None:
        return "counts"
    return provenance.DISPLACED if current is None else None
