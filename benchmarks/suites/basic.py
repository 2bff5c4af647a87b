"""Shifted log, Pearson residuals, PCA, scran and PsiNorm, in memory."""

from importlib.metadata import version

import anndata

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import normalize, read_in_r, real, simulated

# scone is not packaged for Debian. This is its estimator in R's fastest sparse form, which is
# much quicker than scone's own code.
PSINORM_IN_R = """
    logs <- counts; logs@x <- log1p(logs@x)
    out <- counts; out@x <- log1p(out@x / rep(Matrix::colMeans(logs), diff(out@p)))
"""


def scanpy_log(path):
    import scanpy as sc

    adata = anndata.read_h5ad(path)

    def job():
        adata.layers["log"] = adata.X.copy()
        sc.pp.normalize_total(adata, layer="log")
        sc.pp.log1p(adata.layers["log"])
        return adata.layers.pop("log")

    return job


def plain_copy(path):
    return anndata.read_h5ad(path).X.copy


def scanpy_residuals(path):
    import scanpy as sc

    adata = anndata.read_h5ad(path)
    return lambda: sc.experimental.pp.normalize_pearson_residuals(adata, inplace=False)


def scanpy_recipe(path, n_genes):
    import scanpy as sc

    adata = anndata.read_h5ad(path)
    return lambda: sc.experimental.pp.recipe_pearson_residuals(
        adata, n_top_genes=n_genes, n_comps=50
    )


def recipe(path, n_genes):
    adata = anndata.read_h5ad(path)

    def job():
        model = cn.fit(adata, "pearson_residuals")
        cn.pp.highly_variable_genes(adata, model, n_top_genes=n_genes)
        cn.pp.pca(adata, model, n_comps=50)

    return job


def rows():
    scanpy = f"scanpy {version('scanpy')}"
    for size, path in (("pbmc3k", real("pbmc3k")), ("20,000 cells", simulated(20000))):
        for threads in (1, 2):

            def run(setup, *arguments, path=path, threads=threads):
                return harness.python(setup, path, *arguments, threads=threads)

            scran = harness.r(
                f"library(scran); {read_in_r(path)}",
                "pooledSizeFactors(counts, clusters = obs$cell_type, "
                f"BPPARAM = BiocParallel::MulticoreParam({threads}))",
                warm=size == "pbmc3k",
            )
            log = run(normalize, "shifted_log")
            pooled = run(normalize, "scran", {"clusters": "cell_type"})
            psinorm = harness.r(read_in_r(path), PSINORM_IN_R)
            contests = [
                ("shifted log", log, scanpy, run(scanpy_log)),
                ("shifted log", log, "a copy of the matrix", run(plain_copy)),
                (
                    "dense residuals",
                    run(normalize, "pearson_residuals"),
                    scanpy,
                    run(scanpy_residuals),
                ),
                *(
                    (f"residuals, {n:,} genes, PCA", run(recipe, n), scanpy, run(scanpy_recipe, n))
                    for n in (1000, 2000)  # The recipe's default, and ours.
                ),
                ("scran, given clusters", pooled, "scran (R)", scran),
                ("PsiNorm", run(normalize, "psinorm"), "sparse R", psinorm),
            ]
            for job, ours, name, peer in contests:
                yield harness.versus(job, size, threads, ours, name, peer)
