"""The reference's inputs, fits that several tests share, and data drawn from the model."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

import cellnorm as cn
from tests.support import cells, dataset, expected

SPIKES = {"spike_ins": "spike_in_molecules", "batch_key": "batch"}
QUICK = {"n_draws": 50, "n_warmup": 20}


def reference_input(name, spikes=True):
    """Return the data set "a", "b", "ab" (both conditions) or "mixology"."""
    if name != "mixology":
        adata = dataset("sim_plate")
        genes = (np.arange(adata.n_vars) < 200) | (adata.var["spike_in_molecules"].notna() & spikes)
        return adata[adata.obs["condition"].isin(list(name)), genes].copy()
    obs, var, amounts = (
        expected(f"basics/inputs/mixology_{part}.csv", index_col=0)
        for part in ("cells", "genes", "spikes")
    )
    adata = dataset("mixology_celseq2")[obs.index, [*var.index, *amounts.index]].copy()
    adata.obs["batch"], adata.var["spike_in_molecules"] = obs["batch"], amounts["molecules"]
    return adata


@cache
def fitted(case, inference="mcmc"):
    """Fit a case that is named as the expected files are, such as "a_spikes_reg"."""
    name, spikes, regression = case.split("_")[:3]
    options = SPIKES if spikes == "spikes" else {"batch_key": "batch"}
    return cn.fit(
        reference_input(name, spikes == "spikes"),
        "basics",
        groupby="condition" if name == "ab" else None,
        regression=regression == "reg",
        inference=inference,
        n_draws=2000,
        **options,
    )


def simulated(n_cells, n_genes, seed, *, spikes=True, log_mean=2.5):
    """Draw counts from the model. The truth is in `obs` and `var`, under the parameters' names."""
    rng = np.random.default_rng(seed)
    m = rng.normal(log_mean, 1.3, n_genes)
    epsilon = 0.4 * rng.standard_t(5, n_genes)
    delta = np.exp(-0.3 * (m - log_mean) - 0.7 + epsilon)
    s, theta = rng.gamma(8, 0.05, n_cells), 0.1
    nu = rng.gamma(1 / theta, s * theta)
    phi = n_cells * rng.dirichlet(np.full(n_cells, 10.0)) if spikes else np.ones(n_cells)
    counts = rng.poisson(rng.gamma(1 / delta, (phi * nu)[:, None] * np.exp(m) * delta))
    amounts = np.geomspace(2, 400, 10) if spikes else np.zeros(0)
    counts = np.hstack([counts, rng.poisson(nu[:, None] * amounts)]).astype(np.float32)
    adata = cells(sparse.csr_matrix(counts), nu=nu, phi=phi, size_factor=phi * nu)
    adata.obs["batch"] = np.array(["1", "10"])[np.arange(n_cells) % 2]
    genes = pd.DataFrame({"mu": np.exp(m), "delta": delta, "epsilon": epsilon})
    var = pd.concat([genes, pd.DataFrame({"spike_in_molecules": amounts})])
    names = [f"gene{i}" for i in range(n_genes)] + [f"ERCC-{i:05}" for i in range(len(amounts))]
    adata.var = var.set_axis(names)
    return adata
