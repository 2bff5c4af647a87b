import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cellnorm.core.block import Block
from cellnorm.core.residuals import Residuals


@given(st.integers(0, 1000), st.integers(0, 3), st.sampled_from([5, 20_000]))
def test_residuals_match_the_formula_in_any_part_of_the_cells(seed, n_terms, n_genes):
    rng = np.random.default_rng(seed)
    y, depths, groups = rng.poisson(1, (25, n_genes)), rng.uniform(1, 9, 25), np.arange(25) % 2
    rates, alphas = rng.random((2, 2, n_genes), dtype=np.float32) + 0.01
    covariates = rng.standard_normal((25, n_terms), dtype=np.float32)
    effects = rng.standard_normal((2, n_terms, n_genes), dtype=np.float32) / 3
    clips, floors = np.array([2.0, np.inf]), np.array([0.0, 0.5])
    terms = (covariates, effects) if n_terms else ()
    transform = Residuals(depths, rates, alphas, clips, groups, floors, *terms)

    logs = np.einsum("ct,ctg->cg", covariates, effects[groups], dtype=float)
    mu = depths[:, None] * rates[groups] * np.exp(logs)
    wanted = (y - mu) / np.sqrt(np.maximum(mu + alphas[groups] * mu**2, floors[groups, None]))
    wanted = np.clip(wanted, -clips[groups, None], clips[groups, None])
    found = transform.dense(Block.of(y).part(4, 25))
    np.testing.assert_allclose(found, wanted[4:], rtol=1e-6, atol=2e-6)


def test_extreme_covariates_give_the_limits():
    ones = np.ones((1, 2), dtype=np.float32)
    covariates = np.array([[-500], [500]], dtype=np.float32)
    fixed = (np.full(2, 1e4), ones / 100, ones / 4, np.array([9.0]), np.zeros(2, dtype=int))
    transform = Residuals(*fixed, covariates=covariates, effects=ones[None])
    found = transform.dense(Block.of(np.array([[0, 3], [0, 3]])))
    np.testing.assert_allclose(found, [[0, 9], [-2, -2]], atol=1e-6)
