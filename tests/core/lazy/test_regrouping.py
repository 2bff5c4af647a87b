import numpy as np
import pytest

import cellnorm as cn
from cellnorm.core.counts import Counts
from cellnorm.core.lazy.source import CELLS_IN_MEMORY
from tests.core.lazy.support import FORMS


def _matrix(block, _):
    return block.csr()


@pytest.mark.parametrize("form", ["h5ad", "dask filtered"])
@pytest.mark.parametrize("n_groups", [5, 200, 500])
def test_any_number_of_groups_comes_back_in_order(form, n_groups, tmp_path):
    adata = cn.datasets.simulate(CELLS_IN_MEMORY + 1000, 200, depth=1000)
    shuffled = np.random.default_rng(0).permutation(adata.n_obs)[:-100]
    groups = np.array_split(shuffled, n_groups)
    blocks = Counts(FORMS[form](adata.copy(), tmp_path).X).map_groups(_matrix, groups)
    for block, group in zip(blocks, groups, strict=True):
        assert (block != adata.X[group]).nnz == 0
