"""Every method and analysis on inputs of very different shapes, to show any slow path."""

import time
import warnings

import anndata
import numpy as np

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import simulated
from cellnorm.methods.table import method_names

# Cells, genes, depth, and what is done to the simulated droplets.
INPUTS = {
    "100 deep": (100, 20000, 500000, None),
    "3,000": (3000, 20000, 6000, None),
    "3,000 dense": (3000, 20000, 6000, "dense"),
    "3,000 CSC": (3000, 20000, 6000, "csc"),
    "100,000 shallow": (100000, 8000, 800, None),
    "100,000, 96 samples": (100000, 8000, 800, "samples"),
}
OPTIONS = {
    "basics": {"batch_key": "sample", "inference": "approximate"},
    "clts": {"sample_key": "sample"},
}


def prepared(n_cells, n_genes, depth, change):
    adata = anndata.read_h5ad(simulated(n_cells, n_genes, depth))
    if change in ("dense", "csc"):
        matrix, adata.X = adata.X, None
        adata.X = matrix.toarray() if change == "dense" else matrix.tocsc()
    if change == "samples":
        adata.obs["sample"] = (np.arange(n_cells) % 96).astype(str)
    return adata


def jobs(adata):
    for method in method_names():
        function = getattr(cn.pp, method)
        yield f"`{method}`", lambda f=function, m=method: f(adata, **OPTIONS.get(m, {}))
        adata.layers.pop(method, None)
    for key in ("shifted_log", "sctransform"):
        yield f"variable genes, {key}", lambda k=key: cn.pp.highly_variable_genes(adata, k)
        yield f"PCA, {key}", lambda k=key: cn.pp.pca(adata, k)
    bulk = cn.datasets.simulate_bulk(adata)
    yield "`deconvolve`, 12 samples", lambda: cn.tl.deconvolve(bulk, adata, sample_key="sample")


def seconds(job):
    times = []
    try:
        while len(times) < 2 and sum(times) < 3:
            started = time.perf_counter()
            job()
            times.append(time.perf_counter() - started)
    except cn.InputError:
        return "refused"
    return harness.figure(min(times))


def rows():
    table = {}
    with warnings.catch_warnings(action="ignore"):
        for name, recipe in INPUTS.items():
            for job, call in jobs(prepared(*recipe)):
                table.setdefault(job, {"seconds": job})[name] = seconds(call)
    yield from table.values()
