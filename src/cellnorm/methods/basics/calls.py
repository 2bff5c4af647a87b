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

    def calibrate(
        self, probabilities: Array, subject: str, eligible: Array | bool = True
    ) -> dict[str, float]:
        """Return the `threshold`, and the `efdr` and `efnr` of calling eligible genes above it.

        NaN is left out.
        """
        known = ~np.isnan(probabilities)
        threshold = max(self._best_threshold(np.sort(probabilities[known])), self.min_probability)
        called = (probabilities > threshold) & eligible
        efdr, efnr = _mean(1 - probabilities[called]), _mean(probabilities[known & ~called])
        if self.efdr is not None and efdr > self.efdr + _EXCESS:
            warn(
                f"The calls of {subject} have an expected false discovery rate of {efdr:.2f}, for "
                f"a target of {self.efdr:g}. Pass strict=True (--strict) to stay under it."
            )
        return {"threshold": threshold, "efdr": efdr, "efnr": efnr}

    def _best_threshold(self, ordered: Array) -> float:
        n_above = len(ordered) - np.searchsorted(ordered, _THRESHOLDS, side="right")
        rates = np.r_[np.nan, (1 - ordered[::-1]).cumsum() / np.arange(1, len(ordered) + 1)][
            n_above
        ]
        if self.efdr is None or np.isnan(rates).all():
            return 0.0
        if self.strict:
            return float(np.min(_THRESHOLDS[rates <= self.efdr], initial=1.0))
        distances = np.abs(rates - self.efdr)
        nearest = np.flatnonzero(distances == np.nanmin(distances))
        return float(_THRESHOLDS[round(float(np.median(nearest + 1))) - 1])


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
