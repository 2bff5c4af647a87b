import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellnorm as cn
from tests.support import cells, dataset, dense, expected


@pytest.mark.parametrize("name", ["sim_plate", "sim_droplet", "mixology_celseq2", "pbmc3k"])
def test_matches_scone(name):
    adata = dataset(name)
    cn.pp.psinorm(adata, center=False, log=False)
    reference = expected(f"psinorm/{name}_cells.csv")["size_factor"]
    np.testing.assert_allclose(adata.obs["psinorm_size_factor"], reference, rtol=1e-10)
    entries = expected(f"psinorm/{name}_entries.csv")
    at = adata.obs_names.get_indexer(entries["cell"]), adata.var_names.get_indexer(entries["gene"])
    np.testing.assert_allclose(dense(adata.layers["psinorm"])[at], entries["psinorm"], rtol=1e-6)
    centred = cn.fit(adata, "psinorm").size_factors
    np.testing.assert_allclose(centred, reference / reference.mean(), rtol=1e-10)


def test_worked_example_subtracts_the_minimum():
    with pytest.warns(cn.CellnormWarning, match="1 cell had no zero"):
        model = cn.fit(cells([[1, 0, 2, 0], [2, 9, 3, 1]]), "psinorm", center=False)
    np.testing.assert_allclose(model.size_factors, [0.447939867307, 0.677012550276], rtol=1e-11)


def test_a_flat_cell_stays_unscaled_and_out_of_the_centring():
    with pytest.warns(cn.CellnormWarning, match="one value in every gene"):
        model = cn.fit(cells([[1, 0, 2, 0], [3, 3, 3, 3], [5, 0, 9, 1]]), "psinorm")
    assert model.size_factors[1] == 1
    assert model.size_factors[[0, 2]].mean() == pytest.approx(1)


@given(seed=st.integers(0, 2**32), scale=st.sampled_from([2, 1e4, 1e30]))
def test_follows_the_formula_at_any_magnitude(seed, scale):
    counts = np.floor(np.random.default_rng(seed).random((4, 700)) * scale).astype(np.float32)
    logs = np.log1p(counts.astype(float))
    model = cn.fit(cells(counts), "psinorm", center=False)
    np.testing.assert_allclose(model.size_factors, logs.mean(1) - logs.min(1), rtol=1e-11)
