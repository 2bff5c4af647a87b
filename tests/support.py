"""What tests share: data sets, reference outputs and small matrices."""

from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[2] / "shared"


def shared(relative):
    """Return a path among the real data, or skip the test."""
    if not (SHARED / relative).exists():
        pytest.skip(f"needs real data that is not part of the project: ../shared/{relative}")
    return SHARED / relative


def dataset(name):
    """Return a fresh copy of a simulated or real data set."""
    simulated = DATA / f"{name}.h5ad"
    return _read(simulated if simulated.exists() else shared(f"data/{name}.h5ad")).copy()


def expected(relative, **keywords):
    """Read a reference's output, such as "scran/sim_droplet.csv"."""
    local = DATA / "expected" / relative
    return pd.read_csv(local if local.exists() else shared(f"expected/{relative}"), **keywords)


def cells(rows, **obs):
    """Wrap a small matrix."""
    adata = anndata.AnnData(rows if sparse.issparse(rows) else np.asarray(rows))
    for name, values in obs.items():
        adata.obs[name] = values
    return adata


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


_read = cache(anndata.read_h5ad)
