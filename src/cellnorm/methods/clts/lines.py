"""Putting samples on one scale, from the mean size of each type in each sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, warn

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.clts import Clts

_TYPES_FOR_CORRELATION = 4


@dataclass(frozen=True)
class TypeSizes:
    """The number of cells with counts and their mean total, each samples x types."""

    samples: pd.Index[str]
    types: pd.Index[str]
    n_cells: Array
    means: Array

    @classmethod
    def of(cls, totals: Array, samples: pd.Categorical, types: pd.Categorical) -> TypeSizes:
        """Tabulate the cells' totals."""
        shape = len(samples.categories), len(types.categories)
        pairs = np.ravel_multi_index((samples.codes, types.codes), shape)
        n_cells = np.bincount(pairs[totals > 0], minlength=np.prod(shape)).reshape(shape)
        sums = np.bincount(pairs, totals, minlength=np.prod(shape)).reshape(shape)
        return cls(samples.categories, types.categories, n_cells, sums / np.maximum(n_cells, 1))

    def measured(self, min_cells: int) -> Array:
        """Return the means, with NaN for those of too few cells."""
        return np.where(self.n_cells >= min_cells, self.means, np.nan)


@dataclass(frozen=True)
class Lines:
    """Each sample's type sizes as `slope * baseline's + intercept`.

    Attributes
    ----------
    samples
        Per sample: `slope`, `intercept`, `n_types` shared, `correlation` and `spread` of the
        sizes, and `link`: "baseline", "direct", "indirect" (through other samples), "few cells"
        or "none". A sample with no link has the slope 1.
    pairs
        Per sample and type: `n_cells`, `mean_size`, and whether it was `used` or an `outlier`.
    """

    baseline: str
    samples: pd.DataFrame
    pairs: pd.DataFrame

    def linked(self, link: str) -> pd.Index[str]:
        """Return the samples with the given kind of link."""
        return self.samples.index[self.samples["link"] == link]

    def notes(self) -> list[str]:
        """Say which samples were scaled on weak evidence, and which types were left out."""
        notes = []
        if len(few := self.linked("few cells")):
            notes.append(
                f"The samples {listing(few)} share no type of `min_cells` cells with the others, "
                "and were scaled on fewer cells. Coarser labels would be more precise."
            )
        if len(out := self.pairs[self.pairs["outlier"]]):
            names = [f"{kind} in {sample}" for sample, kind in out[["sample", "cell_type"]].values]
            notes.append(
                f"CLTS left {listing(names)} out of its fit: the ratio of size to the baseline "
                f"{self.baseline!r} is far from that of the other types. The cells are scaled with "
                "their sample."
            )
        return notes

    def report(self) -> None:
        """Warn with each note."""
        for note in self.notes():
            warn(note)


def fit_lines(sizes: TypeSizes, options: Clts) -> Lines:
    """Fit each sample to the baseline or, if they share too few types, to the samples fitted."""
    n_samples, needed = len(sizes.samples), 2 if options.shift else 1
    means = sizes.measured(options.min_cells)
    base = _baseline(sizes, means, options)
    rows = {base: (1.0, 0.0, int(np.isfinite(means[base]).sum()), 1.0, 1.0, "baseline")}
    used, outlier = np.zeros((2, *means.shape), dtype=bool)
    used[base] = np.isfinite(means[base])
    link = "direct"
    while len(rows) < n_samples:
        table = sizes.measured(1) if link == "few cells" else means
        target = _on_baseline_scale(table, rows)
        shared = np.isfinite(table) & np.isfinite(target)
        ready = [s for s in range(n_samples) if s not in rows and shared[s].sum() >= needed]
        for s in ready:
            x, y = target[shared[s]], table[s, shared[s]]
            slope, intercept, kept = _line(x, y, options)
            if not slope > 0:
                raise InputError(
                    f"With shift, the type sizes of {sizes.samples[s]!r} don't rise with those of "
                    f"the baseline {sizes.samples[base]!r}. Use shift=False."
                )
            used[s, shared[s]], outlier[s, shared[s]] = kept, ~kept
            spread = float(np.exp(np.std(np.log(y / x))))
            rows[s] = (slope, intercept, len(x), _correlation(x, y), spread, link)
        if not ready and link == "few cells":
            break
        link = "indirect" if ready else "few cells"

    columns = ["slope", "intercept", "n_types", "correlation", "spread", "link"]
    unlinked = (1.0, 0.0, 0, np.nan, np.nan, "none")
    samples = pd.DataFrame([rows.get(s, unlinked) for s in range(n_samples)], columns=columns)
    present = np.nonzero(sizes.n_cells)
    pairs = {
        "sample": sizes.samples[present[0]],
        "cell_type": sizes.types[present[1]],
        "n_cells": sizes.n_cells[present],
        "mean_size": sizes.means[present],
        "used": used[present],
        "outlier": outlier[present],
    }
    return Lines(sizes.samples[base], samples.set_axis(sizes.samples), pd.DataFrame(pairs))


def _baseline(sizes: TypeSizes, means: Array, options: Clts) -> int:
    """Choose the sample that shares types with most others, then that agrees with most."""
    if options.baseline is not None:
        if str(options.baseline) not in sizes.samples:
            raise InputError(
                f"`baseline` is {options.baseline!r}; the samples are {listing(sizes.samples, 20)}."
            )
        return sizes.samples.get_loc(str(options.baseline))
    present = np.isfinite(means).astype(float)
    shared = present @ present.T
    correlations = pd.DataFrame(means.T).corr(min_periods=_TYPES_FOR_CORRELATION).to_numpy()
    agreeing = (correlations >= options.min_correlation).sum(axis=1)
    n_types = np.minimum(shared.diagonal(), _TYPES_FOR_CORRELATION)
    by_name = np.argsort(np.argsort(sizes.samples.to_numpy(dtype=str)))
    empty = ~sizes.n_cells.any(axis=1)
    return int(np.lexsort((by_name, -n_types, -agreeing, -(shared > 0).sum(axis=1), empty))[0])


def _on_baseline_scale(means: Array, rows: dict[int, tuple]) -> Array:
    """Average each type's size over the samples fitted so far."""
    scaled = np.array([(means[s] - row[1]) / row[0] for s, row in rows.items()])
    known = scaled > 0
    sums = np.where(known, scaled, 0).sum(axis=0)
    return sums / np.where(known.any(axis=0), known.sum(axis=0), np.nan)


def _line(x: Array, y: Array, options: Clts) -> tuple[float, float, Array]:
    """Return the slope, the intercept, and which types they rest on."""
    logs = np.log(y / x)
    kept = np.abs(logs - np.median(logs)) <= np.log(options.max_deviation)
    if not options.shift:
        if not kept.any():  # Two camps of equal number: neither may decide.
            return float(np.exp(np.median(logs))), 0.0, kept
        return float(x[kept] @ y[kept] / (x[kept] @ x[kept])), 0.0, kept
    kept |= kept.sum() < 2
    x, y = x[kept], y[kept]
    centred = x - x.mean()
    slope = centred @ (y - y.mean()) / (centred @ centred) if centred.any() else np.nan
    return float(slope), float(y.mean() - slope * x.mean()), kept


def _correlation(x: Array, y: Array) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 2 and np.ptp(x) and np.ptp(y) else np.nan
