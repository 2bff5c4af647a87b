"""Writing a model into an AnnData, and reading it back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cellnorm._version import __version__
from cellnorm.core import provenance
from cellnorm.core.errors import InputError, listing
from cellnorm.core.storage import FORMAT_VERSION
from cellnorm.methods.fitting import rebuild

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

_RESERVED = ("X", "raw", "counts", "log1p", "pca", "hvg", provenance.STATE, provenance.DISPLACED)


def check_key(adata: AnnData, key: str, source: str | None) -> None:
    """Refuse a name for a result that can't be stored, or that would replace other data."""
    if not isinstance(key, str) or not key.strip(".") or "/" in key:
        raise InputError(f'`key_added` must be a name without "/", not {key!r}.')
    taken = key in adata.uns or key in adata.layers or key in adata.obsm
    if key in (*_RESERVED, source) or (taken and not provenance.is_record(adata.uns.get(key))):
        raise InputError(
            f"The name {key!r} is reserved, or holds data that cellnorm did not write. "
            "Choose another with `key_added`."
        )


def detach(adata: AnnData) -> None:
    """Make a view an object of its own, so that writing to it can't reach its parent."""
    if adata.is_view and adata.isbacked:
        from cellnorm.core.lazy.containers import release

        release(adata)
    elif adata.is_view:
        adata.obs = adata.obs.copy()


def annotate(
    adata: AnnData, key: str, model: Model, values: Any = None, mask: Array | None = None
) -> None:
    """Store a model under `key`, in place of any earlier result of that name.

    `values` become a layer or, if they span only the genes of `mask`, an entry of `obsm`.
    """
    detach(adata)
    genes = model.genes if mask is None else model.genes.assign(in_obsm=mask)
    _forget(adata, key, {*model.cells.columns, *genes.columns})
    for table, fitted in ((adata.obs, model.cells), (adata.var, genes)):
        for name in fitted.columns:
            table[f"{key}_{name}"] = fitted[name].array.copy()
    if values is not None:
        (adata.layers if mask is None else adata.obsm)[key] = values
    adata.uns[key] = {
        "method": model.method,
        "params": {name: value for name, value in model.params.items() if name != "layer"},
        "layer": model.params.get("layer", "X"),
        "info": dict(model.info),
        "obs_columns": list(model.cells.columns),
        "var_columns": list(genes.columns),
        "version": __version__,
        "format_version": FORMAT_VERSION,
    }


def stored_model(adata: AnnData, key: str) -> Model:
    """Rebuild the model behind a result, for the cells and genes that `adata` now has."""
    record = provenance.record_of(adata, key)
    params = dict(record["params"])
    if (slot := provenance.source_slot(record)) is not None:
        params["layer"] = slot
    return rebuild(
        record["method"],
        params,
        cells=_columns(adata.obs, key, record["obs_columns"]),
        genes=_columns(adata.var, key, record["var_columns"]),
        info=dict(record["info"]),
    )


def _columns(table: pd.DataFrame, key: str, names: list[str]) -> pd.DataFrame:
    stored = [f"{key}_{name}" for name in names]
    if missing := [name for name in stored if name not in table.columns]:
        raise InputError(
            f"The result {key!r} needs the columns {listing(missing)}, which were removed. "
            "Run the method again."
        )
    return table[stored].set_axis(list(names), axis=1)


def _forget(adata: AnnData, key: str, rewritten: set[str]) -> None:
    if not provenance.is_record(record := adata.uns.get(key)):
        return
    for table, names in ((adata.obs, record["obs_columns"]), (adata.var, record["var_columns"])):
        for name in set(names) - rewritten:
            if f"{key}_{name}" in table:
                del table[f"{key}_{name}"]
    for matrices in (adata.layers, adata.obsm):
        if key in matrices:
            del matrices[key]
