"""Simulated bulk mixtures of single cells."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.block import Array, Block
    from cellnorm.core.options import Column, Seed


def simulate_bulk(
    cells: AnnData,
    n_samples: int = 12,
    *,
    cell_type_key: Column = "cell_type",
    fractions: pd.DataFrame | None = None,
    n_cells: int = 2000,
    depth: float = 5e6,
    platform_shift: float = 0.3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate full-length read counts of mixtures of the given cells.

    Parameters
    ----------
    cells
        Raw counts with cell types. For a fair test, not the cells of the reference.
    n_samples
        The number of mixtures, each of random composition.
    cell_type_key
        The `obs` column of cell types.
    fractions
        Samples x types: the cell fractions to use in place of random ones.
    n_cells
        The cells of one mixture, drawn with replacement.
    depth
        The reads of one mixture.
    platform_shift
        The standard deviation of each gene's log efficiency in bulk against single cells.
    rng
        The seed.

    Returns
    -------
    Samples x genes, as from `cn.read_bulk`. Reads grow with `var["length"]`. The truth is
    `obsm["true_cell_fractions"]`.
    """
    from anndata import AnnData

    generator = np.random.default_rng(rng)
    data = Dataset.of(cells, notes=False)
    labels = data.labels(cell_type_key, "cell_type_key")
    types = labels.categories
    if fractions is None:
        random = generator.dirichlet(np.full(len(types), 2.0), n_samples)
        fractions = pd.DataFrame(random, [f"mix{i + 1}" for i in range(n_samples)], types)
    if not fractions.columns.isin(types).all():
        raise InputError(f"The columns of `fractions` must be cell types: {listing(types, 20)}.")
    shares = fractions.reindex(columns=types, fill_value=0).to_numpy(dtype=float)
    numbers = np.round(n_cells * shares / shares.sum(axis=1, keepdims=True)).astype(int)
    drawn = np.zeros((len(labels), len(numbers)), dtype=np.float32)
    for code, wanted in enumerate(numbers.T):
        members = np.flatnonzero(labels.codes == code)
        drawn[members] = generator.multinomial(wanted, np.full(len(members), 1 / len(members))).T

    lengths = np.round(200 + generator.lognormal(7.5, 0.8, cells.n_vars))
    reads = data.counts.sum(partial(_summed, drawn), "Mixing cells").T * lengths
    reads *= generator.lognormal(0, platform_shift, cells.n_vars)
    counts = generator.poisson(depth * reads / reads.sum(axis=1, keepdims=True))
    samples = fractions.index.astype(str)
    truth = pd.DataFrame(numbers / numbers.sum(axis=1, keepdims=True), samples, types)
    return AnnData(
        counts.astype(float),
        obs=pd.DataFrame(index=samples),
        var=pd.DataFrame({"length": lengths}, index=cells.var_names),
        obsm={"true_cell_fractions": truth},
        uns={"units": "counts"},
    )


def _summed(drawn: Array, block: Block) -> Array:
    return block.csr().T @ drawn[block.rows]
