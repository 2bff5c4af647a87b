import warnings

import pytest

import cellnorm as cn
from tests.support import dataset


@pytest.fixture(scope="package")
def compared():
    """Every method on the simulated droplets, with labels and samples."""
    with warnings.catch_warnings(action="ignore", category=cn.CellnormWarning):
        return cn.tl.compare(
            dataset("sim_droplet"), label_key="cell_type", sample_key="sample", n_splits=2
        )


@pytest.fixture
def small():
    return cn.datasets.simulate(160, 400, n_types=3, depth=800)
