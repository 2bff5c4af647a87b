"""Checks of size factors: against each other, without dominant genes, and under other pools."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError
from cellnorm.core.parallel import thread_map

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from cellnorm.comparison.candidates import Candidate
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

N_DOMINANT = 10
EXTREME_FOLD = 10.0


@dataclass(frozen=True)
class Dominance:
    """The genes that weigh most in the totals.

    Attributes
    ----------
    genes
        Each one's `mean_share` and `largest_share` of a cell's total.
    shares
        Their joint share of each cell.
    changes
        Cells x methods: the factor without them, over the factor with them.
    """

    genes: pd.DataFrame
    shares: pd.Series[float]
    changes: pd.DataFrame

    @classmethod
    def of(cls, cells: Cells, scalers: Sequence[Candidate], factors: pd.DataFrame) -> Dominance:
        """Find the genes, and fit each method that has size factors without them."""
        # Squared shares find the genes that swamp a few cells, as well as those high in all.
        weight = cells.block.with_data(cells.block.data**2).gene_totals(cells.totals**-2)
        genes = np.argsort(-weight, kind="stable")[:N_DOMINANT]
        shares = cells.block.select(genes).csr().toarray() / cells.totals[:, None]
        table = {"mean_share": shares.mean(axis=0), "largest_share": shares.max(axis=0)}
        refitted = {candidate.name: candidate for candidate in scalers}
        return cls(
            pd.DataFrame(table, index=cells.var.index[genes]),
            pd.Series(shares.sum(axis=1), index=cells.obs.index),
            _changes(refitted, cells.without(genes), {name: factors[name] for name in refitted}),
        )


@dataclass(frozen=True)
class Pools:
    """How scran's factors depend on its settings.

    Attributes
    ----------
    method
        The name of the method that was checked.
    changes
        Cells x settings: the factor under the setting, over the factor as compared.
    flagged
        The cells whose factor was not positive (`repaired`), is far below what the total
        suggests (`suspect`), or is over ten times from the typical one (`extreme`).
    """

    method: str
    changes: pd.DataFrame
    flagged: pd.DataFrame

    @classmethod
    def of(cls, cells: Cells, candidate: Candidate, model: Model) -> Pools:
        """Pool again within the same clusters."""
        least = model.params["min_mean"]
        settings: dict[str, dict[str, Any]] = {
            "Pools of 11 to 41": {"sizes": range(11, 42, 3)},
            "Pools of 61 to 201": {"sizes": range(61, 202, 7)},
            f"Genes of mean {least / 2:g} and up": {"min_mean": least / 2},
            f"Genes of mean {least * 5:g} and up": {"min_mean": least * 5},
        }
        fixed = {**candidate.options, "clusters": model.cells["cluster"].to_numpy()}
        variants = {
            name: replace(candidate, options={**fixed, **options})
            for name, options in settings.items()
        }
        factors = centred(model.cells["size_factor"].to_numpy())
        flags = model.cells[["size_factor", "repaired", "suspect"]].assign(
            extreme=np.abs(np.log(factors)) > np.log(EXTREME_FOLD)
        )
        changes = _changes(variants, cells, dict.fromkeys(variants, factors))
        return cls(
            candidate.name, changes, flags[flags[["repaired", "suspect", "extreme"]].any(axis=1)]
        )


def centred(factors: Array) -> Array:
    """Divide factors by their geometric mean."""
    return factors / np.exp(np.log(factors).mean())


def typical_change(changes: pd.DataFrame, quantile: float = 0.5) -> pd.Series[float]:
    """Return a quantile of each column's fold change, up or down, less 1."""
    return np.maximum(changes, 1 / changes).quantile(quantile) - 1


def _changes(
    candidates: Mapping[str, Candidate], cells: Cells, before: Mapping[str, Any]
) -> pd.DataFrame:
    kept = cells.totals > 0

    def change(name: str) -> Array:
        ratios = np.full(len(kept), np.nan)
        try:
            after = candidates[name].fit(cells).cells["size_factor"].to_numpy()
        except InputError:
            return ratios
        ratios[kept] = centred((after / np.asarray(before[name]))[kept])
        return ratios

    found = dict(zip(candidates, thread_map(change, list(candidates)), strict=True))
    return pd.DataFrame(found, index=cells.obs.index).dropna(axis=1, how="all")
