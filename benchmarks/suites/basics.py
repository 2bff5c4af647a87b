"""BASiCS: effective draws per CPU second, and the time of a whole fit.

The reference is in no registry that this project uses, so its figures are quoted, not run. They
are those of BASiCS 2.15.5 on one core of an AMD EPYC with AVX-512, after its burn-in.
"""

import sys
import time
import warnings

import anndata
import numpy as np
from scipy import sparse

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import CACHE, real
from cellnorm.numerics.chains import effective_size

QUOTED_DRAWS_PER_SECOND = {"mu": 15, "delta": 14, "nu": 11, "s": 32, "theta": 0.19}
QUOTED_NS_PER_ENTRY = 42  # In each of the 20,000 iterations that its vignette advises.


def t_cells():
    """Return the path of 300 naive CD4 T cells, with their 1,000 most often detected genes."""
    path = CACHE / "basics_t_cells.h5ad"
    if not path.exists():
        adata = anndata.read_h5ad(real("pbmc3k"))
        adata = adata[adata.obs["cell_type"].str.contains("Naive")][:300]
        genes = np.sort(np.argsort(-adata.X.getnnz(axis=0), kind="stable")[:1000])
        CACHE.mkdir(exist_ok=True)
        cn.write(adata[:, genes].copy(), path)
    return path


def from_the_model(n_cells, n_genes):
    """Return the path of one group of cells drawn from the model; 22% of counts are not zero."""
    path = CACHE / f"basics_{n_cells}_{n_genes}.h5ad"
    if not path.exists():
        rng = np.random.default_rng(0)
        m = rng.normal(-1.9, 1.5, n_genes)
        delta = np.exp(-0.3 * m - 1.2 + 0.4 * rng.standard_t(5, n_genes))
        parts = [
            rng.poisson(rng.gamma(1 / delta, factors * np.exp(m) * delta)).astype(np.float32)
            for factors in rng.lognormal(0, 0.35, (n_cells // 1000, 1000, 1))
        ]
        CACHE.mkdir(exist_ok=True)
        cn.write(anndata.AnnData(sparse.vstack(list(map(sparse.csr_matrix, parts)))), path)
    return path


def normalize(path, inference):
    adata = anndata.read_h5ad(path)
    cn.pp.basics(adata[:50].copy(), inference=inference, n_draws=20, n_warmup=20)  # Compiles.
    return lambda: cn.pp.basics(adata, inference=inference)


def efficiency():
    """The sampler's own time is the difference between fits with a long and a short warm-up."""
    warnings.simplefilter("ignore")
    cn.settings.threads = 1
    adata, seconds = anndata.read_h5ad(t_cells()), {}
    for n_warmup in (1400, 400) * 4:
        started = time.process_time()
        model = cn.fit(adata, "basics", n_warmup=n_warmup)
        seconds[n_warmup] = min(time.process_time() - started, seconds.get(n_warmup, np.inf))
    for name, quoted in QUOTED_DRAWS_PER_SECOND.items():
        size = np.median(effective_size(np.log(getattr(model.draws(), name))))
        kept, whole = size / (seconds[1400] - seconds[400]), size / seconds[400]
        yield {
            "median effective draws per CPU s, 300 T cells x 1,000 genes": name,
            "BASiCS (R, quoted)": quoted,
            "cellnorm, after warm-up": harness.figure(kept),
            "speed-up": f"{harness.figure(kept / quoted)}x",
            "cellnorm, whole fit": harness.figure(whole),
            "speed-up, whole fit": f"{harness.figure(whole / quoted)}x",
        }


def rows():
    yield from efficiency()
    jobs = [
        ("300 x 1,000", t_cells(), 300 * 1000, ("mcmc", "approximate")),
        ("pbmc3k", real("pbmc3k"), 2700 * 13714, ("approximate",)),
        ("20,000 x 2,000", from_the_model(20000, 2000), 20000 * 2000, ("mcmc", "approximate")),
    ]
    for size, path, n_entries, modes in jobs:
        for inference in modes:
            ours = harness.python(normalize, path, inference, repeats=3 * (inference != "mcmc"))
            command = [sys.executable, "-m", "cellnorm", "normalize", "basics", path, "--force"]
            command += ["--inference", inference, "--threads", 1, "-o", CACHE / "basics_out.h5ad"]
            yield {
                "whole fit and layer, one thread": size,
                "inference": inference,
                "CPU s": harness.figure(ours.cpu),
                "MB": f"{ours.peak_mb:,.0f}",
                "command, wall s": harness.figure(harness.process(command, repeats=0).wall),
                "BASiCS (R), CPU s from its quoted rate": harness.figure(
                    n_entries * 20000 * QUOTED_NS_PER_ENTRY / 1e9
                ),
            }
