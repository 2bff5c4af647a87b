import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cellnorm as cn
from tests.support import shared


@pytest.fixture
def folder(tmp_path, monkeypatch, bulk, reference):
    monkeypatch.chdir(tmp_path)
    cn.write(reference, "cells.h5ad")
    bulk.to_df().T.astype(int).to_csv("counts.csv")
    bulk.var.to_csv("lengths.csv")
    return tmp_path


def read(path):
    return pd.read_csv(path, index_col=0)


def test_every_file_is_written_and_the_signature_is_reused(folder, command, bulk, reference):
    start = ["deconvolve", "counts.csv", "--gene-lengths", "lengths.csv"]
    status, out, _ = command(*start, "--reference", "cells.h5ad", "-o", "a/b")
    assert status == 0
    assert "units: counts" in out
    result = cn.tl.deconvolve(bulk, reference)
    assert_allclose(read("a/b/cell_fractions.csv"), result.cell_fractions, rtol=1e-6)
    assert_allclose(read("a/b/rna_fractions.csv"), result.rna_fractions, rtol=1e-6)
    assert_allclose(read("a/b/renormalized_bulk.csv").T, cn.tl.renormalize_bulk(bulk, result).X)
    assert (folder / "a/b/fractions.png").read_bytes().startswith(b"\x89PNG")
    assert len(list((folder / "a/b").iterdir())) == 9

    again = [*start, "--signature", "a/b/signature.h5", "-o", "a/b", "--no-intervals"]
    assert "--force" in command(*again)[2]
    assert command(*again, "--force")[0] == 0
    assert_allclose(read("a/b/cell_fractions.csv"), result.cell_fractions, rtol=1e-6)
    assert not (folder / "a/b/intervals.csv").exists()


def test_a_gene_map_and_cell_sizes_are_read(folder, command, tpm, reference):
    tpm.rename(index=str.title).to_csv("tpm.csv")
    tpm.index.to_series().rename(str.title).to_csv("map.csv", header=["own"])
    pd.Series(1, reference.obs["cell_type"].cat.categories, name="size").to_csv("sizes.csv")
    flags = ["--gene-map", "map.csv", "--cell-sizes", "sizes.csv"]
    assert command("deconvolve", "tpm.csv", "--reference", "cells.h5ad", "-o", "x", *flags)[0] == 0
    truth = cn.tl.deconvolve(tpm, reference).rna_fractions
    assert_allclose(read("x/cell_fractions.csv"), truth, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reference", "cells.h5ad", "-o", "out"], "--units"),
        (["-o", "out"], "--reference"),
        (["--reference", "cells.h5ad", "-o", "counts.csv"], "is a file"),
        (["--signature", "cells.h5ad", "-o", "out"], "not a saved cellnorm signature"),
    ],
)
def test_a_refusal_writes_nothing(folder, command, flags, message):
    status, _, error = command("deconvolve", "counts.csv", *flags)
    assert status == 1
    assert message in error
    assert not (folder / "out").exists()


@pytest.mark.parametrize("source", ["featurecounts.txt", "salmon", "rsem"])
def test_the_counting_tools_files_give_the_true_fractions(source, command, tmp_path):
    made = shared("files/made")
    flags = ["--reference", made / "h5ad/counts.h5ad", "-o", tmp_path]
    flags += ["--gtf", made / "gtf/ensembl_style.gtf"] * (source == "salmon")
    assert command("deconvolve", made / "bulk" / source, *flags)[0] == 0
    truth = read(made / "bulk/true_fractions.csv")
    assert_allclose(read(tmp_path / "cell_fractions.csv").loc[truth.index], truth, atol=0.05)
