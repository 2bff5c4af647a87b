"""SCnorm and Linnorm. Neither reference is packaged for Debian, so their figures are quoted."""

import sys
import tempfile
from pathlib import Path

import anndata

from benchmarks import harness
from benchmarks.inputs import normalize, real, simulated

# CPU seconds of SCnorm 1.23.0 and Linnorm 2.31.0 on one core of another machine, under R 4.2.
QUOTED = [
    ("SCnorm", "sim_plate", "scnorm", {}, 139),
    ("SCnorm, two conditions", "sim_plate", "scnorm", {"condition_key": "condition"}, 178),
    ("Linnorm", "pbmc3k", "linnorm", {}, 6.8),
    ("Linnorm", "kang_ifnb", "linnorm", {}, 11.7),
    ("Linnorm", "mixology_celseq2", "linnorm", {}, 1.8),
    ("Linnorm, linear", "pbmc3k", "linnorm", {"log": False}, 3.6),
    ("Linnorm, linear", "mixology_celseq2", "linnorm", {"log": False}, 1.6),
]


def rows():
    for job, name, method, options, seconds in QUOTED:
        ours = harness.python(normalize, real(name), method, options)
        yield {
            "job": job,
            "input": name,
            "cellnorm CPU s": harness.figure(ours.cpu),
            "MB": f"{ours.peak_mb:,.0f}",
            "R CPU s (quoted)": seconds,
            "speed-up": f"{harness.figure(seconds / ours.cpu)}x",
        }
    plates = {f"{n:,} deep cells": simulated(n, 10000, 300000) for n in (300, 3000)}
    cellnorm = Path(sys.executable).with_name("cellnorm")
    with tempfile.TemporaryDirectory() as folder:
        for size, path in {"mixology_celseq2": real("mixology_celseq2"), **plates}.items():
            for method in ("scnorm", "linnorm"):
                one, two = (
                    harness.python(normalize, path, method, threads=n, repeats=1) for n in (1, 2)
                )
                call = [
                    cellnorm,
                    "normalize",
                    method,
                    path,
                    "-o",
                    Path(folder) / "out.h5ad",
                    "--force",
                ]
                yield {
                    "method": method,
                    "input": size,
                    "non-zeros": f"{anndata.read_h5ad(path).X.nnz:,}",
                    "s, 1 thread": harness.figure(one.wall),
                    "s, 2 threads": harness.figure(two.wall),
                    "MB": f"{two.peak_mb:,.0f}",
                    "command s": harness.figure(harness.process(call, threads=2, repeats=0).wall),
                }
