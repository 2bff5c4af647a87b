"""Reading the `spike_ins` option."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, plural

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.dataset import Dataset


def spike_in_mask(data: Dataset, given: Any) -> Array | None:
    """Mark the spike-ins, from a `var` column, a mask, amounts, or a list of gene names."""
    if given is None:
        return None
    values = [given] if isinstance(given, str) else list(given) if np.iterable(given) else []
    if not values or not all(isinstance(value, str) for value in values):
        mask = _marked(data.column(given, "spike_ins", "var"))
    elif len(values) == 1 and (values[0] in data.var.columns or values[0] not in data.var.index):
        mask = _marked(data.column(values[0], "spike_ins", "var"))
    elif absent := [name for name in values if name not in data.var.index]:
        raise InputError(
            f"`spike_ins` names {plural(len(absent), 'gene')} that the data lacks: "
            f"{listing(absent)}. The genes are named like {listing(data.var.index[:3])}. Keep the "
            "spike-ins in the matrix, and name only those that are there."
        )
    else:
        mask = data.var.index.isin(values)
    if not mask.any():
        raise InputError("`spike_ins` marks no gene. Keep the spike-ins in the matrix.")
    return mask


def _marked(column: pd.Series[Any]) -> Array:
    try:
        amounts = pd.to_numeric(column.astype(object)).to_numpy(dtype=float, na_value=0.0)
    except (TypeError, ValueError):
        raise InputError(
            "`spike_ins` must be True, or a positive amount, for each spike-in; it holds "
            f"{listing(column.dropna().unique(), 3)}."
        ) from None
    return amounts > 0
