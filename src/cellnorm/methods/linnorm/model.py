"""Stable genes, the multiplier, and a power law for each cell."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.model import Model
from cellnorm.core.parallel import serial_blas
from cellnorm.core.provenance import TOTAL
from cellnorm.methods.linnorm import stable
from cellnorm.methods.linnorm.multiplier import best_multiplier, objective, upper_scale
from cellnorm.methods.linnorm.power import PowerLaw, fit_cells, log_scales
from cellnorm.methods.linnorm.shares import Shares, gene_summary
from cellnorm.methods.spike_ins import spike_in_mask

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.linnorm import Linnorm

_MIN_CELLS = 3
_MIN_GENES = 500
_SHALLOW = 100
# For the transformation and the normalization: `min_nonzero`, and the genes that must pass it.
_DETECTION = {True: (0.75, 500), False: (0.3, 200)}


class LinnormModel(Model):
    """`cells`: `slope`, `intercept` and `unfitted`. `genes`: `stable`, and their `mean_log`.

    `params` holds the thresholds and the multiplier that were used, and `info` the numbers of
    genes at each step, the `scale` that bounds the search, the `objective` and the `slope_range`.
    """

    gene_specific = False

    @classmethod
    def fit(cls, data: Dataset, options: Linnorm) -> Self:
        counts, spike_ins = data.counts, spike_in_mask(data, options.spike_ins)
        _check_size(counts.n_cells, counts.n_genes)
        n, sums = counts.sum(gene_summary, "Counting genes").T
        n_cells = int(counts.nonempty.sum())
        _check_size(n_cells, counts.n_genes)
        share, needed = _DETECTION[bool(options.log)]
        share = share if options.min_nonzero is None else options.min_nonzero
        detected, share = stable.detected_genes(n, n_cells, share, needed)
        median = float(np.median(counts.totals[counts.nonempty]))
        multiplier = median if options.median_total else options.multiplier
        scale = upper_scale(n, sums) if options.log else (multiplier := multiplier or 1e6)

        with serial_blas():
            shares = Shares.of(counts, detected)
            low_cut = options.low_cut
            if low_cut is None:
                low_cut = min(stable.automatic_low_cut(shares, scale), options.max_low_cut)
            kept = stable.candidates(shares.log_moments(), low_cut, options.high_cut)
            moments = shares.select(kept).log_moments()
            null = None if spike_ins is None else spike_ins[detected[kept]]
            chosen = stable.most_stable(stable.stability(moments, n_cells, null), options.stability)
            shares, genes = shares.select(kept[chosen]), detected[kept[chosen]]
            multiplier = multiplier or _search(shares, scale, median)
            reached = float(objective(shares, np.array([multiplier]))[0])

        targets = np.full(counts.n_genes, np.nan)
        targets[genes] = moments.mean[chosen] + np.log(multiplier)
        cells = _cells(data, targets, multiplier, options.strength)
        slopes = cells["slope"][counts.nonempty]
        info = {
            "n_detected": len(detected),
            "n_candidates": len(kept),
            "n_stable": len(genes),
            "scale": float(scale),
            "objective": reached,
            "slope_range": np.array([slopes.min(), slopes.max()]),
        }
        used = {"min_nonzero": share, "low_cut": low_cut, "multiplier": float(multiplier)}
        columns = {"stable": ~np.isnan(targets), "mean_log": targets}
        return cls.build(data, options, cells=cells, genes=columns, info=info, used=used)

    def output(self) -> PowerLaw:
        slopes = self.cells["slope"].to_numpy()
        scales = log_scales(self.cells[TOTAL].to_numpy(), self.params["multiplier"])
        return PowerLaw(slopes, slopes * scales + self.cells["intercept"].to_numpy(), self.logged)

    def ranking(self, counts: Counts, batches: Array) -> PowerLaw:
        return replace(self.output(), log=False)

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        targets = self.genes["mean_log"].to_numpy()
        return _cells(data, targets, self.params["multiplier"], self.params["strength"])


def _check_size(n_cells: int, n_genes: int) -> None:
    if n_cells < _MIN_CELLS or n_genes < _MIN_GENES:
        raise InputError(
            f"Linnorm needs {_MIN_CELLS} cells and {_MIN_GENES} genes; the data has "
            f"{plural(n_cells, 'cell')} and {plural(n_genes, 'gene')}. Pass all cells and genes, "
            "or use shifted_log."
        )


def _search(shares: Shares, scale: float, median_total: float) -> float:
    if len(shares.n) < stable.MIN_STABLE:
        warn(
            f"{len(shares.n)} stable genes are too few to search for lambda, so the median total, "
            f"{median_total:,.0f}, was used. Lower `low_cut` or `min_nonzero`."
        )
        return median_total
    if (best := best_multiplier(shares, scale)) is None:
        warn(
            f"Linnorm's objective has no minimum, so lambda was set to {scale:,.0f}, which takes "
            "the rarest genes to about 1. Pass `multiplier` to choose another."
        )
    return best or scale


def _cells(data: Dataset, targets: Array, multiplier: float, strength: float) -> dict[str, Array]:
    genes = np.flatnonzero(~np.isnan(targets))
    cells = fit_cells(data.counts, genes, targets[genes], multiplier, strength)
    findings = {
        "had no usable fit to the stable genes, and got slope 1 (`unfitted`)": cells["unfitted"],
        f"had under {_SHALLOW} counts, too few for a sound fit": (
            data.counts.nonempty & (data.counts.totals < _SHALLOW) & ~cells["unfitted"]
        ),
    }
    for finding, found in findings.items():
        if found.any() and strength:
            names = listing(data.obs.index[found], 3)
            warn(f"{plural(int(found.sum()), 'cell')} {finding}: {names}. Consider filtering them.")
    return cells
