"""Fitting a model to all cells, or one to each sample."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.config import require_memory
from cellnorm.core.errors import InputError, listing, warn
from cellnorm.core.parallel import serial_blas
from cellnorm.methods.sctransform.estimation import Estimate, Problem
from cellnorm.methods.sctransform.sampling import draw_cells
from cellnorm.methods.sctransform.summary import Summary, median_counts

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.sctransform import Sctransform
    from cellnorm.methods.sctransform.regression import Design

_FEWEST_CELLS = 10
_BYTES_PER_COUNT = 24
_READ_COUNT_MEDIAN = 5  # From here on, the floor exceeds the variance of a Poisson mean of 1.


def require_cells(sizes: Array, labels: Sequence[str], option: str) -> None:
    """Refuse samples or batches that are too small to fit."""
    if small := [label for label, n in zip(labels, sizes, strict=True) if n < _FEWEST_CELLS]:
        raise InputError(
            f"`{option}` has groups of fewer than {_FEWEST_CELLS} cells with counts, too few to "
            f"fit: {listing(small)}. Merge or drop them."
        )


def estimate(
    data: Dataset,
    options: Sctransform,
    design: Design,
    members: Sequence[Array],
    summaries: Sequence[Summary],
    names: Sequence[str],
) -> list[Estimate]:
    """Fit a model to each set of `members`. `names` are those of the samples, if there are any."""
    problems, drawn = [], []
    seed = np.random.default_rng(options.rng).spawn(1)[0]
    for cells, summary in zip(members, summaries, strict=True):
        rng = deepcopy(seed)  # A sample's model is the same with the others as without them.
        mean_depth = float(design.depths[cells].mean())
        if options.n_cells and options.n_cells < len(cells):
            about = data.obs.index[cells], data.counts.totals[cells], design.batches[cells]
            cells = cells[draw_cells(*about, int(options.n_cells), rng)]
        require_memory(
            _BYTES_PER_COUNT * float(data.counts.survey.n_detected[cells].sum()),
            f"Regressions on {len(cells):,} cells",
            "Lower `n_cells`.",
        )
        settings = options.flavor, options.min_cells, options.n_genes, options.bw_adjust
        problems.append(Problem(summary, mean_depth, design.take(cells), *settings, rng))
        drawn.append(cells)
    with serial_blas():
        return list(data.counts.map_groups(partial(_solve, problems, names), drawn, "Regressing"))


def variance_floors(
    counts: Counts, options: Sctransform, samples: Array, summaries: Sequence[Summary], kept: Array
) -> Array:
    """Return each model's least variance. `kept` marks the fitted genes, models x genes."""
    if options.min_variance is not None or options.flavor == "v1":
        return np.full(len(kept), float(options.min_variance or 0))
    medians = np.ones(len(kept))
    if not all(own.select(genes).mostly_ones for own, genes in zip(summaries, kept, strict=True)):
        medians = median_counts(counts, samples, kept)
    floors = (medians / 5) ** 2
    if medians.max() >= _READ_COUNT_MEDIAN:
        warn(
            f"The median non-zero count is {medians.max():,.4g}, as in read counts; SCTransform is "
            f"made for UMIs. v2 floors each variance at {floors.max():,.3g}, which shrinks the "
            "residuals of weak genes. `min_variance` sets another floor."
        )
    return floors


def _solve(problems: Sequence[Problem], names: Sequence[str], block: Block, i: int) -> Estimate:
    try:
        return problems[i].solve(block)
    except InputError as error:
        raise InputError(f"Sample {names[i]!r}: {error}" if names else str(error)) from None
