"""The Markov chain. Genes are pairs (log mu, log delta), and cells are pairs (phi, log nu)."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from cellnorm.core.parallel import vector_kernel
from cellnorm.core.progress import track
from cellnorm.methods.basics.approximate import approximate
from cellnorm.methods.basics.likelihood import Nodes
from cellnorm.methods.basics.problem import PRIOR_VARIANCE
from cellnorm.methods.basics.proposals import WALK, Moments, Pairs, Walk
from cellnorm.methods.basics.simd import exp, log
from cellnorm.methods.basics.technical import Technical
from cellnorm.methods.basics.trend import DEGREES, Trend, basis

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.basics.approximate import Fit
    from cellnorm.methods.basics.likelihood import CellLikelihood, GeneLikelihood
    from cellnorm.methods.basics.problem import Problem

_REFITS = (0.25, 1.0)  # Of the warm-up. Each uses the sweeps since the one before.
_X_STEPS, _Y_STEPS = 3, 2  # Fresh proposals for each gene in a sweep.
_N_BENDS = 2  # The directions of the trend that mix worst.
_REACH, _MARGIN = 8.0, 0.3  # The nodes span each u's mean, +- this many deviations and a margin.


def sample(
    problem: Problem, batches: Array, n_warmup: int, n_draws: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the draws of each parameter in float32, by their names in `Draws`."""
    quicker = np.random.Generator(np.random.SFC64(rng.integers(2**63, size=4)))
    chain = _Chain(problem, batches, quicker)
    refits, window = [round(share * n_warmup) for share in _REFITS], []
    draws = {
        name: np.empty((n_draws, *np.shape(values)), dtype=np.float32)
        for name, values in chain.parameters().items()
    }
    for sweep in track(range(n_warmup + n_draws), n_warmup + n_draws, "Sampling"):
        if sweep == n_warmup:
            chain.ridge.frozen = chain.bending.frozen = chain.widening.frozen = True
        chain.sweep(sweep)
        if sweep >= n_warmup:
            for name, values in chain.parameters().items():
                draws[name][sweep - n_warmup] = values
            continue
        window.append(chain.coordinates())
        if sweep + 1 in refits:
            chain.refit(*map(np.array, zip(*window, strict=True)))
            window = []
    return draws if problem.trend is None else {**draws, "centres": problem.trend.centres}


class _Chain:
    """It starts from the approximate fit, which also gives the first proposals.

    The counts fix only mu times the size factor. So the proposals for genes are fitted to log mu
    plus the level of the cells, and those for cells to log nu plus the level of the genes.
    """

    def __init__(self, problem: Problem, batches: Array, rng: np.random.Generator) -> None:
        fit = approximate(problem)
        self.problem, self.rng, self.trend = problem, rng, fit.trend
        self.prior_mean, self.spiked = problem.prior_mean, problem.spikes is not None
        self.spike_totals = (
            np.zeros(len(batches)) if problem.spikes is None else problem.spikes.totals
        )
        self.molecules = 0.0 if problem.spikes is None else problem.spikes.molecules
        self.weights = 1 / fit.m.variance / (1 / fit.m.variance).sum()
        self.genes, self.cells = self._first_genes(fit), self._first_cells(fit)
        self.technical = Technical(batches, rng)
        self.u_reach = _REACH * np.sqrt(fit.u.variance) + _MARGIN
        self._cover(self._u())
        self.terms = self._terms(self.genes.x)

        # Along the ridge, the uncertain genes make up for what the precise ones add to the sum.
        self.direction, variance = np.ones(len(fit.m.mode)), fit.m.variance[problem.tied]
        if self.spiked:
            self.ridge = Walk(WALK / np.sqrt(self.spike_totals.sum() + 2 * len(self.direction)))
        else:
            self.direction[problem.tied] -= variance / variance.mean()
            self.ridge = Walk(WALK * np.sqrt(variance.sum()) / len(variance))

        self.bending, self.widening = Walk(WALK / np.sqrt(_N_BENDS)), Walk(0.1)
        if fit.trend is not None:
            self.pull, marginal, known = fit.trend_information(fit.trend)
            self.bends = linalg.eigh(known, marginal)[1][:, -_N_BENDS:]

    def sweep(self, number: int) -> None:
        """Update every parameter."""
        genes, cells, u = self.genes, self.cells, self._u()
        likelihood, level = self.problem.likelihood.of_genes(self.nodes, u), u.mean()
        genes.aim(partial(self._gene_density, likelihood, self.trend))
        for _ in range(_X_STEPS):
            genes.move_x(walk=False, offset=level)
        for _ in range(_Y_STEPS):
            genes.move_y(walk=False, x_offset=level)
        if number % 2:
            genes.move_x(walk=True)
        elif number % 4:
            genes.move_y(walk=True)
        if self.trend is not None:
            (self._bend_trend if number % 2 else self._widen_errors)(likelihood, self.trend)
        if self.spiked or not number % 2:  # Without spike-ins, the ridge is short.
            self._move_along_ridge(likelihood, u)
        if self.trend is not None:
            self.terms = self._terms(genes.x)
            self.trend = self.trend.drawn(self.terms, genes.y, self.rng)

        counts = self.problem.likelihood.of_cells(self.nodes, genes.x, genes.y)
        cells.aim(partial(self._cell_density, counts))
        for walk in (False, True, False) if self.spiked else ():
            cells.move_x(walk=walk)
        for walk in (False, True):
            cells.move_y(walk=walk, offset=float(self.weights @ genes.x))
        self.technical.move(cells.y)

    def parameters(self) -> dict[str, Any]:
        """Return the current draw."""
        y, log_nu = self.genes.y, self.cells.y
        values = {"mu": np.exp(self.genes.x), "delta": np.exp(y), "nu": np.exp(log_nu)}
        values["s"] = np.exp(log_nu - self.technical.zeta)
        values["theta"] = np.exp(self.technical.log_theta)
        if self.spiked:
            values["phi"] = self.cells.x
        if (trend := self.trend) is not None:
            values |= {"epsilon": y - trend.beta @ self.terms, "beta": trend.beta}
            values["sigma2"] = np.array([trend.sigma2])
        return values

    def coordinates(self) -> tuple[Array, ...]:
        """Return the current point as `refit` takes it."""
        genes, cells, u = self.genes, self.cells, self._u()
        levelled = cells.y + self.weights @ genes.x
        return genes.x + u.mean(), genes.y.copy(), cells.x.copy(), levelled, u

    def refit(self, m: Array, y: Array, phi: Array, log_nu: Array, u: Array) -> None:
        """Fit the proposals and the nodes to stacked `coordinates`."""
        self.genes.tune(self.genes.moments.refitted(m, y))
        self.cells.tune(self.cells.moments.refitted(phi, log_nu))
        self._cover(u)

    def _u(self) -> Array:
        return np.log(self.cells.x) + self.cells.y

    def _cover(self, u: Array) -> None:
        self.nodes = Nodes((u - self.u_reach).min(), (u + self.u_reach).max())

    def _terms(self, m: Array) -> Array:
        return np.zeros((0, len(m))) if self.trend is None else basis(m, self.trend.centres)

    def _first_genes(self, fit: Fit) -> Pairs:
        (y, variance), m = fit.y.moments(), fit.m.mean
        moments = Moments(m + fit.u.mode.mean(), fit.m.variance, y.copy(), 0 * y, variance)
        return Pairs(m, y, moments, self.problem.tied, self.rng)

    def _first_cells(self, fit: Fit) -> Pairs:
        nu, variance = fit.prior.capture(fit.u.mode), fit.u.variance
        phi = np.exp(fit.u.mode) / nu
        phi /= phi.mean()
        # With phi held, spike-ins and counts both measure nu.
        share = 1 / (1 + variance * self.spike_totals)
        intercept = np.log(nu) + share * np.log(phi) + self.weights @ fit.m.mean
        phi_variance = phi**2 * (variance + 1 / (self.spike_totals + 1))
        moments = Moments(phi.copy(), phi_variance, intercept, -share, variance * share, True)
        return Pairs(phi, np.log(nu), moments, np.ones(len(nu), dtype=bool), self.rng)

    def _gene_density(
        self, counts: GeneLikelihood, trend: Trend | None, m: Array, y: Array, shift: float = 0.0
    ) -> Array:
        value = counts(m, y, shift)
        if trend is None:
            _add_gene_priors(value, m, self.prior_mean, y, 0.0)
        else:
            _add_gene_priors(value, m, self.prior_mean, y - trend(m), trend.sigma2)
        return value

    def _cell_density(self, counts: CellLikelihood, phi: Array, log_nu: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):  # A phi under 0 is then rejected.
            return counts(np.log(phi) + log_nu) + self._capture_density(log_nu)

    def _capture_density(self, log_nu: Array) -> Array:
        return _capture_density(log_nu, self.technical.zeta, self.spike_totals, self.molecules)

    def _move_along_ridge(self, counts: GeneLikelihood, u: Array) -> None:
        """Raise the means and lower every nu."""
        genes, cells = self.genes, self.cells
        step = self.ridge.step * self.rng.standard_normal()
        m, log_nu = genes.x + step * self.direction, cells.y - step
        value = self._gene_density(counts, self.trend, m, genes.y, -step)
        gain = (self._capture_density(log_nu) - self._capture_density(cells.y)).sum()
        inside = self.nodes.low <= u.min() - step and u.max() - step <= self.nodes.high
        if accepted := inside and genes.move_all(m, genes.y, value, gain):
            cells.y = log_nu
        self.ridge.learn(accepted)

    # Where counts say little of y, the Gibbs step and the genes hold each other in place. The next
    # two steps move the trend, and each y as far as it depends on the trend.

    def _bend_trend(self, counts: GeneLikelihood, trend: Trend) -> None:
        change = self.bends @ (self.bending.step * self.rng.standard_normal(_N_BENDS))
        y = self.genes.y + self.pull * (change @ self._terms(self.genes.x))
        bent = Trend(trend.centres, trend.beta + change, trend.sigma2)
        self.bending.learn(self._try_trend(counts, trend, bent, y, 0.0))

    def _widen_errors(self, counts: GeneLikelihood, trend: Trend) -> None:
        step = self.widening.step * self.rng.standard_normal()
        fitted, logs = trend(self.genes.x), step * self.pull
        y = fitted + (self.genes.y - fitted) * np.exp(logs)
        wider = Trend(trend.centres, trend.beta, trend.sigma2 * np.exp(2 * step))
        self.widening.learn(self._try_trend(counts, trend, wider, y, logs.sum()))

    def _try_trend(
        self, counts: GeneLikelihood, old: Trend, new: Trend, y: Array, log_jacobian: float
    ) -> bool:
        m, gain = self.genes.x, new.log_prior(len(y)) - old.log_prior(len(y)) + log_jacobian
        if accepted := self.genes.move_all(m, y, self._gene_density(counts, new, m, y), gain):
            self.trend = new
        return accepted


@vector_kernel
def _add_gene_priors(value: Array, m: Array, mean: Array, errors: Array, sigma2: float) -> None:
    """`sigma2` is 0 without the regression; `errors` are then log delta itself."""
    for i in range(len(m)):
        value[i] -= (m[i] - mean[i]) ** 2 / (2 * PRIOR_VARIANCE)
        if sigma2:
            value[i] -= (DEGREES + 1) / 2 * log(1 + errors[i] ** 2 / (DEGREES * sigma2))
        else:
            value[i] -= errors[i] ** 2 / (2 * PRIOR_VARIANCE)


@vector_kernel
def _capture_density(log_nu: Array, zeta: Array, spike_totals: Array, molecules: float) -> Array:
    """The spike-ins' Poisson likelihood and the prior on s, which follows nu."""
    out = np.empty(len(log_nu))
    for j in range(len(log_nu)):
        out[j] = (spike_totals[j] + 1) * log_nu[j] - exp(log_nu[j]) * (molecules + exp(-zeta[j]))
    return out
