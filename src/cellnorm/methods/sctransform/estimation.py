"""One model, from its drawn cells to the parameters of every gene."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.counts import Counts
from cellnorm.methods.sctransform.regression import Design, Parameters, fit_v1, fit_v2
from cellnorm.methods.sctransform.regularization import find_outliers, require_genes, smooth
from cellnorm.methods.sctransform.sampling import draw_genes
from cellnorm.methods.sctransform.summary import Summary

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block

_POISSON_MEAN = 1e-3
_POISSON_RATIO = 1e-3


@dataclass(frozen=True)
class Estimate:
    """Every gene's parameters.

    Attributes
    ----------
    regularized
        Smoothed, or those of a Poisson model for a gene that is not `fitted`.
    raw
        NaN for a gene that was not drawn.
    outlier
        Whether the gene was drawn, and its raw fit then kept out of the smoothing.
    """

    regularized: Parameters
    raw: Parameters
    fitted: Array
    outlier: Array


@dataclass(frozen=True)
class Problem:
    """All that one model needs, but for the counts of its drawn cells.

    Attributes
    ----------
    summary, mean_depth
        Of all the model's cells. The groups of `summary` are the batches.
    design
        Of the drawn cells.
    """

    summary: Summary
    mean_depth: float
    design: Design
    flavor: str
    min_cells: int
    n_genes: int | None
    bw_adjust: float
    rng: np.random.Generator

    @property
    def fitted(self) -> Array:
        """Whether each gene is seen in enough cells."""
        return self.summary.n_detected >= self.min_cells

    def solve(self, block: Block) -> Estimate:
        """Draw genes, fit them and regularize."""
        drawn = self.summary
        if block.n_cells < self.summary.n_cells:
            drawn = Summary.of(Counts.trusted(block), self.design.batches, len(drawn.sizes))
        genes = self.choose_genes(drawn)
        return self.regularize(genes, self.regress(block, genes, drawn), drawn)

    def choose_genes(self, drawn: Summary) -> Array:
        """Return the genes to regress, in the order of their drawing."""
        usable = (drawn.n_detected >= self.min_cells) & drawn.in_every_group
        kind = f"seen in {self.min_cells} or more cells"
        kind += " and in every batch" if len(drawn.sizes) > 1 else ""
        if self.flavor == "v2":
            usable &= self.summary.excess > 0
            kind += ", with a variance above the mean"
        genes = np.flatnonzero(usable)
        require_genes(len(genes), kind)
        if self.n_genes and self.n_genes < len(genes):
            return genes[draw_genes(self.summary.abundance[genes], int(self.n_genes), self.rng)]
        return genes

    def regress(self, block: Block, genes: Array, drawn: Summary) -> Parameters:
        """Return the raw fits of the given genes."""
        if self.flavor == "v1":
            return fit_v1(block.select(genes), self.design)
        raw = fit_v2(block.select(genes), self.design, drawn.select(genes))
        overall = self.summary.select(genes)
        poisson = overall.means**2 / overall.excess < _POISSON_RATIO * raw.thetas
        return Parameters(np.where(poisson, np.inf, raw.thetas), raw.coefficients)

    def regularize(self, genes: Array, raw: Parameters, drawn: Summary) -> Estimate:
        """Set outliers aside, and smooth the other raw fits over all fitted genes."""
        summary, fitted, found = self.summary, self.fitted, raw.finite
        outlier, poisson = ~found, ~fitted
        outlier[found] = find_outliers(raw.select(found), summary.select(genes[found]))
        if self.flavor == "v2" and len(summary.sizes) == 1:
            outlier |= np.isinf(raw.thetas)
            poisson |= (summary.excess <= 0) | (summary.means < _POISSON_MEAN)
        usable = ~outlier & ~poisson[genes]
        support = summary.select(genes[usable]), drawn.select(genes[usable])
        smoothed = smooth(raw.select(usable), *support, summary.select(~poisson), self.bw_adjust)

        blank = np.full((*raw.coefficients.shape[:2], len(fitted)), np.nan)
        everywhere = Parameters(blank[0, 0].copy(), blank)
        regularized = self._poisson(blank.shape)
        places = (everywhere, genes[found], raw.select(found)), (regularized, ~poisson, smoothed)
        for whole, where, part in places:
            whole.thetas[where], whole.coefficients[:, :, where] = part.thetas, part.coefficients
        flagged = np.zeros(len(fitted), dtype=bool)
        flagged[genes] = outlier
        return Estimate(regularized, everywhere, fitted, flagged)

    def _poisson(self, shape: tuple[int, ...]) -> Parameters:
        """Give each gene its share of the counts of the fitted genes."""
        means = self.summary.means
        coefficients = np.zeros(shape)
        with np.errstate(divide="ignore"):
            depth = self.mean_depth * means[self.fitted].sum() / means.sum()
            coefficients[:, 0], coefficients[:, 1] = np.log(means / depth), 1
        return Parameters(np.full(len(means), np.inf), coefficients)
