"""Bringing the counts of an annotated file into `X`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from cellnorm.core import provenance, slots
from cellnorm.core.checks import why_not_counts
from cellnorm.core.errors import InputError, listing, warn
from cellnorm.core.identity import same_values
from cellnorm.io.choices import says_counts
from cellnorm.io.matrix import check_indices
from cellnorm.io.names import storable

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.io.choices import Choices

_VALUES_SAMPLED = 100_000
_CELLS_SAMPLED = 200


def counts_to_x(adata: AnnData, file: object, choices: Choices, x_name: str = "X") -> AnnData:
    """Move the counts to `X`, keep what was there as a layer, and note where they came from."""
    if 0 in adata.shape:
        raise InputError(f"{file} is empty: it has {adata.n_obs} cells and {adata.n_vars} genes.")
    slot = counts_slot(adata, file, choices, x_name)
    matrix, origin = slots.matrix_in(adata, slot), slots.describe(adata, slot)
    check_indices(matrix, file)
    if slots.is_raw(adata, slot) and not adata.raw.var_names.equals(adata.var_names):
        adata = _widened(adata, file)
    elif slot is not None:
        if slots.is_raw(adata, slot):
            for name in adata.raw.var.columns.difference(adata.var.columns):
                adata.var[name] = adata.raw.var[name].array
            adata.varm.update({**adata.raw.varm, **adata.varm})
            adata.raw = None
        else:
            del adata.layers[slot]
        if adata.X is not None:
            adata.layers[_shelter(adata)] = adata.X
        adata.X = None  # Otherwise anndata may write into the buffer that the layer now uses.
        adata.X = matrix
    if slot is not None:
        provenance.counts_moved(adata, slot, None)
        provenance.set_state(adata, X=None)
        adata.uns.pop("log1p", None)
    provenance.set_state(adata, counts_read_from=x_name if slot is None else origin)
    return adata


def counts_slot(adata: AnnData, file: object, choices: Choices, x_name: str = "X") -> str | None:
    """Name the slot with the counts. Whole numbers come before fractions that might be counts."""
    if choices.layer is not None:
        return None if choices.layer == "X" else choices.layer
    layers = slots.layer_names(adata)
    if provenance.state(adata, "X") and "counts" in layers:
        return "counts"  # X is a result of ours, which may be whole numbers too.
    layers = [name for name in layers if not provenance.is_record(adata.uns.get(name))]
    likely: list[str | None] = [] if adata.X is None else [None]
    likely += sorted((name for name in layers if says_counts(name)), key="counts".__ne__)
    likely += ["raw"] if adata.raw is not None and "raw" not in layers else []
    if choices.assume_counts and likely and not _whole(slots.matrix_in(adata, likely[0])):
        return next((s for s in likely if _whole(slots.matrix_in(adata, s))), likely[0])
    for slot in likely:
        if _whole(slots.matrix_in(adata, slot)):
            return slot
    faults = {}
    for slot in [*likely, *(name for name in layers if name not in likely)]:
        faults[slot] = _fault(slots.matrix_in(adata, slot), file)
        if faults[slot] is None and slot in likely:
            return slot
    others = [slot for slot, fault in faults.items() if fault is None]
    if len(others) == 1 and "spliced" not in str(others[0]):
        return others[0]
    reasons = "; ".join(
        f"{x_name if slot is None else slots.describe(adata, slot)} {fault}"
        for slot, fault in faults.items()
        if fault is not None
    )
    if others:
        raise InputError(
            f"In {file}, {reasons or 'X is missing'}. The counts may be in the layers "
            f"{listing(others)}: choose one, as in {choices.spell('layer', others[0])}."
        )
    raise InputError(
        f"{file} holds no counts: {reasons or 'it has no matrix'}. Start from the raw count matrix "
        "or, if these really are counts, pass assume_counts=True (--assume-counts)."
    )


def _whole(matrix: Any) -> bool:
    """Whether a sample of the values holds only counts. No kernel is loaded for this."""
    if sparse.issparse(matrix):
        values = matrix.data[:: len(matrix.data) // _VALUES_SAMPLED + 1]
    elif isinstance(matrix, np.ndarray):
        values = matrix[:: len(matrix) // _CELLS_SAMPLED + 1]
    else:
        from cellnorm.core.lazy.containers import slabs_of

        return bool(slabs_of(matrix).peek(lambda slab, _: _whole(slab)))
    if values.dtype.kind not in "iuf":
        return False
    with np.errstate(invalid="ignore"):
        return bool((np.isfinite(values) & (values >= 0) & (np.floor(values) == values)).all())


def _fault(matrix: Any, file: object) -> str | None:
    check_indices(matrix, file)
    return why_not_counts(matrix)


def _shelter(adata: AnnData) -> str:
    """Name a layer for `X` that replaces nothing but a copy of it."""
    result = provenance.state(adata, "X")
    if result is not None and (
        result not in adata.layers or same_values(adata.X, adata.layers[result])
    ):
        return str(result)
    name = provenance.DISPLACED
    while name in adata.layers:
        name += "_"
    return name


def _widened(adata: AnnData, file: object) -> AnnData:
    """Return the cells with all of `raw`'s genes."""
    from anndata import AnnData

    raw, var = adata.raw, adata.raw.var
    columns = adata.var.columns.difference(var.columns, sort=False)
    lost = [] if adata.X is None else ["X"]
    lost += [f"layers/{name}" for name in slots.layer_names(adata)]
    lost += [f"{part}/{name}" for part in ("varm", "varp") for name in getattr(adata, part)]
    if adata.var_names.is_unique:
        extra = storable(adata.var[columns].reindex(var.index))
        var = var.assign(**{name: column.array for name, column in extra.items()})
    else:
        lost += [f"var/{name}" for name in columns]
    if lost:
        warn(
            f"The counts in {file} are in raw, which has {len(var):,} genes. What spans only the "
            f"{adata.n_vars:,} genes of X was left out: {listing(lost, 8)}."
        )
    kept = {part: dict(getattr(adata, part)) for part in ("obsm", "obsp", "uns")}
    return AnnData(raw.X, obs=adata.obs, var=var, varm=dict(raw.varm), **kept)
