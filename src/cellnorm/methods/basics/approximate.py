"""The deterministic fit: Newton steps for means and size factors, grids for over-dispersion."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from cellnorm.core.parallel import vector_kernel
from cellnorm.methods.basics.likelihood import HIGHEST_Y, LOWEST_Y, CellLikelihood, Nodes
from cellnorm.methods.basics.problem import PRIOR_VARIANCE
from cellnorm.methods.basics.products import Products
from cellnorm.methods.basics.trend import DEGREES, basis

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array, Block
    from cellnorm.methods.basics.likelihood import GeneLikelihood
    from cellnorm.methods.basics.problem import Problem, Spikes
    from cellnorm.methods.basics.trend import Trend

_MAX_ROUNDS = 40
_TOLERANCE = 0.005  # The largest move in a last round, in posterior standard deviations.
_TREND_STEPS = 5
_BINS, _BIN_SPAN = 33, 6.0  # Of each gene's grid, and its standard deviations to either side.
_STENCIL = 0.02
_STEPS_FOR_NEW_CELLS = 10


@dataclass(frozen=True)
class Peak:
    """Nearly normal posteriors. `lean` is the mean less the mode."""

    mode: Array
    variance: Array
    lean: Array

    @classmethod
    def towards(cls, density: Callable[[Array], Array], x: Array, limit: float) -> Self:
        """Take one Newton step from `x`, no longer than `limit`."""
        h = _STENCIL
        far_left, left, middle, right, far_right = (density(x + k * h) for k in range(-2, 3))
        near, far = right - left, far_right - far_left
        variance = 1 / np.maximum((2 * middle - left - right) / h**2, 1.0)
        step = np.clip(variance * (8 * near - far) / (12 * h), -limit, limit)
        return cls(x + step, variance, variance**2 * (far - 2 * near) / (4 * h**3))

    @property
    def mean(self) -> Array:
        """The mean, to the first order in the skewness."""
        return self.mode + self.lean

    @property
    def median(self) -> Array:
        """The median, to the first order in the skewness."""
        return self.mode + 2 * self.lean / 3

    def moved(self, shift: float) -> Peak:
        """Add a constant."""
        return replace(self, mode=self.mode + shift)


@dataclass(frozen=True)
class Grid:
    """Each gene's posterior as the `masses` (bins x genes) of equal bins from `low` to `high`."""

    low: Array
    high: Array
    masses: Array

    @classmethod
    def even(cls, low: Array, high: Array) -> Self:
        """Spread the mass evenly over the part of each range that the model allows."""
        masses = np.full((_BINS, len(low)), 1 / _BINS)
        return cls(np.maximum(low, LOWEST_Y), np.minimum(high, HIGHEST_Y), masses)

    @property
    def points(self) -> Array:
        """The middle of each bin."""
        return self.low + (np.arange(_BINS)[:, None] + 0.5) * ((self.high - self.low) / _BINS)

    def moments(self) -> tuple[Array, Array]:
        """Return the means and variances. Each bin's own width keeps a variance above 0."""
        points = self.points
        mean = np.einsum("ki,ki->i", self.masses, points)
        variance = np.einsum("ki,ki->i", self.masses, (points - mean) ** 2)
        return mean, variance + ((self.high - self.low) / _BINS) ** 2 / 12

    def quantiles(self, levels: Array) -> Array:
        """Invert each gene's distribution function at the levels in its column."""
        genes = np.arange(len(self.low))
        below = np.vstack([np.zeros(len(genes)), self.masses.cumsum(axis=0)]) + 2 * genes
        edges = np.linspace(self.low, self.high, _BINS + 1)
        return np.interp((levels + 2 * genes).T, below.T.ravel(), edges.T.ravel()).T


@dataclass(frozen=True)
class CellPrior:
    """The prior on size factors when theta is 0.

    `tension` is the multiplier that holds the mean of phi at 1 against the priors on mu.
    """

    spikes: Spikes | None
    tension: float = 1.0

    def capture(self, u: Array) -> Array:
        """Return the likeliest nu for each log size factor."""
        if self.spikes is None:
            return np.exp(u)
        counts, molecules = self.spikes.totals, self.spikes.molecules
        root = np.sqrt(np.maximum(counts**2 + 4 * molecules * self.tension * np.exp(u), 0))
        return (counts + root) / (2 * molecules)

    def step(self, likelihood: CellLikelihood, u: Array) -> Peak:
        """Take a Newton step towards each cell's mode."""
        rate = 1.0 if self.spikes is None else self.tension / self.capture(u)
        u = np.clip(u, likelihood.nodes.low + 3 * _STENCIL, likelihood.nodes.high - 3 * _STENCIL)
        return Peak.towards(lambda u: likelihood(u) + u - rate * np.exp(u), u, 0.5)


@dataclass(frozen=True)
class Fit:
    """The posteriors of log mu, log delta and the log size factors."""

    m: Peak
    y: Grid
    u: Peak
    trend: Trend | None
    prior: CellPrior
    converged: bool

    def trend_information(self, trend: Trend) -> tuple[Array, Array, Array]:
        """Return how far each y follows a change in the trend, from 0 to 1, and beta's precision.

        The first precision is the posterior's; the second would hold if every y were known.
        """
        pull = np.minimum(self.y.moments()[1] * (DEGREES - 2) / (trend.sigma2 * DEGREES), 1)
        terms = basis(self.m.mode, trend.centres)
        per_gene = terms * (DEGREES + 1) / (DEGREES + 3)
        marginal, known = (
            ((per_gene * share) @ terms.T + np.eye(len(terms))) / trend.sigma2
            for share in (1 - pull, 1)
        )
        return pull, marginal, known


def approximate(problem: Problem) -> Fit:
    """Alternate between genes and cells until neither moves."""
    n_genes, prior, trend = len(problem.rough_m), CellPrior(problem.spikes), problem.trend
    m, u = (Peak(x, np.ones_like(x), np.zeros_like(x)) for x in (problem.rough_m, problem.rough_u))
    y, reach = np.full(n_genes, -1.0), np.full(n_genes, np.inf)
    for _ in range(_MAX_ROUNDS):
        old_u, old_y = u.mode, y
        nodes = Nodes(old_u.min() - 1, old_u.max() + 1)
        genes = problem.likelihood.of_genes(nodes, old_u)
        centre = _tilted_prior(problem, m.mean, old_u)
        m = Peak.towards(partial(_density_of_mean, genes, centre, y), m.mode, 1.0)
        grid, trend = _dispersions(genes, m.mode, Grid.even(y - reach, y + reach), trend)
        y, variance = grid.moments()
        reach = _BIN_SPAN * np.sqrt(variance)
        cells = problem.likelihood.of_cells(nodes, m.mode, y)
        u = prior.step(cells, prior.step(cells, old_u).mode)
        shift, prior = _scale(problem, m.mean, u.mode)
        m, u = m.moved(shift), u.moved(-shift)
        moves = np.r_[(u.mode - old_u) ** 2 / u.variance, (y - old_y) ** 2 / variance]
        if converged := moves.max() < _TOLERANCE**2:
            break
    return Fit(m, grid, u, trend, prior, bool(converged))


def place_cells(block: Block, nodes: Nodes, m: Array, y: Array, prior: CellPrior) -> Peak:
    """Find the log size factors of cells that the genes were not fitted to."""
    totals = block.cell_totals(np.ones(block.n_genes))
    likelihood = CellLikelihood.of(Products([replace(block, start=0)]), totals, nodes, m, y)
    peak = prior.step(likelihood, np.log(totals / np.exp(m).sum()))
    for _ in range(_STEPS_FOR_NEW_CELLS):
        peak = prior.step(likelihood, peak.mode)
    return peak


def _tilted_prior(problem: Problem, m: Array, u: Array) -> Array:
    """Move the tied genes' prior means by the multiplier of the constraint on their average."""
    excess = (m - problem.prior_mean).sum() + PRIOR_VARIANCE * (1 - np.exp(u)).sum()
    return problem.prior_mean + problem.tied * excess / max(problem.tied.sum(), 1)


def _density_of_mean(genes: GeneLikelihood, prior_mean: Array, y: Array, m: Array) -> Array:
    return genes(m, y) - (m - prior_mean) ** 2 / (2 * PRIOR_VARIANCE)


def _dispersions(
    genes: GeneLikelihood, m: Array, grid: Grid, trend: Trend | None
) -> tuple[Grid, Trend | None]:
    """Weigh the grid's bins, and fit the trend to them."""
    points = grid.points
    logs = np.array([genes(m, y) for y in points])
    # Integrating over m, and not just fixing it, undoes the bias of a variance about a fitted mean.
    n_cells = genes.cells_at_nodes.sum()
    expected = np.exp(m) * (genes.cells_at_nodes @ genes.factors)
    logs -= np.log(1 / PRIOR_VARIANCE + expected / (1 + np.exp(points) * expected / n_cells)) / 2
    if trend is None:
        logs -= points**2 / (2 * PRIOR_VARIANCE)
    masses = np.exp(logs - logs.max(axis=0))
    if trend is not None:
        terms = basis(m, trend.centres)
        for _ in range(_TREND_STEPS):
            moments = _expectations(masses, points, trend.beta @ terms, trend.sigma2)
            trend = trend.improved(terms, *moments)
        masses /= (DEGREES + (points - trend(m)) ** 2 / trend.sigma2) ** 3
    return replace(grid, masses=masses / masses.sum(axis=0)), trend


def _scale(problem: Problem, m: Array, u: Array) -> tuple[float, CellPrior]:
    """Return what to move from every u to every m, so that the model's constraint holds."""
    if problem.spikes is None:
        return float((problem.rough_m - m)[problem.tied].mean()), CellPrior(None)
    from scipy.optimize import brentq

    excess = (m - problem.prior_mean).sum()

    def prior(shift: float) -> CellPrior:
        return CellPrior(problem.spikes, 1 + (excess + len(m) * shift) / (PRIOR_VARIANCE * len(u)))

    def log_mean_phi(shift: float) -> float:
        return np.log(np.mean(np.exp(u - shift) / prior(shift).capture(u - shift)))

    shift = brentq(log_mean_phi, -30, 30)
    return shift, prior(shift)


@vector_kernel
def _expectations(likelihood: Array, points: Array, trend: Array, sigma2: float) -> Array:
    """Average what `Trend.improved` needs over each gene's posterior."""
    n = len(trend)
    total, weights, pulls, squares = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    for k in range(len(points)):
        masses, y = likelihood[k], points[k]
        for i in range(n):
            error = y[i] - trend[i]
            weight = (DEGREES + 1) / (DEGREES + error * error / sigma2)
            mass = masses[i] * weight * weight * weight  # Student's, at 5 degrees of freedom.
            total[i] += mass
            weights[i] += mass * weight
            pulls[i] += mass * weight * error
            squares[i] += mass * (weight * error) ** 2
    out = np.empty((3, n))
    for i in range(n):
        out[0, i], out[1, i] = weights[i] / total[i], pulls[i] / total[i]
        out[2, i] = squares[i] / total[i]
    return out
