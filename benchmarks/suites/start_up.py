"""Whole commands, from the second call on: what a user waits for on ordinary data."""

import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.inputs import real

SCANPY_SCRIPT = """
import sys, scanpy as sc
adata = sc.read_h5ad(sys.argv[1])
adata.layers["counts"] = adata.X.copy()
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)
adata.write_h5ad(sys.argv[2])
"""


def rows():
    cellnorm, source = Path(sys.executable).with_name("cellnorm"), real("pbmc3k")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out.h5ad"

        def normalize(method):
            call = [cellnorm, "normalize", method, source, "-o", output, "--force"]
            return harness.process(call, threads=2)

        peer = harness.process([sys.executable, "-c", SCANPY_SCRIPT, source, output], threads=2)
        ours = normalize("shifted-log")
        yield harness.versus("shifted log, file to file", "pbmc3k", 2, ours, "scanpy script", peer)
        commands = {"--help": harness.process([cellnorm, "--help"])}
        for method in ("scran", "psinorm", "pearson-residuals", "sctransform", "linnorm"):
            commands[f"normalize {method} pbmc3k.h5ad"] = normalize(method)
        for name, run in commands.items():
            yield {
                "command": f"`cellnorm {name}`",
                "s": harness.figure(run.wall),
                "peak MB": f"{run.peak_mb:,.0f}",
            }
