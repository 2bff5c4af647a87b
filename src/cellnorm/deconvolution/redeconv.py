"""ReDeconv (Lu et al. 2025): stable markers, and six rounds of variance-weighted least squares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.deconvolution.profiles import Profiles, Solution, sandwich

if TYPE_CHECKING:
    from cellnorm.core.block import Array

MIN_CELLS = 30
N_MARKERS = 133
_ALPHA = 0.05
_FOLD = 2.0
_UNBEATEN = 2
_ROUNDS = 6
_SETTLED = 0.01  # The most that one more round may move a fraction.


def candidates(means: Array, variances: Array, n_cells: Array) -> pd.DataFrame:
    """List each `gene` and `type` (positions) that beats nearly all other types, best first.

    `level` counts the types not beaten, and `rank` numbers a type's candidates from 1.
    """
    from scipy.special import stdtr

    allowed = min(_UNBEATEN, len(n_cells) - 2)
    totals = means @ n_cells
    ordered = np.sort(means, axis=1)
    to_beat = ordered[:, len(n_cells) - 2 - allowed, None]
    abundant = totals >= totals.mean() - totals.std()
    genes, types = np.nonzero((means > 0) & (means >= _FOLD * to_beat) & abundant[:, None])

    errors = variances[genes] / (n_cells - 1)
    own_mean, own_error = means[genes, types, None], errors[np.arange(len(genes)), types, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = (own_mean - means[genes]) / np.sqrt(own_error + errors)
        beats = (own_mean >= _FOLD * means[genes]) & (scores > 1.95)
        freedom = (own_error + errors) ** 2 / (
            own_error**2 / (n_cells[types, None] - 1) + errors**2 / (n_cells - 1)
        )
    # With 4 degrees of freedom or more, p = 0.05 lies between 1.95 and 2.78.
    close = beats & ((scores < 2.78) | (freedom < 4))
    beats[close] = 2 * stdtr(freedom[close], -scores[close]) <= _ALPHA

    variation = np.sqrt(variances[genes, types]) / means[genes, types]
    levels = len(n_cells) - 1 - beats.sum(axis=1)
    # Rounded, so that the genes' order settles a tie and rounding error does not.
    columns = {"gene": genes, "type": types, "level": levels, "variation": variation.round(10)}
    table = pd.DataFrame(columns)[levels <= allowed]
    table = table.sort_values(["type", "level", "variation", "gene"], ignore_index=True)
    return table.assign(rank=table.groupby("type").cumcount() + 1)


class Redeconv:
    """The published fit, on the genes of the mask `markers`."""

    def __init__(self, profiles: Profiles, markers: Array) -> None:
        self.weights = markers.astype(float)
        self._means = np.ascontiguousarray(profiles.means[markers].T)
        self._variances = np.ascontiguousarray(profiles.variances[markers].T)

    def rounds(self, sample: Array) -> list[Array]:
        """Return the coefficients after each round, and after one more."""
        found, weights = [], np.ones(len(sample))
        for _ in range(_ROUNDS + 1):
            weighted = self._means * weights
            try:
                found.append(np.linalg.solve(weighted @ self._means.T, weighted @ sample))
            except np.linalg.LinAlgError:  # A few genes hold all the weight.
                roots = np.sqrt(weights)
                found.append(np.linalg.lstsq((self._means * roots).T, sample * roots)[0])
            weights = self._precisions(found[-1])
        return found

    def solve(self, sample: Array, count: Array, covariance: bool) -> Solution:
        *_, before, last, extra = self.rounds(sample)
        cells, further = (np.maximum(f * np.sign(f.sum()), 0) for f in (last, extra))
        moved = np.abs(cells / cells.sum() - further / further.sum()).max()
        spread = None
        if covariance:
            spread = sandwich(self._means, self._precisions(before), sample - last @ self._means)
        return Solution(cells, spread, bool(moved <= _SETTLED))

    def _precisions(self, coefficients: Array) -> Array:
        return (np.sqrt(np.abs(coefficients) @ self._variances) + 1e-8) ** -2
