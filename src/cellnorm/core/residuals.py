"""The residual transform: Pearson residuals of a gamma-Poisson model, clipped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import vector_kernel
from cellnorm.core.transform import Transform, scatter

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

# However far a covariate is extrapolated, a mean and its square stay within float32.
_LEAST_FACTOR, _MOST_FACTOR = np.float32(1e-25), np.float32(1e12)
_NO_FACTORS = np.empty((0, 0), dtype=np.float32)


@dataclass(frozen=True)
class Residuals(Transform):
    """`(y - mu) / sqrt(max(mu + alpha mu^2, floor))`, and 0 where `mu` is 0.

    `mu = depth * rate * exp(covariates @ effects)`. A slope `b` on log depth is an effect of
    `b - 1` for the covariate `log(depth)`.

    Attributes
    ----------
    depths
        One per cell.
    rates, alphas
        Groups of cells x genes, in float32. `alpha` is `1 / theta`.
    clips, floors
        The largest absolute value and the smallest variance, for each group.
    groups
        Each cell's group.
    covariates, effects
        Cells x terms, and groups x terms x genes, in float32. Centre the covariates, or their
        products lose digits.
    """

    depths: Array
    rates: Array
    alphas: Array
    clips: Array
    groups: Array
    floors: Array | None = None
    covariates: Array | None = None
    effects: Array | None = None

    def fill(self, block: Block, out: Array) -> None:
        if self.covariates is None or self.effects is None:
            self._fill(block, _NO_FACTORS, out)
            return
        scratch = None
        for part, rows in block.tiles():
            scratch = np.empty_like(out[rows]) if scratch is None else scratch
            factors, groups = scratch[: part.n_cells], self.groups[part.rows].astype(np.int64)
            combine(self.covariates[part.rows], groups, self.effects, False, factors)
            with np.errstate(over="ignore"):
                self._fill(part, np.exp(factors, out=factors), out[rows])

    def _fill(self, block: Block, factors: Array, out: Array) -> None:
        depths = self.depths[block.rows].astype(np.float32)
        groups = self.groups[block.rows].astype(np.int64)
        floors = np.zeros(len(self.clips)) if self.floors is None else self.floors
        limits = (self.clips, floors)
        _fill(*block.arrays, depths, groups, self.rates, factors, self.alphas, *limits, out)


@vector_kernel
def combine(terms: Array, groups: Array, weights: Array, add: bool, out: Array) -> None:
    """Write or add `terms[cell] @ weights[groups[cell]]` to each row of `out`."""
    for cell in range(len(terms)):
        row = out[cell]
        if not add:
            for gene in range(len(row)):
                row[gene] = 0
        for k in range(terms.shape[1]):
            term, weight = terms[cell, k], weights[groups[cell], k]
            if term != 0:
                for gene in range(len(row)):
                    row[gene] += term * weight[gene]


@vector_kernel
def _fill(
    data: Array,
    indices: Array,
    indptr: Array,
    depths: Array,
    groups: Array,
    rates: Array,
    factors: Array,
    alphas: Array,
    clips: Array,
    floors: Array,
    out: Array,
) -> None:
    for cell in range(len(depths)):
        scatter(data, indices, indptr[cell : cell + 2], out[cell : cell + 1])
        row, depth, group = out[cell], depths[cell], groups[cell]
        rate, alpha = rates[group], alphas[group]
        clip, floor = np.float32(clips[group]), np.float32(floors[group])
        if len(factors):
            factor = factors[cell]
            for gene in range(len(row)):
                bounded = factor[gene] if factor[gene] > _LEAST_FACTOR else _LEAST_FACTOR
                factor[gene] = rate[gene] * (bounded if bounded < _MOST_FACTOR else _MOST_FACTOR)
            rate = factor
        for gene in range(len(row)):
            mu = depth * rate[gene]
            variance = mu + alpha[gene] * mu * mu
            residual = (row[gene] - mu) / np.sqrt(variance if variance > floor else floor)
            residual = residual if mu > 0 else np.float32(0)
            residual = residual if residual < clip else clip
            row[gene] = residual if residual > -clip else -clip
