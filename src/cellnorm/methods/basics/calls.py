"""Turning posterior probabilities into calls, at an expected false discovery rate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError, warn

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_THRESHOLDS = 0.5 + 0.00025 * np.arange(1999)
_EXCESS = 0.025  # Over the target, that is worth a warning.


@dataclass(frozen=True)
class Rule:
    """How to choose the probability that a gene must exceed.

    Attributes
    ----------
    efdr
        The target for the expected false discovery rate. With `None` the floor is used.
    min_probability
        The floor.
    strict
        Never exceed the target. Otherwise the nearest rate is taken, on either side.
    """

    efdr: float | None
    min_probability: float = 2 / 3
    strict: bool = False

    def __post_init__(self) -> None:
        if self.efdr is not None and not 0 < self.efdr < 1:
            raise InputError(f"`efdr` must lie between 0 and 1, not {self.efdr!r}.")
        if not 0.5 <= self.min_probability < 1:
            raise InputError(
                f"`min_probability` must be from 0.5 to under 1, not {self.min_probability!r}."
            )

    def calibrate(self, probabilities: Array, subject: str) -> dict[str, float]:
        """Return the `threshold`, with the `efdr` and `efnr` it gives. NaN is left out."""
        ordered = np.sort(probabilities[~np.isnan(probabilities)])
        threshold = max(self._best_threshold(ordered), self.min_probability)
        efdr, efnr = (float(rates[0]) for rates in _error_rates(ordered, np.array([threshold])))
        if self.efdr is not None and efdr > self.efdr + _EXCESS:
            warn(
                f"The calls of {subject} have an expected false discovery rate of {efdr:.2f}, for "
                f"a target of {self.efdr:g}. Pass strict=True (--strict) to stay under it."
            )
        return {"threshold": threshold, "efdr": efdr, "efnr": efnr}

    def _best_threshold(self, ordered: Array) -> float:
        rates = _error_rates(ordered, _THRESHOLDS)[0]
        if self.efdr is None or np.isnan(rates).all():
            return 0.0
        if self.strict:
            return float(np.min(_THRESHOLDS[rates <= self.efdr], initial=1.0))
        distances = np.abs(rates - self.efdr)
        nearest = np.flatnonzero(distances == np.nanmin(distances))
        return float(_THRESHOLDS[round(float(np.median(nearest + 1))) - 1])


def _error_rates(ordered: Array, thresholds: Array) -> tuple[Array, Array]:
    """Return the expected false discovery and false negative rates; NaN for an empty set."""
    n_below = np.searchsorted(ordered, thresholds, side="right")
    missed = np.r_[0, ordered.cumsum()][n_below]
    false = np.r_[0, (1 - ordered[::-1]).cumsum()][len(ordered) - n_below]
    with np.errstate(invalid="ignore"):
        return false / (len(ordered) - n_below), missed / n_below
