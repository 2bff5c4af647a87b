"""The comparison: its time, and how close its choice comes to the best by known labels."""

import sys
import warnings

import anndata

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import CACHE, SHARED, real, simulated
from cellnorm.comparison.structure import purity
from cellnorm.core.storage import atomic
from cellnorm.reduction.neighbours import nearest_neighbours

LABELLED = [
    ("rnamix_celseq2", real("rnamix_celseq2"), "mix"),
    ("mixology_celseq2", real("mixology_celseq2"), "cell_type"),
    ("kang_ifnb", real("kang_ifnb"), "cell_type"),
    ("pbmc3k", real("pbmc3k"), "cell_type"),
    *(
        (f"{name} reference", SHARED / "deconvolution" / name / "reference.h5ad", "cell_subtype")
        for name in ("lines_9cell", "blood_newman", "pbmc_finotello")
    ),
]


def regret(name, path, key):
    """Compare without the labels, then judge each method's embedding by them."""
    adata = anndata.read_h5ad(path)
    with warnings.catch_warnings(action="ignore", category=cn.CellnormWarning):
        found = cn.tl.compare(adata)
    assert not found.table["status"].eq("failed").any(), found
    labels = adata.obs[key].iloc[found.cells.rows].factorize()[0]
    table = found.table.loc[list(found.models)]
    table["purity"] = [
        purity(nearest_neighbours(scores, 30), labels).mean()
        for scores in found.embeddings.values()
    ]
    truth = table["purity"]
    regrets = {
        f"regret of {column}": f"{truth.max() - truth[table[column].idxmax()]:.3f}"
        for column in ("score", "likelihood_gain", "consistency")
    }
    return {
        "data": name,
        "chosen": found.title(found.best),
        "best by labels": found.title(truth.idxmax()),
        "its purity": f"{truth.max():.3f}",
        **regrets,
        "raw counts rank": f"{table.index.get_loc('no_normalization') + 1} of {len(table)}",
    }


def atlas():
    """Return the path of 200,000 cells as deep as pbmc3k's: ten copies of 20,000."""
    path = CACHE / "compare_200000.h5ad"
    if not path.exists():
        with atomic(path) as draft:
            parts = [simulated(20_000, depth=1500)] * 10
            anndata.experimental.concat_on_disk(parts, draft, index_unique="-")
    return path


def rows():
    CACHE.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "cellnorm", "compare", "-o", CACHE / "report.html", "--force"]
    inputs = [("pbmc3k", real("pbmc3k"), 1), ("200,000 cells", atlas(), 0)]
    for size, path, repeats in inputs:
        run = harness.process([*command, path], threads=2, repeats=repeats)
        yield {
            "job": "cellnorm compare, with the page",
            "input": size,
            "threads": 2,
            "wall s": harness.figure(run.wall),
            "CPU s": harness.figure(run.cpu),
            "peak MB": f"{run.peak_mb:,.0f}",
        }
    for labelled in LABELLED:
        yield regret(*labelled)
