"""The types' profiles on the genes shared with the bulk, and how well each value is known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.core.block import Array

TOTAL = 1e6
"""Each bulk sample is scaled to this sum over the usable genes."""
FLOOR = 3.0
"""On that scale, the least that is added to a value before its logarithm is taken."""

# Two types differ if all genes together, or two single ones, do by so many standard errors.
_OVERALL_SCORE = 4.0
_GENE_SCORE = 6.0
_EXPECTED = 3  # Molecules in each type, for a gene to be compared.


@dataclass(frozen=True)
class Profiles:
    """Means and variances between cells, genes x types, with gene length removed.

    `quanta` is what one molecule adds to a gene's value: 1 for UMI counts.
    """

    types: pd.Index[str]
    n_cells: Array
    means: Array
    variances: Array
    quanta: Array

    def subset(self, genes: Array, types: Array) -> Profiles:
        """Keep the genes and the types of two masks."""
        means, variances = self.means[genes][:, types], self.variances[genes][:, types]
        return Profiles(
            self.types[types], self.n_cells[types], means, variances, self.quanta[genes]
        )

    @cached_property
    def sizes(self) -> Array:
        """Each type's mean total."""
        return self.means.sum(axis=0)

    @cached_property
    def resolution(self) -> Array:
        """The share of a type's RNA that one molecule among all its cells stands for."""
        return self.quanta[:, None] / (self.sizes * self.n_cells)

    @cached_property
    def _pseudo(self) -> Array:
        """Half a molecule, or less for a gene that is rarer than that in the whole reference."""
        overall = self.means @ self.n_cells / (self.sizes @ self.n_cells)
        return 0.5 * np.minimum(self.resolution, overall[:, None])

    @cached_property
    def shares(self) -> Array:
        """Each gene's share of a type's RNA. It is above zero if any type has the gene."""
        return np.maximum(self.means / self.sizes, self._pseudo)

    @cached_property
    def errors(self) -> Array:
        """The sampling variances of `shares`."""
        return self.variances / (self.n_cells * self.sizes**2) + self._pseudo * self.resolution

    def alike(self) -> list[tuple[int, int]]:
        """List the pairs of types whose profiles differ by no more than sampling explains."""
        shares, spreads, resolution = (
            np.ascontiguousarray(table.T)
            for table in (self.shares, self.variances / self.sizes**2, self.resolution)
        )
        pairs = []
        for a, b in combinations(range(len(shares)), 2):
            n, m = self.n_cells[a], self.n_cells[b]
            common = (n * shares[a] + m * shares[b]) / (n + m)
            seen = np.flatnonzero(common > _EXPECTED * np.maximum(resolution[a], resolution[b]))
            # Pooled variances, as for one type: a small type's own are too unsure.
            errors = np.maximum(
                spreads[a, seen] / m + spreads[b, seen] / n,
                common[seen] * (resolution[a, seen] + resolution[b, seen]),
            )
            squares = (shares[a, seen] - shares[b, seen]) ** 2 / errors
            overall = squares.sum() > len(seen) + _OVERALL_SCORE * np.sqrt(2 * len(seen))
            if not overall and np.count_nonzero(squares > _GENE_SCORE**2) < 2:
                pairs.append((a, b))
        return pairs


@dataclass(frozen=True)
class Solution:
    """One sample's `cells` of each type, in any unit, their covariance, and if the fit settled."""

    cells: Array
    covariance: Array | None
    converged: bool


class Solver(Protocol):
    """A method of fitting. `weights` is above zero for its markers."""

    weights: Array

    def solve(self, sample: Array, count: Array, covariance: bool) -> Solution:
        """Fit the markers' values. `count` is what one read adds to each, or 0 if unknown."""


def sandwich(slopes: Array, weights: Array, residuals: Array) -> Array:
    """Return the covariance that resampling the genes would give a weighted fit.

    `slopes` is types x genes.
    """
    weighted = slopes * weights
    inverse = np.linalg.pinv(weighted @ slopes.T, hermitian=True)
    weighted *= residuals
    return inverse @ (weighted @ weighted.T) @ inverse
