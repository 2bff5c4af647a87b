"""The record of each result in `uns`, and of which result is in `X`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cellnorm.core.errors import InputError, listing
from cellnorm.core.storage import check_format

if TYPE_CHECKING:
    from anndata import AnnData

STATE = "cellnorm"
"""The key in `uns` for facts about the object itself, such as the result that is in `X`."""

TOTAL = "total_counts"
"""The column of a result by which the cells that it was fitted to are recognized."""

DISPLACED = "original_X"
"""The layer that keeps an `X` of unknown origin when something else takes its place."""


def is_record(value: object) -> bool:
    """Whether an entry of `uns` describes a result of ours."""
    return isinstance(value, dict) and "method" in value and "format_version" in value


def record_of(adata: AnnData, key: str) -> dict[str, Any]:
    """Return the record of the result named `key`."""
    if not is_record(adata.uns.get(key)):
        keys = [name for name, value in adata.uns.items() if is_record(value)]
        raise InputError(
            f"There is no result named {key!r}. The results are: {listing(keys, 20)}. "
            "Run a `cn.pp` method first, such as `cn.pp.scran(adata)`."
        )
    check_format(adata.uns[key]["format_version"], f'uns["{key}"]')
    return adata.uns[key]


def source_slot(record: dict[str, Any]) -> str | None:
    """Return the slot that holds the counts behind a result."""
    return None if record["layer"] == "X" else record["layer"]


def counts_moved(adata: AnnData, old: str | None, new: str | None) -> None:
    """Keep the records true after the counts went from one slot to another."""
    for key, record in list(adata.uns.items()):
        if is_record(record) and source_slot(record) == old:
            adata.uns[key] = {**record, "layer": new or "X"}


def state(adata: AnnData, name: str) -> Any:
    """Return a fact about the object, or `None`."""
    return adata.uns.get(STATE, {}).get(name)


def set_state(adata: AnnData, **facts: Any) -> None:
    """Note facts about the object. `None` removes one."""
    merged = {**adata.uns.get(STATE, {}), **facts}
    adata.uns[STATE] = {name: fact for name, fact in merged.items() if fact is not None}
