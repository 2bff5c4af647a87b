"""Metropolis-Hastings steps for many independent pairs (x, y), some of whose x keep their sum.

Proposals that ignore the current point give nearly independent draws. Random walks between them
free a point that sits where the fitted proposal is too thin.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from cellnorm.core.parallel import kernel, vector_kernel
from cellnorm.methods.basics.simd import log

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.block import Array

    Density = Callable[[Array, Array], Array]

WALK = 2.4
"""The best step of a random walk, in standard deviations."""

_N_PARTITIONS = 24
_BLOCK = 6  # Tied x that move together. In larger blocks more proposals fail than is gained.
_WIDENING = 1.05
_SINH_SCALE = 2.3  # Per standard deviation.
_ACCEPTANCE = 0.38
_TRUST = 30  # In the moments before a refit, as a number of draws.


@dataclass(frozen=True)
class Moments:
    """Each x's mean and variance, and the regression of y on x (on log x, if `logged`)."""

    mean: Array
    variance: Array
    intercept: Array
    slope: Array
    residual_variance: Array
    logged: bool = False

    def refitted(self, x: Array, y: Array) -> Self:
        """Blend in draws, one per row. What was known keeps a stuck pair's variances above 0."""
        new = len(x) / (len(x) + _TRUST)
        link = np.log(x) if self.logged else x
        centre = link.mean(axis=0)
        link, left = link - centre, y - self.intercept - self.slope * link
        earlier = self.variance / self.mean**2 if self.logged else self.variance
        turn = new * (link * left).mean(axis=0) / (new * link.var(axis=0) + (1 - new) * earlier)
        return type(self)(
            new * x.mean(axis=0) + (1 - new) * self.mean,
            new * x.var(axis=0) + (1 - new) * self.variance,
            self.intercept + new * left.mean(axis=0) - turn * centre,
            self.slope + turn,
            new * (left - turn * link).var(axis=0) + (1 - new) * self.residual_variance,
            self.logged,
        )


@dataclass
class Pairs:
    """The current points, with proposals fitted to `moments`.

    Attributes
    ----------
    tied
        The x whose sum never changes.
    """

    x: Array
    y: Array
    moments: Moments
    tied: Array
    rng: np.random.Generator
    _value: Array = field(init=False)
    _density: Density = field(init=False)

    def __post_init__(self) -> None:
        self.tune(self.moments)

    def tune(self, moments: Moments) -> None:
        """Fit the proposals to other moments."""
        self.moments = moments
        self._spread = _WIDENING * np.sqrt(moments.variance)
        self._y_spread = np.sqrt(moments.residual_variance)
        self._singly = np.arange(len(self.x))
        # A block refreshes its members best if they are equally uncertain. Pairs at random then
        # carry changes between the blocks' classes.
        sizes, noise = np.log(self._spread), self.rng.standard_normal((_N_PARTITIONS, len(self.x)))
        self._alike = [self._partition(sizes + 0.2 * row, _BLOCK) for row in noise]
        self._any = [self._partition(row, 2) for row in noise]

    def aim(self, density: Density) -> None:
        """Take the log density of each pair, given all other parameters."""
        self._density, self._value = density, density(self.x, self.y)

    def move_all(self, x: Array, y: Array, value: Array, gain: float) -> bool:
        """Accept or reject all of these points, with their log densities and a further gain."""
        if accepted := bool((value - self._value).sum() + gain > -self.rng.standard_exponential()):
            self.x, self.y, self._value = x, y, value
        return accepted

    def move_x(self, *, walk: bool, offset: float = 0.0) -> None:
        """Move x, with y along its regression. `moments` are those of x plus `offset`."""
        blocks, shares = (self._any if walk else self._alike)[
            int(self.rng.random() * _N_PARTITIONS)
        ]
        noise, fitted = self.rng.standard_normal(len(self.x)), self.moments
        x, y, correction = _propose_x(
            self.x, self.y, fitted.mean - offset, self._spread, fitted.slope, fitted.logged,
            blocks, shares, noise, walk,
        )  # fmt: skip
        self._try(x, y, correction, blocks)

    def move_y(self, *, walk: bool, offset: float = 0.0, x_offset: float = 0.0) -> None:
        """Move y alone. `moments` are those of y plus `offset`."""
        fitted = self.moments
        link = np.log(self.x) if fitted.logged else self.x + x_offset
        centre = fitted.intercept + fitted.slope * link - offset
        y, correction = _propose_y(self.y, centre, self._y_spread, self.rng.random(len(link)), walk)
        self._try(self.x, y, correction, self._singly)

    def _try(self, x: Array, y: Array, correction: Array, blocks: Array) -> None:
        value, luck = self._density(x, y), self.rng.random(len(x))
        _settle(self.x, self.y, self._value, x, y, value, correction, blocks, luck)

    def _partition(self, keys: Array, size: int) -> tuple[Array, Array]:
        """Number each x's block, and give its share of a change in the block's sum."""
        blocks, tied = self._singly.copy(), np.flatnonzero(self.tied)
        order = tied[np.argsort(keys[tied])]
        blocks[order] = order[np.arange(len(order)) // size * size]
        variance = self._spread**2
        return blocks, self.tied * variance / np.bincount(blocks, variance)[blocks]


@dataclass
class Walk:
    """The step of a random walk, which is tuned until it is `frozen`."""

    step: float
    frozen: bool = False
    n_tuned: int = 0

    def learn(self, accepted: bool) -> None:
        """Steer towards the acceptance rate that is best in a few dimensions."""
        if not self.frozen:
            self.n_tuned += 1
            self.step *= np.exp(2 * (accepted - _ACCEPTANCE) / np.sqrt(self.n_tuned + 4))


@vector_kernel
def _propose_x(
    x: Array,
    y: Array,
    mean: Array,
    spread: Array,
    slope: Array,
    logged: bool,
    blocks: Array,
    shares: Array,
    noise: Array,
    walk: bool,
) -> tuple[Array, Array, Array]:
    """Draw normal steps, conditioned on a sum of 0 in each tied block."""
    new_x, new_y, correction = np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    sums = np.zeros(len(x))
    for i in range(len(x)):
        new_x[i] = WALK * spread[i] * noise[i] if walk else mean[i] + spread[i] * noise[i] - x[i]
    for i in range(len(x)):
        sums[np.uint32(blocks[i])] += new_x[i]
    for i in range(len(x)):
        new_x[i] += x[i] - shares[i] * sums[np.uint32(blocks[i])]
    for i in range(len(x)):
        change = log(abs(new_x[i] / x[i])) if logged else new_x[i] - x[i]
        new_y[i] = y[i] + slope[i] * change
    for i in range(len(x)):
        squares = (new_x[i] - mean[i]) ** 2 - (x[i] - mean[i]) ** 2
        correction[i] = 0.0 if walk else squares / (2 * spread[i] ** 2)
    return new_x, new_y, correction


@vector_kernel
def _propose_y(
    y: Array, centre: Array, spread: Array, uniform: Array, walk: bool
) -> tuple[Array, Array]:
    """Draw sinh(z / 4) for logistic z. It is cheap, and has the tails of Student's t with 4."""
    new_y, correction = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        root = np.sqrt(np.sqrt((uniform[i] + 2.0**-54) / (1 - uniform[i])))
        scale = _SINH_SCALE * spread[i]
        new, old = (root - 1 / root) / 2, (y[i] - centre[i]) / scale
        new_y[i] = y[i] + WALK * scale * new if walk else centre[i] + scale * new
        ratio = ((1 + 2 * new**2) / (1 + 2 * old**2)) ** 2 * np.sqrt((1 + new**2) / (1 + old**2))
        correction[i] = 0.0 if walk else log(ratio)
    return new_y, correction


@kernel
def _settle(
    x: Array,
    y: Array,
    value: Array,
    new_x: Array,
    new_y: Array,
    new_value: Array,
    correction: Array,
    blocks: Array,
    uniform: Array,
) -> None:
    """Accept or reject each block. A density of NaN or -inf is rejected."""
    gains = np.empty(len(x))
    for i in range(len(x)):
        gains[i] = -log(1 - uniform[i])
    for i in range(len(x)):
        gains[np.uint32(blocks[i])] += new_value[i] - value[i] + correction[i]
    for i in range(len(x)):
        correction[i] = gains[np.uint32(blocks[i])]
    for now, new in ((x, new_x), (y, new_y), (value, new_value)):
        for i in range(len(x)):
            kept, proposed = now[i], new[i]
            now[i] = proposed if correction[i] > 0 else kept
