"""The sampler's steps for theta and for zeta = log(nu / s), with nu held."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel
from cellnorm.methods.basics.proposals import WALK
from cellnorm.methods.basics.simd import exp, log

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_LOWEST_LOG_THETA = math.log(1e-4)
_CELL_STEPS = 2
_STRIDES = (1.0, 6.0, 36.0)


class Technical:
    """The technical variation of cells in batches, which are numbered from 0."""

    def __init__(self, batches: Array, rng: np.random.Generator) -> None:
        self._rng, self._order = rng, np.argsort(batches, kind="stable")
        self._bounds = np.r_[0, np.bincount(batches).cumsum()]
        self.log_theta = np.full(len(self._bounds) - 1, np.log(0.1))
        self.zeta = 0.3 * rng.standard_normal(len(batches))

    def move(self, log_nu: Array) -> None:
        """Update both, batch by batch."""
        zeta, log_nu = self.zeta[self._order], log_nu[self._order]
        for batch, (first, stop) in enumerate(zip(self._bounds, self._bounds[1:], strict=False)):
            own = zeta[first:stop], log_nu[first:stop], self.log_theta[batch]
            _move_zeta(*own, self._rng.random((2 * _CELL_STEPS, stop - first)))
            self.log_theta[batch] = _move_theta(*own, self._rng.random((len(_STRIDES), 4)))
        self.zeta[self._order] = zeta


@vector_kernel
def _move_zeta(zeta: Array, log_nu: Array, log_theta: float, uniform: Array) -> None:
    shape = exp(-log_theta)
    for step in range(_CELL_STEPS):
        moves, luck = uniform[2 * step], uniform[2 * step + 1]
        for j in range(len(zeta)):
            nu, old = exp(log_nu[j]), zeta[j]
            new = old + _even(moves[j]) * WALK / math.sqrt(shape + nu)
            before, after = exp(old), exp(new)
            gain = (shape - 1) * (new - old) - shape * (after - before) - nu / after + nu / before
            zeta[j] = new if gain > log(1 - luck[j]) else old


@kernel
def _move_theta(zeta: Array, log_nu: Array, log_theta: float, uniform: Array) -> float:
    """Move theta alone, then with zeta's spread, which is what mixes when theta is near 0."""
    n, step = len(zeta), WALK * math.sqrt(2 / len(zeta))
    sums = _sums(zeta, log_nu, 1.0)
    for k in range(len(_STRIDES)):
        new = log_theta + _even(uniform[k, 0]) * step
        if _density(new, sums, n) - _density(log_theta, sums, n) > log(1 - uniform[k, 1]):
            log_theta = new
        change = _even(uniform[k, 2]) * min(step * _STRIDES[k], 2.0)
        stretch = exp(change / 2)
        stretched = _sums(zeta, log_nu, stretch)
        gain = _density(log_theta + change, stretched, n) - _density(log_theta, sums, n)
        if gain + n * change / 2 > log(1 - uniform[k, 3]):
            log_theta, sums = log_theta + change, stretched
            for j in range(n):
                zeta[j] *= stretch
    return log_theta


@vector_kernel
def _sums(zeta: Array, log_nu: Array, stretch: float) -> tuple[float, float]:
    """Return what theta's density needs of the stretched zeta, and the log prior of s."""
    gaps = prior = 0.0
    for j in range(len(zeta)):
        z = stretch * zeta[j]
        gaps += z - exp(z)
        prior -= z + exp(log_nu[j] - z)
    return gaps, prior


@kernel
def _density(log_theta: float, sums: tuple[float, float], n: int) -> float:
    if log_theta < _LOWEST_LOG_THETA:
        return -np.inf
    shape = exp(-log_theta)
    cells = shape * (sums[0] - n * log_theta) - n * math.lgamma(shape) + sums[1]
    return cells + log_theta - 1 / shape


@kernel
def _even(uniform: float) -> float:
    """Rescale a uniform number to mean 0 and variance 1."""
    return (2 * uniform - 1) * math.sqrt(3)
