"""Simulated droplet counts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.core.parallel import thread_map

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.options import Seed

_CHUNK_CELLS = 500
_MARKER_SHARE = 0.04
_THETA = 10.0


def simulate(
    n_cells: int = 2000,
    n_genes: int = 3000,
    *,
    n_types: int = 5,
    n_samples: int = 3,
    depth: float = 2500.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate gamma-Poisson counts of cell types of unequal size, in samples of unequal depth.

    Each type raises its own marker genes, by unequal amounts, so totals are a biased estimate of
    the size factor of the other genes.

    Parameters
    ----------
    n_cells, n_genes, n_types, n_samples
        The size of the data set.
    depth
        Roughly the median total.
    rng
        The seed.

    Returns
    -------
    Counts in `X`. `obs` has `cell_type`, `sample`, `true_depth` (the technical part alone) and
    `true_size_factor` (depth times the type's size), both with mean 1. `var["marker_of"]` names
    the type that raises the gene.
    """
    from anndata import AnnData

    if min(n_cells, n_genes, n_types, n_samples) < 1 or not depth > 0:
        raise InputError(
            "The numbers of cells, genes, types and samples, and `depth`, must be positive."
        )
    generator = np.random.default_rng(rng)
    base = generator.lognormal(0, 1.6, n_genes)
    owner = generator.integers(max(n_types, round(1 / _MARKER_SHARE)), size=n_genes)
    strength = generator.permutation(np.linspace(1.0, 2.4, n_types))[:, None]
    log_folds = (owner == np.arange(n_types)[:, None]) * generator.normal(
        strength, 0.5, (n_types, n_genes)
    )
    profiles = base * np.exp(log_folds)
    profiles *= depth / profiles.sum(axis=1).mean()

    types = generator.choice(n_types, n_cells, p=generator.dirichlet(np.full(n_types, 20.0)))
    samples = generator.integers(n_samples, size=n_cells)
    depths = np.geomspace(0.7, 1.4, n_samples)[samples] * generator.lognormal(0, 0.3, n_cells)
    factors = depths * np.geomspace(0.6, 1.8, n_types)[types]
    factors /= factors.mean()
    streams = generator.spawn(-(-n_cells // _CHUNK_CELLS))

    def draw(chunk: int) -> sparse.csr_matrix:
        rows = slice(chunk * _CHUNK_CELLS, (chunk + 1) * _CHUNK_CELLS)
        means = factors[rows, None] * profiles[types[rows]]
        counts = streams[chunk].poisson(streams[chunk].gamma(_THETA, means / _THETA))
        return sparse.csr_matrix(counts.astype(np.float32))

    type_names = pd.Index([f"type {i + 1}" for i in range(n_types)])
    obs = {
        "cell_type": pd.Categorical.from_codes(types, type_names),
        "sample": pd.Categorical.from_codes(
            samples, pd.Index([f"s{i + 1}" for i in range(n_samples)])
        ),
        "true_depth": depths / depths.mean(),
        "true_size_factor": factors,
    }
    var = {"marker_of": pd.Categorical.from_codes(np.where(owner < n_types, owner, -1), type_names)}
    return AnnData(
        sparse.vstack(list(thread_map(draw, range(len(streams)))), format="csr"),
        obs=pd.DataFrame(obs, index=[f"cell{i + 1}" for i in range(n_cells)]),
        var=pd.DataFrame(var, index=[f"gene{i + 1}" for i in range(n_genes)]),
    )
