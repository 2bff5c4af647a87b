"""SCTransform beside R's `vst`, and from counts to components at scale."""

import anndata

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import normalize, read_in_r, real, simulated

# `vst` draws 2,000 cells for v2, and we use all 2,700.
VST = {"v1": "", "v2": ', vst.flavor = "v2"'}


def recipe(path, options):
    adata = anndata.read_h5ad(path)

    def job():
        model = cn.fit(adata, "sctransform", **options)
        cn.pp.highly_variable_genes(adata, model, n_top_genes=3000)
        cn.pp.pca(adata, model, n_comps=50)

    return job


def rows():
    path = real("pbmc3k")
    for flavor, arguments in VST.items():
        ours = harness.python(normalize, path, "sctransform", {"flavor": flavor})
        peer = harness.r(
            f"library(sctransform); library(glmGamPoi); {read_in_r(path)}",
            f"vst(counts, verbosity = 0{arguments})",
        )
        yield harness.versus(f"{flavor}, dense residuals", "pbmc3k", 1, ours, "vst (R)", peer)
    for n_cells, options in ((10_000, {}), (100_000, {}), (100_000, {"flavor": "v1"})):
        ours = harness.python(recipe, simulated(n_cells), options, repeats=1)
        yield {
            "job": f"{options.get('flavor', 'v2')}, fit, 3,000 genes, 50 components",
            "input": f"{n_cells:,} cells",
            "threads": 1,
            "cellnorm s": harness.figure(ours.wall),
            "MB": f"{ours.peak_mb:,.0f}",
        }
