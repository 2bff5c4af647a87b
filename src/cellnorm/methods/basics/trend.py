"""The regression of log over-dispersion on log mean, with Student's t errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.linalg import lapack

from cellnorm.core.parallel import vector_kernel
from cellnorm.methods.basics.simd import exp

if TYPE_CHECKING:
    from cellnorm.core.block import Array

DEGREES = 5.0
"""Of freedom, of the errors."""

_N_CENTRES = 10
_WIDTH = 1.2  # Of each bump, in spacings.
_FAR = 22.0  # Spacings from the first centre, where every bump is under 1e-25.
_LEAST_RANGE = 0.1
_SHAPE = _SCALE = 2.0  # Of the inverse gamma prior on sigma2.
_CAUTION = 1.3  # Squared scores may understate the curvature.


@dataclass(frozen=True)
class Trend:
    """A line plus Gaussian bumps at `centres`; `sigma2` is the errors' squared scale."""

    centres: Array
    beta: Array
    sigma2: float

    @classmethod
    def flat(cls, m: Array) -> Self:
        """Spread the centres over the range of `m`."""
        centres = np.linspace(m.min(), max(m.max(), m.min() + _LEAST_RANGE), _N_CENTRES)
        return cls(centres, np.zeros(_N_CENTRES + 2), 1.0)

    def __call__(self, m: Array) -> Array:
        return self.beta @ basis(m, self.centres)

    def log_prior(self, n_genes: int) -> float:
        """That of beta and log sigma2, with the constant of the errors' density."""
        power = _SHAPE + (len(self.beta) + n_genes) / 2
        return -power * math.log(self.sigma2) - (_SCALE + self.beta @ self.beta / 2) / self.sigma2

    def drawn(self, terms: Array, y: Array, rng: np.random.Generator) -> Trend:
        """Take a Gibbs step, through the weights that make the errors normal."""
        errors = y - self.beta @ terms
        weights = rng.standard_gamma((DEGREES + 1) / 2, len(y))
        weights *= 2 / (DEGREES + errors * errors / self.sigma2)
        weighted = weights * y
        factor = _cholesky(terms, weights)
        projection = lapack.dtrtrs(factor, terms @ weighted, trans=1)[0]
        squares = weighted @ y - projection @ projection
        sigma2 = (_SCALE + squares / 2) / rng.standard_gamma(_SHAPE + len(y) / 2)
        projection += np.sqrt(sigma2) * rng.standard_normal(len(projection))
        return Trend(self.centres, lapack.dtrtrs(factor, projection)[0], sigma2)

    def improved(self, terms: Array, weight: Array, pull: Array, pull_squared: Array) -> Trend:
        """Take a Newton step towards the mode, with each gene's y integrated out.

        The arguments are expectations of an error's weight, and of the weight times the error.
        """
        observed = weight - ((DEGREES + 3) / (DEGREES + 1) * pull_squared - pull**2) / self.sigma2
        factor = _cholesky(terms, np.maximum(observed, pull**2 / self.sigma2))
        beta = self.beta + lapack.dpotrs(factor, terms @ pull - self.beta)[0]
        scores = DEGREES * (1 - weight) / 2  # Of log sigma2.
        prior = (_SCALE + self.beta @ self.beta / 2) / self.sigma2
        step = (scores.sum() + prior - _SHAPE) / (_CAUTION * (scores @ scores + prior) + _SHAPE)
        return Trend(self.centres, beta, self.sigma2 * np.exp(np.clip(step, -0.5, 0.5)))


def _cholesky(terms: Array, weights: Array) -> Array:
    """Return the upper factor of the ridge regression's Gram matrix."""
    gram = (terms * weights) @ terms.T
    gram.flat[:: len(gram) + 1] += 1
    return lapack.dpotrf(gram)[0]


@vector_kernel
def basis(m: Array, centres: Array) -> Array:
    """Return the trend's terms, one row each."""
    out, ratios = np.empty((len(centres) + 2, len(m))), np.empty(len(m))
    sharpness, first = -0.5 / _WIDTH**2, out[2]
    for i in range(len(m)):
        out[0, i], out[1, i] = 1.0, m[i]
    for i in range(len(m)):
        place = min(max((m[i] - centres[0]) / (centres[1] - centres[0]), -_FAR), _FAR)
        first[i], ratios[i] = exp(sharpness * place**2), exp(sharpness * (1 - 2 * place))
    for k in range(len(centres) - 1):  # Evenly spaced bumps need no further exponential.
        before, row, factor = out[k + 2], out[k + 3], exp(2 * k * sharpness)
        for i in range(len(m)):
            row[i] = before[i] * ratios[i] * factor
    return out
