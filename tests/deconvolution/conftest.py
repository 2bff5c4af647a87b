import pytest

import cellnorm as cn
from cellnorm.datasets import simulate_bulk


@pytest.fixture(scope="session")
def _simulated():
    adata = cn.datasets.simulate(3000, 2000)
    return adata[:1500].copy(), adata[1500:].copy()


@pytest.fixture
def reference(_simulated):
    return _simulated[0].copy()


@pytest.fixture
def other_cells(_simulated):
    """Cells of the same types that are not in the reference."""
    return _simulated[1].copy()


@pytest.fixture(scope="session")
def signature(_simulated):
    return cn.tl.build_signature(_simulated[0], sample_key="sample")


@pytest.fixture
def bulk(_simulated):
    """Read counts with gene lengths."""
    return simulate_bulk(_simulated[1], 6)


@pytest.fixture
def tpm(bulk):
    """The same as a table of genes x samples."""
    rates = bulk.to_df().T.div(bulk.var["length"], axis=0)
    return 1e6 * rates / rates.sum()
