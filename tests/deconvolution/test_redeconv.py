import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cellnorm as cn
from cellnorm.deconvolution import redeconv
from cellnorm.deconvolution.bulk import Bulk
from cellnorm.deconvolution.problem import Problem
from tests.support import dataset, expected


@pytest.fixture(scope="module", params=["sim_droplet", "kang_ifnb"])
def case(request):
    name = request.param
    bulk = expected(f"redeconv/{name}_bulk.csv.gz", index_col=0)
    return name, bulk, cn.tl.deconvolve(bulk, dataset(name), sample_key="sample", method="redeconv")


def test_candidates_match_the_reference(case):
    name, _, result = case
    signature = result.signature
    kept = (signature.types["n_cells"] >= 30).to_numpy()
    own = redeconv.candidates(
        signature.means[:, kept],
        signature.variances[:, kept],
        signature.types["n_cells"].to_numpy()[kept],
    )
    own.index = pd.MultiIndex.from_arrays(
        [signature.genes.index[own["gene"]], signature.types.index[kept][own["type"]]]
    )
    truth = expected(f"redeconv/{name}_candidates.csv.gz", index_col=[0, 1])
    assert own["level"].to_dict() == truth["level"].to_dict()
    assert set(own.index[own["rank"] <= 133]) == set(truth["rank"].dropna().index)


def test_the_signature_matches_the_reference(case):
    name, _, result = case
    truth = expected(f"redeconv/{name}_signature.csv{'.gz' * (name == 'kang_ifnb')}", index_col=0)
    assert set(result.markers.index) == set(truth.index)
    means, types = result.signature.to_frame(), result.cell_fractions.columns
    deviations = pd.DataFrame(np.sqrt(result.signature.variances), means.index, means.columns)
    assert_allclose(means.loc[truth.index, types], truth[types + "_mean"], rtol=1e-9)
    assert_allclose(deviations.loc[truth.index, types], truth[types + "_std"], rtol=1e-9)


def test_each_round_matches_the_reference(case):
    name, bulk, result = case
    problem = Problem.of(Bulk.of(bulk), result.signature, "redeconv")
    markers = problem.names[problem.solver.weights > 0]
    order = problem.profiles.types
    for sample, truth in expected(f"redeconv/{name}_rounds.csv").groupby("sample"):
        own = np.array(problem.solver.rounds(bulk.loc[markers, sample].to_numpy())[:6])
        truth = truth[order].to_numpy()
        assert (np.abs(own - truth).max(axis=1) < 1e-4 * truth.sum(axis=1)).all()


def test_fractions_and_renormalization_match_the_reference(case):
    name, bulk, result = case
    truth = expected(f"redeconv/{name}_fractions.csv", index_col=0)
    assert sorted(result.cell_fractions.columns) == list(truth.columns)
    assert_allclose(result.cell_fractions[truth.columns], truth, atol=1e-5, rtol=0)
    assert set(result.left_out.index) == ({"Eryth", "pDC"} if name == "kang_ifnb" else set())
    truth = expected(f"redeconv/{name}_renormalization.csv", index_col=0)
    assert_allclose(result.fit["transcriptome_size"], truth["target_total"], rtol=1e-5)
    assert_allclose(cn.tl.renormalize_bulk(bulk, result), bulk * truth["factor"], rtol=1e-5)


def test_rounds_that_do_not_settle_are_reported():
    adata = dataset("kang_ifnb")
    treated = adata[adata.obs["sample"] == "STIM"]
    bulk = pd.Series(np.ravel(treated.X.sum(axis=0)), adata.var_names, name="stimulated")
    control = adata[adata.obs["sample"] == "CTRL"]
    with pytest.warns(cn.CellnormWarning, match="did not settle"):
        cn.tl.deconvolve(bulk, control, units="umi", method="redeconv")
    assert cn.tl.deconvolve(bulk, control, units="umi").fit["converged"].all()
