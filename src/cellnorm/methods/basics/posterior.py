"""One group's posterior, as draws or as an approximation that can make draws."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellnorm.methods.basics.approximate import Grid
from cellnorm.methods.basics.trend import basis
from cellnorm.numerics.chains import medians, summarize

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.basics.approximate import Fit

GENE_PARAMETERS = ("mu", "delta", "epsilon")
CELL_PARAMETERS = ("size_factor", "phi", "nu", "s")

_LEVELS = np.array([[0.5], [0.025], [0.975]])
_NORMAL_QUANTILES = np.array([[0.0], [-1.959964], [1.959964]])
_LEAST_DETECTED = 2  # Cells, for a gene's over-dispersion to say more than the trend does.
_LEAST_MEAN = 1.0  # Of the genes that set the offset between groups.
_LEAST_ABUNDANT = 50  # Genes, where fewer reach that mean.


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """What both kinds of posterior hold.

    Attributes
    ----------
    cells, genes
        Positions among the model's cells and genes.
    n_detected
        The number of cells in which each gene has a count.
    centres
        Those of the trend's bumps, or `None` without the regression.
    """

    cells: Array
    genes: Array
    n_detected: Array
    centres: Array | None = None

    def record(self) -> dict[str, Any]:
        """Return the fields that are set, to be saved."""
        values = {part.name: getattr(self, part.name) for part in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def blank(self, parameter: str) -> Array:
        """Whether each gene was seen too seldom for a parameter to be reported."""
        follows_trend = self.centres is not None and parameter in ("delta", "epsilon")
        return (self.n_detected < _LEAST_DETECTED) & follows_trend


@dataclass(frozen=True, kw_only=True)
class Draws(Posterior):
    """Draws in rows, on the group's own scale. A parameter that the model lacks is `None`.

    Attributes
    ----------
    mu, delta, epsilon
        Each gene's mean, over-dispersion, and residual over-dispersion.
    nu, s, phi
        Each cell's capture efficiency, its expectation, and the cell's relative mRNA content.
    theta
        The technical over-dispersion of each batch that is named in `batch_names`.
    batches
        The position of each cell's batch among them.
    beta, sigma2
        The trend's coefficients, and the squared scale of its errors.
    """

    mu: Array
    delta: Array
    nu: Array
    epsilon: Array | None = None
    phi: Array | None = None
    s: Array | None = None
    theta: Array | None = None
    batches: Array | None = None
    batch_names: Array | None = None
    beta: Array | None = None
    sigma2: Array | None = None

    @property
    def size_factor(self) -> Array:
        """Draws of what divides each cell's counts."""
        return self.nu if self.phi is None else self.phi * self.nu

    @property
    def spiked(self) -> bool:
        """Whether the fit had spike-ins."""
        return self.phi is not None

    @property
    def sampled(self) -> bool:
        """Whether a chain made these draws. If not, they are independent."""
        return self.theta is not None

    def summary(self, parameter: str, *, diagnose: bool = True) -> pd.DataFrame | None:
        """Return a parameter's medians, shortest 95% intervals and diagnostics."""
        values = getattr(self, parameter)
        return None if values is None else summarize(values, diagnose=diagnose)


@dataclass(frozen=True, kw_only=True)
class Approximation(Posterior):
    """Normal posteriors for log mu and the log size factors, and a grid for each log delta.

    Attributes
    ----------
    m, u, log_nu
        Medians in the first row, and standard deviations in the second.
    y_range, y_masses
        The grid.
    beta, beta_root
        The trend's coefficients, and a square root of their covariance.
    pull
        How far each log delta follows a change in the trend, from 0 to 1.
    seed
        For `draws`, so that a model always gives the same tests.
    """

    m: Array
    y_range: Array
    y_masses: Array
    u: Array
    seed: int
    log_nu: Array | None = None
    beta: Array | None = None
    beta_root: Array = field(default_factory=lambda: np.zeros((0, 0)))
    pull: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, fit: Fit, **known: Any) -> Self:
        """Take the genes' part of a fit."""
        if (trend := fit.trend) is not None:
            pull, precision, _ = fit.trend_information(trend)
            root = np.linalg.cholesky(np.linalg.inv(precision))
            known |= {"centres": trend.centres, "beta": trend.beta, "beta_root": root, "pull": pull}
        return cls(
            m=np.array([fit.m.median, np.sqrt(fit.m.variance)]),
            y_range=np.array([fit.y.low, fit.y.high]),
            y_masses=fit.y.masses,
            **known,
        )

    @property
    def spiked(self) -> bool:
        """Whether the fit had spike-ins."""
        return self.log_nu is not None

    @property
    def mu(self) -> Array:
        """The medians, as one draw."""
        return np.exp(self.m[:1])

    def summary(self, parameter: str, *, diagnose: bool = False) -> pd.DataFrame | None:
        """Return a parameter's medians and central 95% intervals. No chain needs diagnosis."""
        if parameter == "delta":
            values = np.exp(self._grid.quantiles(_LEVELS))
        elif parameter == "epsilon" and self.beta is not None:
            values = self._residual_quantiles()
        elif (normal := self._normal(parameter)) is not None:
            values = np.exp(normal[0] + _NORMAL_QUANTILES * normal[1])
        else:
            return None
        return pd.DataFrame(values.T, columns=["median", "lower", "upper"])

    def draws(self, n_draws: int) -> Draws:
        """Draw the genes' parameters. The cells' are their medians, in one row."""
        rng = np.random.default_rng(self.seed)
        mu, delta, epsilon = np.empty((3, n_draws, len(self.genes)), dtype=np.float32)
        levels = (np.arange(n_draws)[:, None] + 0.5) / n_draws
        y = rng.permuted(self._grid.quantiles(levels), axis=0)
        trend: dict[str, Any] = {}
        if self.beta is not None:
            fitted = self.beta @ self._terms(self.m[0])
            beta = self.beta + rng.standard_normal((n_draws, len(self.beta))) @ self.beta_root.T
            trend = {"centres": self.centres, "beta": beta, "epsilon": epsilon}
        for k in range(n_draws):
            m = self.m[0] + self.m[1] * rng.standard_normal(len(self.genes))
            if trend:
                drawn = beta[k] @ self._terms(m)
                y[k] += self.pull * (drawn - fitted)
                epsilon[k] = y[k] - drawn
            mu[k], delta[k] = np.exp(m), np.exp(y[k])
        nu = np.exp((self.u if self.log_nu is None else self.log_nu)[:1])
        phi = None if self.log_nu is None else np.exp(self.u[:1]) / nu
        places = {"cells": self.cells, "genes": self.genes, "n_detected": self.n_detected}
        return Draws(mu=mu, delta=delta, nu=nu, phi=phi, **places, **trend)

    @property
    def _grid(self) -> Grid:
        return Grid(self.y_range[0], self.y_range[1], self.y_masses)

    def _terms(self, m: Array) -> Array:
        assert self.centres is not None
        return basis(m, self.centres)

    def _normal(self, parameter: str) -> Array | None:
        if self.log_nu is None:
            return {"mu": self.m, "size_factor": self.u, "nu": self.u}.get(parameter)
        phi = np.array([self.u[0] - self.log_nu[0], np.hypot(self.u[1], self.log_nu[1])])
        return {"mu": self.m, "size_factor": self.u, "nu": self.log_nu, "phi": phi}.get(parameter)

    def _residual_quantiles(self) -> Array:
        y, terms = self._grid.quantiles(_LEVELS), self._terms(self.m[0])
        doubt = (1 - self.pull) * np.linalg.norm(self.beta_root.T @ terms, axis=0)
        reach = np.hypot(y - y[0], _NORMAL_QUANTILES * doubt)
        return y[0] - self.beta @ terms + np.sign(_NORMAL_QUANTILES) * reach


def offset(
    first: Draws | Approximation, second: Draws | Approximation, by: str = "ratios"
) -> float:
    """Return the factor by which the first group's means exceed the second's overall.

    It is the median of the abundant genes' "ratios", or the ratio of their "medians". The latter
    is the published estimate. It rests on the few genes in the middle, and so is noisier.
    """
    a, b = medians(first.mu), medians(second.mu)
    if by == "ratios":
        # Weighing by cells keeps the smaller group's noise from choosing the genes.
        weights = len(first.cells), len(second.cells)
        means = np.average([a / np.median(a / b), b], axis=0, weights=weights)
        least = min(_LEAST_MEAN, np.sort(means)[-_LEAST_ABUNDANT:][0])
        return float(np.median((a / b)[means >= least]))

    def ratio(genes: Array | slice) -> float:
        return float(np.median(medians(first.mu[:, genes].T) / medians(second.mu[:, genes].T)))

    means = (a / ratio(slice(None)) + b) / 2
    return ratio(means >= min(_LEAST_MEAN, means.max()))
