"""Linnorm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, Options

_RANGES = {
    "strength": (0, 1),
    "min_nonzero": (0, 1),
    "low_cut": (0, 0.95),
    "max_low_cut": (0, 0.95),
    "high_cut": (0, 0.75),
    "stability": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class Linnorm(Options):
    """Pull each cell, by a power law, towards the average profile of stable genes.

    There is no single size factor per cell, and fold changes within a cell are rescaled.

    Parameters
    ----------
    log
        Give Linnorm's transformation, `log1p` of the values under a searched multiplier.
        Otherwise give its normalization, on the linear scale.
    strength
        How far each cell is pulled, from 0 (it is only divided by its total) to 1.
    spike_ins
        Genes that are known to be stable, against which the others are tested: a `var` column
        (True, or a positive amount), a mask, or their names.
    multiplier
        What multiplies each gene's share of the cell's total. By default it is searched for
        (lambda), and without `log` it is a million.
    median_total
        Use the median total as the multiplier.
    min_nonzero
        The share of the cells in which a stable gene must be seen: by default 0.75, and without
        `log` 0.3. It is lowered if too few genes pass.
    low_cut
        The share of those genes, the least expressed, that can't be stable. By default, the
        level from which the standard deviation falls as the mean rises.
    max_low_cut
        The most that `low_cut` can be by default.
    high_cut
        The share, the most expressed, that can't be stable.
    stability
        A stable gene's spread and skewness have a combined p-value above this.
    """

    name = "linnorm"
    title = "Linnorm"
    citation = "Yip et al. 2017, Nucleic Acids Research 45:e179"

    log: bool = True
    strength: float = 0.5
    spike_ins: Column | Sequence[str] | None = None
    multiplier: float | None = None
    median_total: bool = False
    min_nonzero: float | None = None
    low_cut: float | None = None
    max_low_cut: float = 0.75
    high_cut: float = 0.01
    stability: float = 0.3173

    def __post_init__(self) -> None:
        self.require_positive("multiplier")
        self.require_one_of("multiplier", "median_total")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None and getattr(Linnorm, name) is None:
                continue
            if not (hasattr(value, "__float__") and low <= value <= high):
                raise InputError(f"`{name}` must be a number from {low} to {high}, not {value!r}.")
        cut = "max_low_cut" if self.low_cut is None else "low_cut"
        if getattr(self, cut) + self.high_cut > 0.96:
            raise InputError(f"`{cut}` and `high_cut` leave too few genes: keep their sum to 0.96.")
