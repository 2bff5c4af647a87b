"""Genes whose ranking of the cell types depends on whether cell sizes are kept."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.core.scaling import Scaling
from cellnorm.reduction.moments import gene_moments

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.core.block import Array
    from cellnorm.core.dataset import Dataset

_MIN_CELLS = 10


def cp10k_factors(totals: Array) -> Array:
    """Return the size factors that bring each cell to 10,000 counts."""
    return np.where(totals > 0, totals / 1e4, 1.0)


def marker_flips(
    data: Dataset,
    size_factors: Array,
    types: pd.Categorical,
    *,
    groups: Sequence[str] | None = None,
    min_score: float = 3.0,
) -> pd.DataFrame:
    """List the genes for which CP10K and CLTS (`size_factors`) order two types oppositely.

    Both differences must exceed `min_score` standard errors. Each gene is shown by one pair: the
    two highest types if they flip, or else the clearest. `cn.tl.check_markers` has the columns.
    """
    names, codes = _compared(types, data.counts.nonempty, groups)
    n_cells = np.bincount(codes[codes >= 0])[:, None]
    both = [cp10k_factors(data.counts.totals), size_factors]
    means, variances = np.stack([gene_moments(data.counts, Scaling(s), codes) for s in both], 1)
    errors = variances / n_cells
    top = means.argmax(axis=1)

    n_genes = data.counts.n_genes
    score, n_pairs, on_top = np.zeros(n_genes), np.zeros(n_genes, int), np.zeros(n_genes, bool)
    higher = np.zeros((2, n_genes), int)
    for a, b in combinations(range(len(names)), 2):
        z = (means[:, a] - means[:, b]) / np.sqrt(errors[:, a] + errors[:, b] + 1e-300)
        own = np.abs(z).min(axis=0)
        flips = (np.sign(z[0]) != np.sign(z[1])) & (own > min_score)
        winners = np.where(z > 0, a, b)
        tops = flips & (winners == top).all(axis=0)
        shown = tops | (flips & ~on_top & (own > score))
        score[shown], higher[:, shown] = own[shown], winners[:, shown]
        n_pairs += flips
        on_top |= tops

    genes = np.lexsort((-score, ~on_top))[: np.count_nonzero(n_pairs)]
    folds = np.log2(means[:, higher[0, genes], genes] / means[:, higher[1, genes], genes])
    columns = {
        "top_cp10k": names[top[0, genes]],
        "top_clts": names[top[1, genes]],
        "top_flips": on_top[genes],
        "higher_cp10k": names[higher[0, genes]],
        "higher_clts": names[higher[1, genes]],
        "log2_fold_cp10k": folds[0],
        "log2_fold_clts": folds[1],
        "score": score[genes],
        "n_pairs": n_pairs[genes],
    }
    return pd.DataFrame(columns, index=data.var.index[genes])


def _compared(
    types: pd.Categorical, nonempty: Array, groups: Sequence[str] | None
) -> tuple[pd.Index[str], Array]:
    """Return the types to compare, and each cell's position among them or -1."""
    sizes = np.bincount(types.codes[nonempty], minlength=len(types.categories))
    names = types.categories[sizes >= _MIN_CELLS]
    wanted = names if groups is None else pd.Index(np.atleast_1d(groups).astype(str)).unique()
    if len(wanted) < 2 or not wanted.isin(names).all():
        raise InputError(
            f"Markers are compared between two or more types of at least {_MIN_CELLS} cells. "
            f"Those are: {listing(names, 20)}. Choose among them, or use coarser labels."
        )
    return wanted, np.where(nonempty, wanted.get_indexer(types.categories)[types.codes], -1)
