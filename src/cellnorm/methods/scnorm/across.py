"""Putting conditions on one scale, for each quarter of the genes by expression."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import listing, warn
from cellnorm.core.transform import PatternTransform

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.transform import Transform

N_BINS = 4
_MIN_SPIKE_INS = 6


def condition_sums(counts: Counts, transform: Transform, conditions: Array) -> Array:
    """Return the sums of the values, then the numbers of non-zeros, as conditions x genes."""
    return counts.sum(partial(_sums, transform, conditions.astype(np.int64)), "Joining conditions")


def condition_factors(sums: Array, sizes: Array, bins: Array, spike_ins: Array | None) -> Array:
    """Return the median ratio of a condition's mean to the overall mean, as conditions x bins.

    The means are `sums / sizes`. A gene of a negative bin takes no part.
    """
    with np.errstate(invalid="ignore"):
        ratios = (sums / sizes) / (sums.sum(axis=0) / sizes.sum(axis=0))
    factors, lacking = np.ones((len(sums), N_BINS)), []
    for i in np.unique(bins[bins >= 0]):
        genes = bins == i
        for condition, own in enumerate(ratios):
            chosen = genes & np.isfinite(own)
            if spike_ins is not None:
                if (genes & spike_ins).sum() >= _MIN_SPIKE_INS and (
                    own[chosen & spike_ins] > 0
                ).any():
                    chosen &= spike_ins
                else:
                    lacking.append(i + 1)
            if (own[chosen] > 0).any():
                # Where zeros count, over half of the ratios can be 0, which can't divide.
                factors[condition, i] = np.median(own[chosen]) or own[chosen].mean()
    if lacking:
        warn(
            f"The bins of expression {listing(dict.fromkeys(lacking))} hold fewer than "
            f"{_MIN_SPIKE_INS} detected spike-ins, so all their genes were used instead."
        )
    return factors


class _Detected(PatternTransform):
    def fill_stored(self, block: Block, out: Array) -> None:
        out[:] = 1


def _sums(transform: Transform, conditions: Array, block: Block) -> Array:
    moments = np.zeros((2, conditions.max() + 1, 2, block.n_genes))
    transform.add_moments(block, conditions[block.rows], moments[0])
    _Detected().add_moments(block, conditions[block.rows], moments[1])
    return moments[:, :, 0]
