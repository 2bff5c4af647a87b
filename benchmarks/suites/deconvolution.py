"""CLTS and deconvolution: speed, and accuracy on the real mixtures."""

import json
import sys
import tempfile
import warnings
from functools import cache

import anndata
import numpy as np
import pandas as pd

import cellnorm as cn
from benchmarks import harness
from benchmarks.inputs import SHARED, normalize, real, simulated
from cellnorm.datasets import simulate_bulk

SETS = ("pbmc_finotello", "pbmc_monaco", "blood_newman", "lines_9cell")
FOLDER = SHARED / "deconvolution"
KANG_BULK = SHARED / "expected" / "redeconv" / "kang_ifnb_bulk.csv.gz"
KEYS = {"sample_key": "sample", "cell_type_key": "cell_type"}
PEERS = ("redeconv", "rectangle", "dwls", "bayesprism_cell_size", "music_markers", "nusvr")


@cache
def load(name):
    """Return a real set's bulk, signature, true fractions and units."""
    bulk, truth = (
        pd.read_csv(FOLDER / name / f, index_col=0) for f in ("bulk.csv.gz", "truth.csv")
    )
    signature = cn.tl.build_signature(anndata.read_h5ad(FOLDER / name / "reference.h5ad"), **KEYS)
    units = json.loads((FOLDER / name / "meta.json").read_text())["bulk_units"]
    return bulk, signature, truth, units


def scores(result, truth):
    """Return the RMSE, the mean correlation within types, and the coverage of the intervals."""
    own = result.cell_fractions.loc[truth.index, truth.columns]
    varying = truth.columns[truth.std() > 0]
    known = truth.stack().reindex(result.intervals.index)
    covered = known.between(result.intervals["cell_lower"], result.intervals["cell_upper"])
    rmse = np.sqrt(np.mean((own - truth).to_numpy() ** 2))
    return rmse, own[varying].corrwith(truth[varying]).fillna(0).mean(), covered.mean()


def from_read_counts():
    counts, lengths = (
        pd.read_csv(FOLDER / "pbmc_finotello" / name, index_col=0)
        for name in ("bulk_counts.csv.gz", "gene_lengths.csv")
    )
    return cn.tl.deconvolve(counts, load("pbmc_finotello")[1], gene_lengths=lengths)


def with_foreign_rna(name, share):
    """Deconvolve a real set with the RNA of an unrelated type mixed in.

    The lung lines have no gene name in common with the blood sets, so that type is simulated:
    the bulk's own mean profile, with each gene moved by a log-normal factor, and with the
    reference's markers at the level of their lowest type.
    """
    bulk, signature, _, units = load(name)
    means = signature.to_frame().reindex(bulk.index)
    shares = means / means.sum()
    lowest = shares.min(axis=1) / shares.mean(axis=1)
    lowest = lowest.fillna(lowest.median())
    foreign = bulk.mean(axis=1) * lowest * np.random.default_rng(0).lognormal(0, 1, len(bulk))
    mixed = (1 - share) * bulk + share * np.outer(foreign / foreign.sum(), bulk.sum())
    return cn.tl.deconvolve(mixed, signature, units=units, intervals=False)


def redeconv_on_kang():
    bulk, reference = pd.read_csv(KANG_BULK, index_col=0), anndata.read_h5ad(real("kang_ifnb"))
    return lambda: cn.tl.deconvolve(bulk, reference, **KEYS, method="redeconv", intervals=False)


def cohort(n_samples, method, intervals):
    cells = cn.datasets.simulate(4000, 15_000, n_types=20)
    bulk, reference = (
        simulate_bulk(cells[2000:], n_samples, platform_shift=0.7),
        cells[:2000].copy(),
    )
    return lambda: cn.tl.deconvolve(bulk, reference, **KEYS, method=method, intervals=intervals)


def signature_of(path):
    reference = anndata.read_h5ad(path)
    return lambda: cn.tl.build_signature(reference, **KEYS)


def _timed(job, size, ours, quoted=None):
    """`redeconv`'s time is quoted from SciPy 1.10: with a current SciPy it takes much longer."""
    row = {"job": job, "input": size, "CPU s": harness.figure(ours.cpu)}
    row |= {"first call s": harness.figure(ours.first), "MB": f"{ours.peak_mb:,.0f}"}
    row["redeconv 1.2.1 CPU s (quoted)"] = quoted or ""
    return row | {"speed-up": f"{harness.figure(quoted / ours.cpu)}x" if quoted else ""}


def _speed():
    kang, large = real("kang_ifnb"), simulated(20_000)
    ours = harness.python(normalize, kang, "clts", KEYS)
    yield _timed("CLTS", "kang_ifnb", ours, 9.1)
    for label, options in (("CLTS", KEYS), ("CLTS, own clusters", {"sample_key": "sample"})):
        yield _timed(label, "20,000 cells", harness.python(normalize, large, "clts", options))
    yield _timed("signature", "20,000 cells", harness.python(signature_of, large))
    yield _timed("redeconv, whole path", "kang_ifnb", harness.python(redeconv_on_kang), 97)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cellnorm", "deconvolve", KANG_BULK, "--reference", kang]
        command += ["--method", "redeconv", "-o", folder, "--force"]
        yield _timed("the same as a command", "kang_ifnb", harness.process(command, repeats=1), 97)
    for method in ("robust", "redeconv"):
        for intervals in (False, True):
            ours = harness.python(cohort, 1000, method, intervals, repeats=1)
            yield _timed(method + ", intervals" * intervals, "1,000 samples, 20 types", ours)


def _accuracy():
    def row(method, rmse, per_type_r, coverage=""):
        sets = {name: f"{value:.3f}" for name, value in zip(SETS, rmse, strict=False)}
        means = {"mean RMSE": f"{np.mean(rmse):.3f}", "per-type r": f"{np.mean(per_type_r):.2f}"}
        return {"method": method, **sets, **means, "95% intervals cover": coverage}

    for method in ("robust", "redeconv"):
        rmse, per_type_r, coverage = np.transpose(
            [
                scores(cn.tl.deconvolve(bulk, signature, units=units, method=method), truth)
                for bulk, signature, truth, units in map(load, SETS)
            ]
        )
        yield row(f"cellnorm, {method}", rmse, per_type_r, f"{coverage.mean():.0%}")
    peers = pd.read_csv(FOLDER / "peers.csv").replace("redeconv_keep_samples", "redeconv")
    peers = peers.sort_values("rmse").groupby(["peer", "dataset"]).first()
    for peer in PEERS:
        own = peers.loc[peer].loc[list(SETS)]
        yield row(f"{peer} (quoted)", own["rmse"], own["mean_type_r"])


def _missing_types():
    for name in SETS:
        row = {"median missing_rna": name}
        for share in (0, 0.5, 0.9):
            median = with_foreign_rna(name, share).fit["missing_rna"].median()
            row[f"{share:.0%} foreign RNA"] = f"{median:.2f}"
        yield row


def rows():
    warnings.simplefilter("ignore", cn.CellnormWarning)
    yield from _speed()
    yield from _accuracy()
    yield from _missing_types()
