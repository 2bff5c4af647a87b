"""SCnorm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, ScalingOptions, Seed

_LEAST_CELLS = 10


@dataclass(frozen=True, kw_only=True)
class Scnorm(ScalingOptions):
    """Scale each group of genes by its own curve in depth, for deep plate data.

    Genes are grouped by how steeply their counts rise with depth. Sparse UMI data is refused.

    Parameters
    ----------
    condition_key
        An `obs` column of conditions. Each is fitted alone, and they are then put on one scale.
    spike_ins
        The genes by which conditions are put on one scale: a `var` column (True, or a positive
        amount), a mask, or their names. By default, all genes.
    n_groups
        The number of groups of genes, or a mapping from each condition to its own. Groups of
        under 100 genes are merged. By default, the first number that passes the check.
    threshold
        The check passes if, at each level of expression, the commonest slope that is left lies
        this close to 0.
    min_cells
        A gene that is seen in fewer cells of a condition is scaled by depth. At least 10.
    min_expression
        A gene with a lower median non-zero count is scaled by depth.
    quantile
        The quantile of the regression that gives a gene's slope.
    share
        The share of a group's genes, those with its most typical slopes, that its curve fits.
    count_zeros
        Let zeros count in the means by which conditions are put on one scale.
    n_cells
        A larger condition is fitted on a sample of this size. Every cell is scaled.
    rng
        The seed of that sample.
    """

    name = "scnorm"
    title = "SCnorm"
    citation = "Bacher et al. 2017, Nature Methods 14:584"

    condition_key: Column | None = None
    spike_ins: Column | Sequence[str] | None = None
    n_groups: int | Mapping[str, int] | None = None
    threshold: float = 0.1
    min_cells: int = _LEAST_CELLS
    min_expression: float = 0.0
    quantile: float = 0.5
    share: float = 0.25
    count_zeros: bool = False
    n_cells: int = 2000
    rng: Seed = 0

    def __post_init__(self) -> None:
        self.require_positive("threshold", "min_cells", "quantile", "share", "n_cells")
        if self.min_expression:
            self.require_positive("min_expression")
        if self.quantile >= 1 or self.share > 1:
            raise InputError("`quantile` must be below 1, and `share` at most 1.")
        if not _LEAST_CELLS <= self.min_cells <= self.n_cells:
            raise InputError(
                f"`min_cells` must be from {_LEAST_CELLS} to `n_cells` ({self.n_cells}), "
                f"not {self.min_cells}."
            )
        given = self.n_groups.values() if isinstance(self.n_groups, Mapping) else [self.n_groups]
        if self.n_groups is not None and not all(
            hasattr(n, "__index__") and n and n > 0 for n in given
        ):
            raise InputError(
                "`n_groups` must be a whole number above 0, or map each condition to one, "
                f"not {self.n_groups!r}."
            )
