"""The shifted logarithm."""

from __future__ import annotations

from dataclasses import dataclass

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, ScalingOptions


@dataclass(frozen=True, kw_only=True)
class ShiftedLog(ScalingOptions):
    """Scale each cell to a common total, and take the logarithm.

    The value is `log(y / s + pseudo_count) - log(pseudo_count)`, so zeros stay zero.

    Parameters
    ----------
    target_sum
        The total to scale to: 1e4 for CP10K, 1e6 for CPM. By default, the median total.
    size_factors
        An `obs` column of factors to divide by, as they are, in place of the totals.
    pseudo_count
        The shift inside the logarithm.
    overdispersion
        Set the pseudo-count to `1 / (4 * overdispersion)`, which steadies the variance of
        gamma-Poisson counts. UMI data has about 0.05.
    exclude_highly_expressed
        Leave out of the totals every gene that exceeds `max_fraction` of some cell's counts.
    max_fraction
        The share of a cell's counts above which a gene is highly expressed.
    """

    name = "shifted_log"
    title = "Shifted log"
    citation = "Ahlmann-Eltze and Huber 2023, Nature Methods 20:665"

    target_sum: float | None = None
    size_factors: Column | None = None
    pseudo_count: float = 1.0
    overdispersion: float | None = None
    exclude_highly_expressed: bool = False
    max_fraction: float = 0.05

    def __post_init__(self) -> None:
        self.require_positive("target_sum", "pseudo_count", "overdispersion", "max_fraction")
        self.require_one_of("size_factors", "target_sum")
        self.require_one_of("size_factors", "exclude_highly_expressed")
        self.require_one_of("pseudo_count", "overdispersion")
        if self.max_fraction > 1:
            raise InputError(f"`max_fraction` is a share, at most 1, not {self.max_fraction}.")
