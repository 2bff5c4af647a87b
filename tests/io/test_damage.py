"""Copies that are cut short or have bytes flipped give a message, or the right values."""

import shutil

import numpy as np
import pytest

import cellnorm as cn
from tests.io.examples import FILES
from tests.support import dense

# Each of these has a checksum or declares its size, or is compared with another file.
EXAMPLES = [
    ("cellranger/v3", "matrix.mtx.gz"),
    ("cellranger/v3", "features.tsv.gz"),
    ("cellranger/v2", "matrix.mtx"),
    ("cellranger/v2", "barcodes.tsv"),
    ("cellranger/v3.h5", ""),
    ("GSE000000_RAW.tar", ""),
    ("parse/DGE_filtered", "all_genes.csv"),
    ("loom/counts.loom", ""),
    ("h5ad/counts.h5ad", ""),
    ("rds/seurat_v5.rds", ""),
    ("rds/dgtmatrix_xz.rds", ""),
    ("text/write_csv.csv.gz", ""),
    ("text/counts.xlsx", ""),
    ("bulk/counts_v1_3.gct", ""),
    ("bulk/expressionset.rds", ""),
    ("bulk/salmon", "mixB/quant.sf"),
    ("bulk/htseq", "mixB.htseq.txt"),
    ("bulk/star", "mixB_ReadsPerGene.out.tab"),
]


def damaged_copies(content, rng, n_copies):
    for _ in range(n_copies):
        yield content[: rng.integers(len(content))]
        flipped = np.frombuffer(content, np.uint8).copy()
        flipped[rng.integers(len(content), size=rng.integers(1, 4))] ^= 0xFF
        yield flipped.tobytes()


@pytest.mark.parametrize(("name", "part"), EXAMPLES)
def test_damage(tmp_path, name, part):
    read = cn.read_bulk if name.startswith("bulk") else cn.read
    wanted, refused = dense(read(FILES / name).X), 0
    copy = (shutil.copytree if part else shutil.copy)(FILES / name, tmp_path / name.split("/")[-1])
    for content in damaged_copies((FILES / name / part).read_bytes(), np.random.default_rng(0), 5):
        (copy / part).write_bytes(content)
        try:
            np.testing.assert_array_equal(dense(read(copy).X), wanted)
        except cn.InputError as error:
            refused += copy.name in str(error)
    assert refused >= 5


@pytest.mark.parametrize("lazy", ["--lazy", "--no-lazy", "--assume-counts"])
@pytest.mark.parametrize("fault", ["heap", "type"])
def test_damage_that_would_hang_or_crash_hdf5(command, tmp_path, fault, lazy):
    content = bytearray((FILES / "h5ad/counts.h5ad").read_bytes())
    if fault == "heap":
        first = content.index(b"GCOL") + 16
        content[first : first + 16] = bytes(16)
    else:
        content[content.index(b"encoding-type\0\0\0\x19") + 17] ^= 0xFF
    (tmp_path / "a.h5ad").write_bytes(content)
    status, _, err = command("export", tmp_path / "a.h5ad", lazy, "-o", tmp_path / "out")
    assert status == 1
    assert "a.h5ad is damaged" in err
    assert "text" in err
