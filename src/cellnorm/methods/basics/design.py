"""Which genes and cells take part in a fit, and as what."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellnorm.core.block import Block
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.source import tidy
from cellnorm.methods.basics.problem import Spikes

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.basics import Basics

_ERCC = r"(?i)ERCC(?:[-_.]\d+|\d{5})$"  # The genes ERCC1 to ERCC8 don't match.
_LEAST_CELLS = 3
_LEAST_GENES = 10


@dataclass(frozen=True)
class Design:
    """The roles of genes and cells.

    Attributes
    ----------
    genes
        The positions of the biological genes that are fitted.
    empty_genes
        Whether each gene would be fitted, if it had any count.
    is_spike
        Whether each gene is a spike-in with an amount.
    totals
        Each cell's rounded total over `genes`.
    members
        The positions of the cells that are fitted, for each of the `groups`.
    """

    genes: Array
    empty_genes: Array
    is_spike: Array
    totals: Array
    spikes: Spikes | None
    batches: pd.Categorical
    groups: pd.Categorical
    members: list[Array]

    @classmethod
    def of(cls, data: Dataset, options: Basics) -> Self:
        """Read the options, and refuse what the model can't describe."""
        amounts = spike_in_amounts(data, options.spike_ins)
        batches = _labels(data, options.batch_key, "batch_key")
        groups = _labels(data, options.groupby, "groupby")
        is_spike, wanted = amounts > 0, np.zeros(len(amounts), dtype=bool)
        wanted[data.genes(options.mask_var, "mask_var")] = True
        wanted &= ~is_spike & ~named_as_spikes(data.var.index)
        seen, totals, spike_totals = _totals(data, wanted, is_spike)
        genes = np.flatnonzero(wanted & seen)
        if len(genes) < _LEAST_GENES:
            raise InputError(
                f"BASiCS needs at least {_LEAST_GENES} genes with counts, and has {len(genes)} "
                "besides spike-ins. Pass more genes, and check `mask_var` and `spike_ins`."
            )
        names, usable = data.obs.index, totals > 0
        if (lost := data.counts.nonempty & ~usable).any():
            warn(
                f"{plural(int(lost.sum()), 'cell')} had no count in the genes that are fitted, "
                f"and got the factor 1: {listing(names[lost])}."
            )
        spikes = None
        if options.spike_ins is not None:
            _check_spikes(names[usable & (spike_totals == 0)], data.var.index[is_spike & ~seen])
            spikes = Spikes(spike_totals, float(amounts[seen].sum()))
        members = _members(groups, usable, grouped=options.groupby is not None)
        return cls(genes, wanted & ~seen, is_spike, totals, spikes, batches, groups, members)


def rounded(block: Block) -> Block:
    """Round the counts to whole numbers."""
    whole = np.rint(block.data)
    return block if np.array_equal(whole, block.data) else tidy(block.with_data(whole))


def named_as_spikes(names: pd.Index[Any]) -> Array:
    """Whether each name is that of an ERCC spike-in."""
    return np.asarray(names.astype(str).str.contains(_ERCC), dtype=bool)


def _labels(data: Dataset, given: Any, option: str) -> pd.Categorical:
    if given is None:
        return pd.Categorical.from_codes(np.zeros(len(data.obs), np.int8), pd.Index(["all"]))
    return data.labels(given, option)


def spike_in_amounts(data: Dataset, given: Any) -> Array:
    """Return each gene's input molecules, which are 0 for a biological gene."""
    names = data.var.index
    named = named_as_spikes(names)
    if given is None:
        if named.any():
            warn(
                f"Left out of the fit: {plural(int(named.sum()), 'ERCC spike-in')}. To use them, "
                "pass their amounts as `spike_ins` (see `cn.tl.ercc_molecules`)."
            )
        return np.zeros(len(names))
    column = data.column(_by_name(given, names), "spike_ins", "var")
    if pd.api.types.infer_dtype(column) == "boolean":
        raise InputError(
            "`spike_ins` must hold the molecules of each spike-in in one cell, not True and "
            "False. `cn.tl.ercc_molecules` computes them from the ERCC table."
        )
    amounts = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := column.notna().to_numpy() & ~((amounts >= 0) & (amounts < np.inf))).any():
        raise InputError(
            f"`spike_ins` is not a positive number for {listing(names[bad])}. Give each spike-in's "
            "molecules in one cell, and leave other genes missing or 0."
        )
    amounts = np.nan_to_num(amounts)
    if (lacking := named & (amounts == 0)).any():
        raise InputError(
            f"`spike_ins` has no amount for {plural(int(lacking.sum()), 'spike-in')}: "
            f"{listing(names[lacking], 20)}. Amounts are matched by name. Add theirs, or drop "
            "those spike-ins from the data."
        )
    if not amounts.any():
        raise InputError(
            f"`spike_ins` gives an amount for none of the genes, which are {listing(names, 3)}. "
            "Name the spike-ins as the data does."
        )
    return amounts


def _by_name(given: Any, names: pd.Index[Any]) -> Any:
    """Widen amounts that are given by name to all genes."""
    if isinstance(given, Mapping):
        given = pd.Series(given)
    if not isinstance(given, pd.Series) or isinstance(given.index, pd.RangeIndex):
        return given
    if given.index.equals(names):
        return given
    given = given.dropna()
    if not given.index.is_unique:
        repeated = given.index[given.index.duplicated()].unique()
        raise InputError(f"`spike_ins` lists {listing(repeated)} more than once. Keep one of each.")
    return given.reindex(names)


def _totals(data: Dataset, wanted: Array, is_spike: Array) -> tuple[Array, Array, Array]:
    """Return whether each gene has a count, and each cell's biological and spike-in totals."""
    survey = data.counts.survey
    if survey.fractional:
        warn("BASiCS models whole counts, so the fit used the values rounded.")
    elif wanted.all():
        return survey.seen, survey.totals, np.zeros(len(survey.totals))
    seen, totals = np.zeros(len(wanted), dtype=bool), []
    for found, sums in data.counts.map(partial(_block_totals, wanted, is_spike), "Summing cells"):
        seen |= found
        totals.append(sums)
    biological, spiked = np.hstack(totals)
    return seen, biological, spiked


def _block_totals(wanted: Array, is_spike: Array, block: Block) -> tuple[Array, Array]:
    block = rounded(block)
    sums = np.array([block.cell_totals(wanted), block.cell_totals(is_spike)])
    return block.gene_totals() > 0, sums


def _check_spikes(cells_without: pd.Index[Any], unseen: pd.Index[Any]) -> None:
    if len(cells_without):
        raise InputError(
            f"No spike-in was counted in {plural(len(cells_without), 'cell')}: "
            f"{listing(cells_without)}. Their capture efficiency can't be measured. Drop those "
            "cells, or leave `spike_ins` out."
        )
    if len(unseen):
        warn(
            f"{plural(len(unseen), 'spike-in')} had no count in any cell, and the input amount "
            f"leaves them out: {listing(unseen)}."
        )


def _members(groups: pd.Categorical, usable: Array, *, grouped: bool) -> list[Array]:
    members = [np.flatnonzero(usable & (groups.codes == i)) for i in range(len(groups.categories))]
    small = groups.categories[[len(cells) < _LEAST_CELLS for cells in members]]
    if len(small) and grouped:
        raise InputError(
            f"The groups {listing(small)} have fewer than {_LEAST_CELLS} cells with counts. "
            "Drop them, or merge them into others."
        )
    if len(small):
        raise InputError(f"BASiCS needs at least {_LEAST_CELLS} cells with counts.")
    return members
