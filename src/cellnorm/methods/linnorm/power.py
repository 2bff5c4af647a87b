"""Each cell's power law: its fit to the stable genes, and the transform."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.parallel import kernel
from cellnorm.core.transform import PatternTransform
from cellnorm.methods.linnorm.shares import log_counts

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts

_STEEPEST = 4.0  # Beyond this, a million to the power would near the end of float32.
_REMEMBERED = 4096


@dataclass(frozen=True)
class PowerLaw(PatternTransform):
    """`exp(slope * log(y) + offset)`, or its `log1p`, with a slope and an offset for each cell."""

    slopes: Array
    offsets: Array
    log: bool

    def fill_stored(self, block: Block, out: Array) -> None:
        slopes, offsets = np.array([self.slopes[block.rows], self.offsets[block.rows]], dtype=float)
        _raise(block.data, block.indptr, slopes, offsets, self.log, out)


def log_scales(totals: Array, multiplier: float) -> Array:
    """Return what is added to a cell's log counts to give `log(multiplier * share)`."""
    return np.log(multiplier / np.where(totals > 0, totals, 1.0))


def fit_cells(
    counts: Counts, genes: Array, targets: Array, multiplier: float, strength: float
) -> dict[str, Array]:
    """Return each cell's `slope` and `intercept`, and whether it is `unfitted`."""
    task = partial(_regress_block, genes, np.array(targets, dtype=float))
    x_mean, y_mean, beta = counts.per_cell(task, "Fitting cells").T
    slopes = strength * beta + (1 - strength)
    intercepts = strength * (y_mean - slopes * (x_mean + log_scales(counts.totals, multiplier)))
    fitted = (slopes > 0) & (slopes <= _STEEPEST)
    return {
        "slope": np.where(fitted, slopes, 1.0),
        "intercept": np.where(fitted, intercepts, 0.0),
        "unfitted": counts.nonempty & ~fitted,
    }


def _regress_block(genes: Array, targets: Array, block: Block) -> Array:
    return _regress(*log_counts(block, genes), targets)


@kernel
def _regress(logs: Array, indices: Array, indptr: Array, targets: Array) -> Array:
    """Return each cell's means of its logs and their targets, and the slope; NaN if it has none."""
    out = np.empty((len(indptr) - 1, 3))
    for cell in range(len(out)):
        n = float(indptr[cell + 1] - indptr[cell])
        origin = logs[indptr[cell]] if n else 0.0  # So equal counts give exactly 0 / 0.
        sx = sy = sxx = sxy = 0.0
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            x, y = logs[j] - origin, targets[np.uint32(indices[j])]
            sx, sy, sxx, sxy = sx + x, sy + y, sxx + x * x, sxy + x * y
        out[cell, 0], out[cell, 1] = origin + sx / n, sy / n
        out[cell, 2] = (n * sxy - sx * sy) / (n * sxx - sx * sx)
    return out


@kernel
def _raise(
    data: Array, indptr: Array, slopes: Array, offsets: Array, log: bool, out: Array
) -> None:
    # A cell's counts repeat, so the value of each small whole count is computed once.
    known, known_for = np.empty(_REMEMBERED, np.float32), np.zeros(_REMEMBERED, np.int32)
    for cell in range(len(slopes)):
        for j in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            count = np.uint32(np.int32(min(data[j], np.float32(_REMEMBERED - 1))))
            whole = np.float32(count) == data[j]
            if whole and known_for[count] == cell + 1:
                out[j] = known[count]
                continue
            value = np.exp(slopes[cell] * np.log(np.float64(data[j])) + offsets[cell])
            out[j] = np.log1p(value) if log else value
            if whole:
                known[count], known_for[count] = out[j], cell + 1
