"""Pooling cluster by cluster, and putting the clusters on one scale."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.model import ScalingModel
from cellnorm.methods.scran.pools import Pooled, pool, ring_order
from cellnorm.methods.scran.repair import repair

if TYPE_CHECKING:
    from collections.abc import Iterable

    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.scran import Scran

_READ_DEPTH = 100_000  # From this median total, counts are taken to be reads and not UMIs.
_SINGULAR = 1e-3  # The default sizes keep the smallest eigenvalue above 1.
_SUSPECT_RATIO = 0.1  # A factor per count under this share of its cluster's median is flagged.


@dataclass(frozen=True)
class _Part:
    """A cluster, or a part of a large one, with its cells in ring order."""

    label: str
    cells: Array


class ScranModel(ScalingModel):
    """`cells`: `size_factor`, `cluster`, `repaired` and `suspect`."""

    no_new_cells = "a cell's factor comes from pools of the cells fitted with it"

    @classmethod
    def fit(cls, data: Dataset, options: Scran) -> Self:
        counts = data.counts.select(data.genes(options.mask_var, "mask_var"))
        usable = _usable_cells(data, counts)
        guesses = counts.totals
        if options.size_factors is not None:
            guesses = data.size_factors(options.size_factors, "size_factors")
        min_mean = _min_mean(data.counts, options.min_mean)
        sizes = np.sort(np.array(options.sizes, dtype=np.int64))
        clusters = _clusters(data, counts, options)
        parts = _parts(clusters, usable, guesses, options.max_cluster_size)
        named = _named_reference(parts, options.ref_cluster)

        task = partial(_pool_part, [guesses[part.cells] for part in parts], sizes, min_mean)
        pooled = list(counts.map_groups(task, [part.cells for part in parts], "Pooling cells"))
        _report_pools(parts, pooled, sizes)
        richest = int(np.argmax([np.count_nonzero(result.average) for result in pooled]))
        reference = richest if named is None else named
        scales = _cluster_scales(parts, pooled, pooled[reference].average, min_mean)

        factors = np.ones(counts.n_cells)
        repaired, suspect = np.zeros((2, counts.n_cells), dtype=bool)
        for part, result, scale in zip(parts, pooled, scales, strict=True):
            within, repaired[part.cells] = _positive(result, guesses[part.cells])
            factors[part.cells] = scale * within
            per_count = within / guesses[part.cells]
            suspect[part.cells] = per_count < _SUSPECT_RATIO * np.median(per_count)
        factors[usable] /= factors[usable].mean()
        _report_cells(data.obs.index, repaired, suspect & ~repaired)

        cells = {
            "size_factor": factors,
            "cluster": clusters,
            "repaired": repaired,
            "suspect": suspect,
        }
        used = {
            "min_mean": min_mean,
            "sizes": sizes.tolist(),
            "ref_cluster": parts[reference].label,
        }
        return cls.build(data, options, cells=cells, used=used)


def _usable_cells(data: Dataset, counts: Counts) -> Array:
    if not counts.nonempty.any():
        raise InputError("The genes in `mask_var` have no counts. Choose expressed genes.")
    if (lost := data.counts.nonempty & ~counts.nonempty).any():
        warn(
            f"{plural(int(lost.sum()), 'cell')} had no count in the genes of `mask_var`, and got "
            f"the factor 1: {listing(data.obs.index[lost])}."
        )
    return counts.nonempty


def _min_mean(counts: Counts, given: float | None) -> float:
    if given is not None:
        return max(given, 1e-8)
    depth = np.median(counts.totals[counts.nonempty])
    if _READ_DEPTH / 2 < depth < _READ_DEPTH:
        warn(
            f"The median total, {depth:,.0f}, could be UMIs or reads. min_mean=0.1 was used, "
            "which suits UMIs; pass min_mean=1 for reads."
        )
    return 1.0 if depth >= _READ_DEPTH else 0.1


def _clusters(data: Dataset, counts: Counts, options: Scran) -> pd.Categorical:
    if options.clusters is None:
        from cellnorm.reduction.clusters import coarse_clusters

        codes = coarse_clusters(counts, np.random.default_rng(options.rng))
    elif options.clusters is False:
        codes = np.zeros(counts.n_cells, dtype=int)
    else:
        return data.labels(options.clusters, "clusters")
    return data.labels(codes, "clusters")


def _parts(
    clusters: pd.Categorical, usable: Array, guesses: Array, limit: int | None
) -> list[_Part]:
    members = np.flatnonzero(usable)
    codes = clusters.codes[members]
    groups = np.split(members[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    parts, any_split = {}, False
    for label, cells in zip(clusters.categories, groups, strict=False):
        n_parts = -(-len(cells) // int(limit or len(usable)))
        any_split |= n_parts > 1
        for i in range(n_parts):
            dealt = cells[i::n_parts]
            parts[f"{label}-{i + 1}"] = _Part(label, dealt[ring_order(guesses[dealt])])
    # The order breaks a tie for the reference cluster, as it does in scuttle.
    return [parts[name] for name in (sorted(parts) if any_split else parts)]


def _named_reference(parts: list[_Part], label: str | None) -> int | None:
    if label is None:
        return None
    labels = [part.label for part in parts]
    if str(label) not in labels:
        raise InputError(
            f"`ref_cluster` is {label!r}; the clusters are {listing(dict.fromkeys(labels), 20)}."
        )
    return labels.index(str(label))


def _pool_part(guesses: list[Array], sizes: Array, min_mean: float, block: Block, i: int) -> Pooled:
    return pool(block, guesses[i], sizes, min_mean)


def _positive(result: Pooled, guesses: Array) -> tuple[Array, Array]:
    """Return positive factors, and which of them were replaced."""
    if result.failed:
        return guesses / guesses.mean(), np.ones(len(guesses), dtype=bool)
    bad = result.factors <= 0
    return repair(result.factors, result.n_detected) if bad.any() else result.factors, bad


def _cluster_scales(
    parts: list[_Part], pooled: list[Pooled], reference: Array, min_mean: float
) -> list[float]:
    scales, failed = [], []
    for part, result in zip(parts, pooled, strict=True):
        own, own_sum, reference_sum = result.average, result.average.sum(), reference.sum()
        abundance = (own / own_sum + reference / reference_sum) * (own_sum + reference_sum) / 4
        used = abundance >= min_mean
        with np.errstate(divide="ignore"):
            scale = np.median(own[used] / reference[used]) if used.any() else np.nan
        if not 0 < scale < np.inf:
            failed.append(part)
            comparable = own[used].any() and reference[used].any()
            scale = (
                own[used].sum() / reference[used].sum() if comparable else own_sum / reference_sum
            )
        scales.append(float(scale))
    if failed and len(parts) > 1:
        warn(
            f"The clusters {_labels(failed)} share too few genes with the reference cluster, and "
            "were scaled to it by their totals. Consider dropping or merging them."
        )
    return scales


def _report_pools(parts: list[_Part], pooled: list[Pooled], sizes: Array) -> None:
    if small := [part for part in parts if len(part.cells) < sizes[0]]:
        warn(
            f"The clusters {_labels(small)} have fewer cells than the smallest pool ({sizes[0]}), "
            "so their factors follow their totals. Merge them into larger clusters."
        )
    results = list(zip(parts, pooled, strict=True))
    if failed := [part for part, result in results if result.failed]:
        warn(
            f"The clusters {_labels(failed)} are too shallow to pool, so their factors follow "
            "their totals. Filter shallow cells, or change `min_mean`."
        )
    if singular := [part for part, result in results if result.conditioning < _SINGULAR]:
        warn(
            f"The pool sizes don't determine the factors in the clusters {_labels(singular)}, "
            "which makes them noisy. Use several sizes with no common divisor, each smaller than "
            "the cluster."
        )


def _report_cells(names: pd.Index[str], repaired: Array, suspect: Array) -> None:
    findings = {
        "had no positive factor from pooling and got a substitute (`repaired`)": repaired,
        "got a factor far below what the total suggests (`suspect`)": suspect,
    }
    found = [
        f"{plural(int(cells.sum()), 'cell')} {finding}: {listing(names[cells], 3)}."
        for finding, cells in findings.items()
        if cells.any()
    ]
    if found:
        warn(f"{' '.join(found)} Such cells are usually of poor quality: filter more strictly.")


def _labels(parts: Iterable[_Part]) -> str:
    return listing(dict.fromkeys(part.label for part in parts))
