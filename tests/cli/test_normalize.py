import subprocess
import sys

import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import cellnorm as cn
from tests.support import DATA, cells, dense, shared

DROPLET = DATA / "sim_droplet.h5ad"


def test_flags_give_what_the_function_gives(command, droplet, tmp_path):
    flags = ["--clusters", "false", "--sizes", 21, 30, 41, "--no-log", "--threads", 1]
    status, out, _ = command("normalize", "scran", DROPLET, "-o", tmp_path / "o.h5ad", *flags)
    assert status == 0
    assert "600 cells x 1,500 genes" in out
    assert "counts in X" in out
    result = anndata.read_h5ad(tmp_path / "o.h5ad")
    cn.pp.scran(droplet, clusters=False, sizes=[21, 30, 41], log=False)
    np.testing.assert_array_equal(dense(result.X), dense(droplet.layers["scran"]))
    np.testing.assert_array_equal(dense(result.layers["counts"]), dense(droplet.X))


def test_scanpy_finds_the_cell_types_in_the_result(command, tmp_path):
    assert (
        command("normalize", "scran", shared("data/pbmc3k.h5ad"), "-o", tmp_path / "o.h5ad")[0] == 0
    )
    adata = sc.read_h5ad(tmp_path / "o.h5ad")
    sc.pp.highly_variable_genes(adata, n_top_genes=1000)
    sc.pp.pca(adata, n_comps=15)
    sc.pp.neighbors(adata, transformer="sklearn")
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2, resolution=0.4)
    sc.tl.rank_genes_groups(adata, "leiden", method="t-test")
    markers = {gene for row in adata.uns["rank_genes_groups"]["names"][:10] for gene in row}
    assert {"CD79A", "LYZ", "NKG7"} <= markers


def test_an_output_can_be_normalized_again(command, droplet, tmp_path):
    command("normalize", "scran", DROPLET, "-o", tmp_path / "a.h5ad")
    _, out, _ = command("normalize", "psinorm", tmp_path / "a.h5ad", "-o", tmp_path / "b.h5ad")
    assert 'counts in layers["counts"])' in out
    first, second = (anndata.read_h5ad(tmp_path / name) for name in ("a.h5ad", "b.h5ad"))
    np.testing.assert_array_equal(dense(second.layers["scran"]), dense(first.X))
    np.testing.assert_array_equal(dense(second.layers["counts"]), dense(droplet.X))


def test_min_counts_cures_unfiltered_droplets(command, droplet, tmp_path):
    ambient = sparse.csr_matrix(np.random.default_rng(0).poisson(0.003, (3000, 1500)))
    cells(sparse.vstack([droplet.X, ambient], format="csr")).write_h5ad(tmp_path / "raw.h5ad")
    call = ["normalize", "shifted-log", tmp_path / "raw.h5ad", "-o", tmp_path / "o.h5ad"]
    status, _, error = command(*call)
    assert status == 1
    assert "--min-counts" in error
    assert command(*call, "--min-counts", 100)[0] == 0
    assert anndata.read_h5ad(tmp_path / "o.h5ad").n_obs == 600


def test_existing_files_are_protected(command, tmp_path):
    source, output = tmp_path / "in.h5ad", tmp_path / "out.h5ad"
    source.write_bytes(DROPLET.read_bytes())
    output.write_text("precious")
    (tmp_path / "link.h5ad").symlink_to(source)
    status, _, error = command("normalize", "psinorm", source, "-o", output)
    assert (status, output.read_text()) == (1, "precious")
    assert "--force" in error
    for same in (source, tmp_path / "link.h5ad"):
        assert "input" in command("normalize", "psinorm", source, "-o", same, "--force")[2]
    assert command("normalize", "psinorm", source, "-o", output, "--force")[0] == 0
    assert source.read_bytes() == DROPLET.read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--clusters", "typo"], "obs lacks"),
        (["--layer", "typo"], "no layers"),
        (["--min-counts", "1e9"], "Lower --min-counts"),
        (["--threads", "0"], "threads"),
        (["--min-mean", "many"], "many"),
    ],
)
def test_bad_flags_end_with_a_message(command, tmp_path, flags, message):
    status, _, error = command("normalize", "scran", DROPLET, "-o", tmp_path / "o.h5ad", *flags)
    assert status == 1
    assert message in error
    assert not list(tmp_path.iterdir())


def test_a_truncated_file_gives_no_traceback(tmp_path):
    (tmp_path / "cut.h5ad").write_bytes(DROPLET.read_bytes()[:100_000])
    call = [sys.executable, "-m", "cellnorm", "normalize", "scran", "cut.h5ad", "-o", "o.h5ad"]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "cut.h5ad" in done.stderr
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from cellnorm.cli import main; main(['--help']);"
        "main(['normalize', '--help']);"
        "assert not {'numpy', 'pandas', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
