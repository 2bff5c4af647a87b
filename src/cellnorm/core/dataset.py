"""Counts with their cell and gene tables: all that a fit sees."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from cellnorm.core import identity, provenance, slots
from cellnorm.core.counts import Counts
from cellnorm.core.errors import InputError, listing, plural

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.block import Array

Axis = Literal["obs", "var"]
_NOUNS = {"obs": "cell", "var": "gene"}


@dataclass(frozen=True)
class Dataset:
    """Counts, with the tables in which options name columns.

    The readers below take a column's name or the values themselves, and the name of the option
    for their messages.
    """

    counts: Counts
    obs: pd.DataFrame
    var: pd.DataFrame

    @classmethod
    def of(
        cls,
        adata: AnnData,
        layer: str | None = None,
        *,
        assume_counts: bool = False,
        notes: bool = True,
    ) -> Dataset:
        """Take the counts in `X`, in a layer, or (`layer="raw"`) in `raw`."""
        if not hasattr(adata, "obs"):
            raise InputError(
                f"Expected an AnnData, not {type(adata).__name__}. Open a file with `cn.read`, "
                "or wrap a cells x genes matrix in `anndata.AnnData`."
            )
        if adata.isbacked and adata.is_view:
            adata = slots.copy_of(adata)
        counts = Counts(
            slots.matrix_in(adata, layer),
            name=slots.describe(adata, layer),
            assume_counts=assume_counts,
            notes=notes,
            elsewhere=partial(slots.where_counts_are, adata, layer),
        )
        if layer is None and not assume_counts:
            _refuse_own_result(adata, counts)
        return cls(counts, adata.obs, adata.raw.var if slots.is_raw(adata, layer) else adata.var)

    def select(self, genes: Array) -> Dataset:
        """Keep the genes at the given positions."""
        return Dataset(self.counts.select(genes), self.obs, self.var.iloc[genes])

    def column(self, given: Any, option: str, axis: Axis = "obs") -> pd.Series[Any]:
        """Return one value per cell or gene, as it is. A Series is matched by name."""
        table: pd.DataFrame = getattr(self, axis)
        noun = _NOUNS[axis]
        if isinstance(given, str):
            if given not in table.columns:
                raise InputError(
                    f"`{option}` names the column {given!r}, which {axis} lacks. "
                    f"Its columns are: {listing(table.columns, 20)}."
                )
            return table[given]
        if isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
            given = given.iloc[positions(table.index, given.index, noun, f"`{option}`")]
        if np.shape(given) != (len(table),):
            raise InputError(
                f"`{option}` must name a column of {axis}, or have one value for each of the "
                f"{plural(len(table), noun)}; its shape is {np.shape(given)}."
            )
        return pd.Series(given).set_axis(table.index)

    def labels(self, given: Any, option: str) -> pd.Categorical:
        """Return a label per cell: none missing, no category unused, categories as text."""
        column = self.column(given, option)
        _refuse(column.isna().to_numpy(), column, option, "obs", "no label")
        labels = pd.Categorical(column).remove_unused_categories()
        return labels.rename_categories([str(name) for name in labels.categories])

    def numbers(self, given: Any, option: str, axis: Axis = "obs") -> Array:
        """Return a finite float64 per cell or gene."""
        column = self.column(given, option, axis)
        values = _as_floats(column)
        _refuse(~np.isfinite(values), column, option, axis, "a missing or non-numeric value")
        return values

    def size_factors(self, given: Any, option: str) -> Array:
        """Return a positive float64 per cell. Empty cells get 1, whatever was given."""
        column = self.column(given, option)
        values = np.where(self.counts.nonempty, _as_floats(column), 1.0)
        bad = ~(np.isfinite(values) & (values > 0))
        _refuse(bad, column, option, "obs", "a value that is not a positive number")
        return values

    def genes(self, given: Any, option: str) -> Array:
        """Return the positions of the genes that a boolean mask keeps; `None` keeps all."""
        if given is None:
            return np.arange(len(self.var))
        column = self.column(given, option, "var")
        if not pd.api.types.is_bool_dtype(column) or column.isna().any():
            raise InputError(f"`{option}` must be True or False for each gene, not {column.dtype}.")
        if not column.any():
            raise InputError(f"`{option}` keeps no gene: it is False for all of them.")
        return np.flatnonzero(column.to_numpy(dtype=bool))


def positions(wanted: pd.Index[Any], among: pd.Index[Any], noun: str, owner: str) -> Array:
    """Find each wanted name among those of `owner`."""
    found = matches(wanted, among)
    if (found < 0).any():
        missing = wanted[found < 0]
        raise InputError(
            f"{owner} lacks {plural(len(missing), noun)} of the data: {listing(missing)}. "
            f"Names must match, and a repeated name must be repeated as often on both sides."
        )
    return found


def matches(wanted: pd.Index[Any], among: pd.Index[Any]) -> Array:
    """Find each wanted name, or give -1. Names repeated equally often match in order."""
    if wanted.equals(among):
        return np.arange(len(wanted))
    if wanted.is_unique and among.is_unique:
        return among.get_indexer(wanted)
    return _numbered(among).get_indexer(_numbered(wanted))


def _refuse_own_result(adata: AnnData, counts: Counts) -> None:
    """Corrected counts in `X` are whole numbers, so only their totals give them away."""
    key = provenance.state(adata, "X")
    if key is None or "counts" not in adata.layers or f"{key}_{provenance.TOTAL}" not in adata.obs:
        return
    totals = adata.obs[f"{key}_{provenance.TOTAL}"].to_numpy()
    if not identity.within_totals(counts, totals):
        raise InputError(
            f'X holds the result {key!r}, not the counts. Those are in layers["counts"]: '
            'pass layer="counts".'
        )


def _numbered(names: pd.Index[Any]) -> pd.MultiIndex:
    repeats = pd.Series(0, index=names).groupby(level=0)
    return pd.MultiIndex.from_arrays([names, repeats.cumcount(), repeats.transform("size")])


def _as_floats(column: pd.Series[Any]) -> Array:
    return pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan, copy=True)


def _refuse(bad: Array, column: pd.Series[Any], option: str, axis: Axis, fault: str) -> None:
    if bad.any():
        source = f"`{option}`" if column.name is None else f"`{option}` ({column.name!r})"
        raise InputError(
            f"{source} has {fault} for {plural(int(bad.sum()), _NOUNS[axis])}: "
            f"{listing(column.index[bad])}. Fill in the values, or drop those {_NOUNS[axis]}s."
        )
