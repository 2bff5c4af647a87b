"""Checks that look inside particular fits: size factors, pools, slopes and markers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.comparison.factors import Dominance, Pools, centred
from cellnorm.comparison.regression import Slopes, count_depth
from cellnorm.core.errors import InputError
from cellnorm.methods.clts.markers import marker_flips

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from cellnorm.comparison.measures import Yardstick
    from cellnorm.comparison.trials import Trials

_N_DISPUTED = 10
_NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Checks:
    """The type of `Comparison.checks`. A check that could not be made is `None`.

    Attributes
    ----------
    size_factors
        Cells x methods that have one factor per cell, each with geometric mean 1.
    dominance
        The genes that weigh most in the totals, and how far the factors move without them.
    pools
        How scran's factors change under other pool sizes and gene filters.
    slopes
        Each gene's slope on depth in a regression that leaves it free.
    count_depth
        For each method on the scale of counts, the genes' slopes on depth that it leaves.
    marker_flips
        The genes that order two groups oppositely under CP10K and CLTS.
    per_sample
        The methods whose factor is the same for all cells of a sample.
    skipped
        Why each missing check is missing.
    """

    size_factors: pd.DataFrame | None
    dominance: Dominance
    pools: Pools | None
    slopes: Slopes | None
    count_depth: dict[str, pd.DataFrame] | None
    marker_flips: pd.DataFrame | None
    per_sample: list[str]
    skipped: dict[str, str]

    @property
    def factor_correlation(self) -> pd.DataFrame | None:
        """Methods x methods: the rank correlation of the size factors."""
        return None if self.size_factors is None else self.size_factors.rank().corr()

    @property
    def disputed_cells(self) -> pd.DataFrame | None:
        """The factors of the cells on which the methods differ most, and the `fold` across them."""
        if self.size_factors is None:
            return None
        return self._per_cell.assign(fold=self.disagreement.to_numpy()).nlargest(
            _N_DISPUTED, "fold"
        )

    @property
    def disagreement(self) -> pd.Series[float]:
        """Each cell's largest factor over its smallest, but for factors that a sample shares."""
        return self._per_cell.max(axis=1) / self._per_cell.min(axis=1)

    @property
    def _per_cell(self) -> pd.DataFrame:
        factors = pd.DataFrame() if self.size_factors is None else self.size_factors
        return factors.drop(columns=self.per_sample)


def checks(common: Yardstick, trials: Trials, names: Sequence[str]) -> Checks:
    """Make each check that the methods which ran allow. `names` are theirs, best first."""
    cells, candidates, models = common.cells, trials.candidates, trials.models
    scalers = [
        name
        for name in names
        if candidates[name].method
        and "size_factor" in models[name].cells
        and models[name].ranks_by != "variance"
    ]
    factors = pd.DataFrame(
        {name: centred(models[name].cells["size_factor"].to_numpy()) for name in scalers},
        index=cells.obs.index,
    )

    def first(method: str) -> str:
        for name in names:
            if candidates[name].method == method:
                return name
        raise InputError(f"It needs {method}, which is not among the methods that ran.")

    def size_factors() -> pd.DataFrame:
        if not scalers:
            raise InputError("None of the methods that ran has one factor per cell.")
        return factors

    def flips() -> pd.DataFrame:
        one_sample = common.samples is None
        kept = np.ones(len(cells.obs)) if one_sample else models[first("clts")].cells["size_factor"]
        return marker_flips(
            cells.data, np.asarray(kept), common.groups.add_categories(_NO_LABEL).fillna(_NO_LABEL)
        )

    makers: dict[str, Callable[[], Any]] = {
        "size_factors": size_factors,
        "pools": lambda: Pools.of(cells, candidates[first("scran")], models[first("scran")]),
        "slopes": lambda: Slopes.of(cells, candidates[first("sctransform")]),
        "count_depth": lambda: count_depth(cells, {name: models[name] for name in names}),
        "marker_flips": flips,
    }
    made: dict[str, Any] = dict.fromkeys(makers)
    skipped = {}
    for check, make in makers.items():
        try:
            made[check] = make()
        except InputError as error:
            skipped[check] = str(error)
    dominance = Dominance.of(cells, [candidates[name] for name in scalers], factors)
    per_sample = [
        name
        for name in scalers
        if common.samples is not None
        and factors[name].groupby(common.samples, observed=True).nunique().max() == 1
    ]
    return Checks(dominance=dominance, per_sample=per_sample, skipped=skipped, **made)
