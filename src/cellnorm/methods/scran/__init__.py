"""scran's pooled size factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, ScalingOptions, Seed


@dataclass(frozen=True, kw_only=True)
class Scran(ScalingOptions):
    """Scale each cell by a factor estimated from overlapping pools of similar cells.

    Unlike totals, the factors are not swayed by a few genes that differ between cell types.
    They are always positive, with mean 1.

    Parameters
    ----------
    clusters
        An `obs` column of groups of similar cells to pool within, or False for one group.
        By default, coarse clusters are found first.
    sizes
        The pool sizes.
    min_mean
        The lowest average count of a gene that is used. By default 0.1, or 1 where the median
        total is 100,000 or more.
    ref_cluster
        The label of the cluster to which the others are scaled. By default, the one that
        expresses the most genes.
    max_cluster_size
        Larger clusters are dealt into parts. None (0 on the command line) sets no limit.
    size_factors
        An `obs` column of first guesses at the factors. By default, the totals.
    mask_var
        A boolean `var` column of the genes to estimate from, such as all but the spike-ins.
        Every gene is scaled.
    rng
        The seed for finding clusters.
    """

    name = "scran"
    title = "scran"
    citation = "Lun, Bach and Marioni 2016, Genome Biology 17:75"

    clusters: Column | Literal[False] | None = None
    sizes: Sequence[int] = tuple(range(21, 102, 5))
    min_mean: float | None = None
    ref_cluster: str | None = None
    max_cluster_size: int | None = 3000
    size_factors: Column | None = None
    mask_var: Column | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        sizes = list(self.sizes) if hasattr(self.sizes, "__len__") else []
        if not sizes or len(set(sizes)) < len(sizes) or any(s < 1 or s % 1 for s in sizes):
            raise InputError(f"`sizes` must list distinct whole numbers above 0, not {self.sizes}.")
        if self.min_mean:
            self.require_positive("min_mean")
        if self.max_cluster_size:
            self.require_positive("max_cluster_size")
