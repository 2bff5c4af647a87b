"""The types' profiles on the genes shared with the bulk, and how well each value is known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Protocol

import numpy as np

from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.core.block import Array

TOTAL = 1e6
"""Each bulk sample is scaled to this sum over the usable genes."""
FLOOR = 3.0
"""On that scale, the least that is added to a value before its logarithm is taken."""

_DISTINCT_SCORE = 4.5  # Standard errors. Of 20,000 genes that don't differ, 0.1 reach it.
_DISTINCT_GENES = 2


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
        return self.means / self.sizes + self._pseudo

    @cached_property
    def errors(self) -> Array:
        """The sampling variances of `shares`."""
        return self.variances / (self.n_cells * self.sizes**2) + self._pseudo * self.resolution

    def require_distinct(self) -> None:
        """Refuse types whose profiles differ by no more than sampling explains."""
        shares = np.ascontiguousarray(self.shares.T)
        errors = np.ascontiguousarray(np.maximum(self.errors, self.shares * self.resolution).T)
        alike = []
        for a, b in combinations(range(len(shares)), 2):
            differing = (shares[a] - shares[b]) ** 2 > _DISTINCT_SCORE**2 * (errors[a] + errors[b])
            if np.count_nonzero(differing) < min(_DISTINCT_GENES, len(differing) / 1000):
                alike.append(f"{self.types[a]} and {self.types[b]}")
        if alike:
            raise InputError(
                f"The cell types {listing(alike)} can't be told apart: on the {len(shares[0]):,} "
                "usable genes their profiles differ by no more than noise. Give such types one "
                "label, or leave out a rare one with `min_cells` (--min-cells)."
            )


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
