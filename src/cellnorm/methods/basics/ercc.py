"""From the ERCC table of concentrations to molecules in a cell."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.methods.basics.design import named_as_spikes

_MOLECULES_PER_ATTOMOLE = 6.02214076e23 * 1e-18


def molecules(concentrations: pd.Series[Any], dilution: float, volume: float) -> pd.Series[Any]:
    """Convert attomoles per microlitre of the undiluted mix."""
    if not 0 < dilution <= 1:
        raise InputError(
            f"`dilution` must be a fraction above 0 and at most 1, not {dilution!r}. For a "
            "dilution of 1:50,000, pass 2e-5."
        )
    if not 0 < volume < np.inf:
        raise InputError(f"`volume` must be a positive number of microlitres, not {volume!r}.")
    names = concentrations.index
    values = pd.to_numeric(concentrations, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~((values > 0) & (values < np.inf))).any():
        raise InputError(
            f"The concentration is not a positive number for {listing(names[bad])}: it is "
            f"{listing(concentrations[bad])}. Correct the table."
        )
    if not names.is_unique:
        repeated = names[names.duplicated()].unique()
        raise InputError(f"The table lists {listing(repeated)} more than once. Keep one of each.")
    amounts = values * _MOLECULES_PER_ATTOMOLE * dilution * volume
    return pd.Series(amounts, index=names.rename(None), name="spike_in_molecules")


def concentrations_in(table: pd.DataFrame, mix: int, column: str | None) -> pd.Series[Any]:
    """Find the spike-ins' names and one mix's concentrations, wherever the table has them."""
    for names in (table.index, *(pd.Index(values) for _, values in table.items())):
        names = names.astype(str).str.strip()
        if (rows := named_as_spikes(names)).any():
            chosen = table.iloc[rows, _position(table, mix, column)]
            return chosen.set_axis(names[rows].str.upper())
    raise InputError(
        "No column of the table has names such as ERCC-00002. For other spike-ins, pass a Series "
        "of concentrations, indexed by name."
    )


def _position(table: pd.DataFrame, mix: int, column: str | None) -> int:
    titles = [str(title).strip() for title in table.columns]
    if column is not None:
        found = [i for i, title in enumerate(titles) if title == column]
    else:
        # A ratio's title names both mixes. A table of one mix may name none.
        mixes = [re.findall(r"mix[\W_]*(\d)", title.lower()) for title in titles]
        found = [i for i, named in enumerate(mixes) if named == [str(mix)]]
        found = [i for i in found if not re.search("molecule|copies", titles[i].lower())]
        if not any(mixes):
            found = [
                i for i, title in enumerate(titles) if re.search("conc|attomol", title.lower())
            ]
    if len(found) != 1:
        wanted = f"the concentrations of Mix {mix}" if column is None else f"the title {column!r}"
        raise InputError(
            f"The table must have one column with {wanted}, and has {len(found)}. Its columns are "
            f"{listing(titles, 12)}. Name the one in attomoles/ul with `column` (--column)."
        )
    return found[0]
