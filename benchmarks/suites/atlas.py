"""1.3 million cells from disk: a fit, 2,000 variable genes and 50 components, on one thread.

Each run is a whole process, with the file in the page cache as far as memory allows.
"""

from benchmarks import harness, large

METHODS = ("shifted_log", "pearson_residuals", "sctransform", "scran")


def rows():
    with large.files(10_000, 130_000, 1_300_000, gigabytes=22) as (warm_up, tenth, whole):
        for method in METHODS:
            _, small, big = (
                harness.process(large.pipeline(large.cached(path), method), repeats=0)
                for path in (warm_up, tenth, whole)
            )
            yield {
                "method": method,
                "130,000 cells: CPU s": harness.figure(small.cpu),
                "MB": f"{small.peak_mb:,.0f}",
                "1.3 million: CPU s": harness.figure(big.cpu),
                "wall s": harness.figure(big.wall),
                "peak MB": f"{big.peak_mb:,.0f}",
                "growth": f"{harness.figure(big.cpu / small.cpu)}x",
            }
