import gzip
import shutil
import subprocess
import sys
import tarfile
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

import cellnorm as cn
from cellnorm.io import limits
from tests.io.examples import FILES, counts, truth, written
from tests.support import dense

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


def triple(folder, entries, size="2 3", kind="integer"):
    written(folder, "barcodes.tsv", "a\nb\nc\n")
    written(folder, "genes.tsv", "G1\tA\nG2\tB\n")
    header = f"%%MatrixMarket matrix coordinate {kind} general\n{size} {len(entries)}\n"
    written(folder, "matrix.mtx", header + "".join(f"{entry}\n" for entry in entries))
    return folder


def copied(name, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return (shutil.copytree if (FILES / name).is_dir() else shutil.copy)(FILES / name, target)


@pytest.mark.parametrize(
    "name",
    [
        *("cellranger/v2", "cellranger/v3_antibody.h5", "cellranger/v3_two_genomes"),
        *("parse", "loom/velocyto_layout.loom", "text/counts.xlsx", "text/cells_in_rows.csv"),
        *("rds/seurat_v4_sct.rds", "rds/seurat_v5_split.rds", "rds/sce.rds"),
        *("rds/dgtmatrix_xz.rds", "rds/data_frame.rds", "rds/workspace.RData"),
    ],
)
def test_every_value_is_in_its_place(name):
    adata = cn.read(FILES / name)
    assert_array_equal(dense(adata.X), counts())
    assert adata.var_names.is_unique
    for column in {"cell_type", "sample"} & set(adata.obs):
        assert adata.obs[column].tolist() == truth().obs[column].tolist()


def test_cell_ranger_is_named_as_scanpy_names_it():
    import scanpy as sc

    peer = sc.read_10x_mtx(FILES / "cellranger/v3")
    for name in ("v3", "v3.h5"):
        adata = cn.read(FILES / "cellranger" / name)
        assert adata.var_names.tolist() == peer.var_names.tolist()
        assert adata.var["gene_ids"].tolist() == peer.var["gene_ids"].tolist()
        assert (adata.var["gene_symbols"] == "TBCE").sum() == 2


def test_outs_gives_the_filtered_matrix_and_names_its_sample(tmp_path):
    for run in ("liver", "lung"):
        outs = tmp_path / run / "outs"
        copied("cellranger/v3", outs / "filtered_feature_bc_matrix")
        copied("starsolo/Solo.out/Gene/raw", outs / "raw_feature_bc_matrix")
        copied("cellranger/v2.h5", outs / "molecule_info.h5")
        written(outs, "metrics_summary.csv", "Cells,Reads\n80,1\n")
    copied("cellranger/v3.h5", outs / "filtered_feature_bc_matrix.h5")
    assert cn.read(outs).shape == (80, 200)
    assert cn.read(FILES / "starsolo").n_obs == 80
    for given in (tmp_path, [tmp_path / "liver/outs", outs / "filtered_feature_bc_matrix"]):
        with pytest.warns(cn.CellnormWarning, match="same cells"):
            both = cn.read(given)
        assert both.obs["sample"].tolist() == ["liver"] * 80 + ["lung"] * 80
        assert both.obs_names.is_unique


def test_two_countings_of_the_same_cells_are_not_stacked(tmp_path):
    for kind in ("Gene", "GeneFull"):
        copied("starsolo/Solo.out/Gene", tmp_path / "Solo.out" / kind)
    with pytest.raises(cn.InputError, match=r"several matrices.*GeneFull"):
        cn.read(tmp_path)


def test_genomes(tmp_path):
    with pytest.warns(cn.CellnormWarning, match="--genome GRCh38"):
        assert cn.read(FILES / "cellranger/v3_two_genomes").var["gene_symbols"].iloc[0] == "TBC1D12"
    mouse = cn.read(FILES / "cellranger/v3_two_genomes", genome="mm10")
    assert_array_equal(dense(mouse.X), counts()[:, 120:])
    assert not mouse.var_names.str.contains("mm10").any()
    for genome in ("hg19", "mm10"):
        copied("cellranger/v2", tmp_path / "filtered_gene_bc_matrices" / genome)
    path = copied("cellranger/v2.h5", tmp_path / "other/two.h5")
    with h5py.File(path, "r+") as file:
        file.copy("GRCh38", "mm10")
    for given in (path, tmp_path / "filtered_gene_bc_matrices"):
        with pytest.raises(cn.InputError, match=r"more than one genome.*--genome"):
            cn.read(given)
        assert cn.read(given, genome="mm10").n_obs == 80


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("cellranger/v3_antibody", "Antibody Capture"),
        ("rds/sce.rds", "ERCC"),
        ("rds/seurat_v4.rds", "ADT"),
    ],
)
def test_other_features_are_named_and_can_be_included(name, kind):
    with pytest.warns(cn.CellnormWarning, match=kind):
        cn.read(FILES / name)
    adata = cn.read(FILES / name, include=kind)
    extra = (adata.var["feature_types"] == kind).to_numpy()
    assert dense(adata.X)[:, extra].sum() > 0
    assert_array_equal(dense(adata.X)[:, ~extra], counts())
    with pytest.raises(cn.InputError, match=f"no features 'RNA2'.*{kind}"):
        cn.read(FILES / name, include="RNA2")


def test_assays_can_be_chosen():
    assert cn.read(FILES / "rds/seurat_v4_sct.rds", assay="SCT").X.sum() == 64007
    with pytest.raises(cn.InputError, match="log-normalized"):
        cn.read(FILES / "rds/sce.rds", assay="logcounts")


def test_integer_header_does_not_truncate_values(tmp_path):
    adata = cn.read(triple(tmp_path, ["1 3 1e+05", "2 1 2.5", "1 1 7"]))
    assert_array_equal(dense(adata.X), [[7, 2.5], [0, 0], [1e5, 0]])


@pytest.mark.parametrize(
    ("entries", "size", "message"),
    [
        (["1 1 2"], "2 4", r"is 2 x 4, but genes.tsv names 2 genes and barcodes.tsv names 3"),
        (["1 1 2"], "2000000000000 3", "limit"),
        (["3 1 2"], "2 3", "damaged"),
        (["1 1 2x"], "2 3", "damaged.*'2x'"),
        (["1 1 2-3"], "2 3", "damaged"),
        (["1 1 2 5"], "2 3", "damaged.*4 were found"),
        (["1 1 -2"], "2 3", "negative"),
    ],
)
def test_bad_matrix_market(tmp_path, entries, size, message):
    with pytest.raises(cn.InputError, match=message):
        cn.read(triple(tmp_path, entries, size))


def test_names_of_another_sample_are_never_taken(tmp_path):
    folder = copied("geo", tmp_path / "geo")
    (folder / "GSM0000002_s2_barcodes.tsv.gz").unlink()
    with pytest.raises(cn.InputError, match=r"s2_matrix\.mtx\.gz has no barcodes"):
        cn.read(folder)


def test_samples_may_share_one_gene_file(tmp_path):
    folder = copied("geo", tmp_path / "geo")
    for path in list(folder.glob("*features*")):
        path.rename(folder / "GSE1_features.tsv.gz")
    assert cn.read(folder).shape == (80, 200)


def test_a_matrix_longer_than_one_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr("cellnorm.io.files.CHUNK_BYTES", 999)
    monkeypatch.setattr("cellnorm.io.tables.numbers.CHUNK_BYTES", 999)
    for name in ("cellranger/v3", "text/excel_bom_crlf.csv"):
        assert_array_equal(dense(cn.read(FILES / name).X), counts())
    folder = copied("cellranger/v2", tmp_path / "by_gene")
    scipy.io.mmwrite(folder / "matrix.mtx", sparse.csr_matrix(counts().T))
    assert_array_equal(dense(cn.read(folder).X), counts())


def test_archives_are_read_in_place(tmp_path):
    with tarfile.open(inner := tmp_path / "GSM1_a.tar.gz", "w:gz") as archive:
        archive.add(FILES / "cellranger/v3", "../filtered_feature_bc_matrix")
    with zipfile.ZipFile(path := tmp_path / "all.zip", "w") as archive:
        archive.write(inner, inner.name)
        archive.writestr("GSM2_b.h5.gz", gzip.compress((FILES / "cellranger/v3.h5").read_bytes()))
        archive.writestr("__MACOSX/._GSM2_b.h5", "x")
    adata = cn.read(path)
    assert_array_equal(dense(adata.X), np.vstack([counts()] * 2))
    assert adata.obs["sample"].cat.categories.tolist() == ["GSM1_a", "GSM2_b"]
    assert sorted(tmp_path.rglob("*")) == [inner, path]


def test_an_archive_cut_between_samples_is_refused(tmp_path):
    with tarfile.open(FILES / "GSE000000_RAW.tar") as archive:
        end = archive.getmembers()[6].offset
    path = written(tmp_path, "cut.tar", (FILES / "GSE000000_RAW.tar").read_bytes()[:end])
    with pytest.raises(cn.InputError, match="no end mark"):
        cn.read(path)


@pytest.mark.parametrize(
    "name", ["GSE000000_RAW.tar", "text/write_csv.csv.gz", "text/counts.xlsx", "rds/sce.rds"]
)
def test_limit_on_unpacked_size(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(cn.InputError, match="unpacks to more than"):
        cn.read(FILES / name)


@pytest.mark.parametrize(
    "name", ["cellranger/v3", "cellranger/v3.h5", "h5ad/counts.h5ad", "loom/counts.loom"]
)
def test_what_cannot_fit_is_refused(name):
    cn.settings.memory = 10_000
    with pytest.raises(cn.InputError, match="GB of memory"):
        cn.read(FILES / name)


def test_samples_are_joined_by_gene_not_by_position(tmp_path):
    cells = cn.read(FILES / "cellranger/v3")
    cn.write(cells[:30].copy(), tmp_path / "a.h5ad")
    cn.write(cells[30:, 199:9:-1].copy(), tmp_path / "b.zarr")
    with pytest.warns(cn.CellnormWarning, match="count as zero.*'b'"):
        adata = cn.read([tmp_path / "a.h5ad", tmp_path / "b.zarr"])
    wanted = counts()
    wanted[30:, :10] = 0
    assert_array_equal(dense(adata.X), wanted)
    assert adata.obs_names.tolist() == cells.obs_names.tolist()
    with pytest.raises(cn.InputError, match="too few genes"):
        cn.read([FILES / "cellranger/v3", FILES / "text/genes_named_nan.csv"])
    with pytest.raises(cn.InputError, match="given twice"):
        cn.read([tmp_path / "a.h5ad"] * 2)


@pytest.mark.parametrize("name", ["cellranger/v3", "text/make_names.csv", "starsolo"])
def test_labels_join_by_barcode(name):
    adata = cn.read(FILES / name, obs=FILES / "text/metadata_shuffled.csv")
    assert adata.obs["cell_type"].tolist() == truth().obs["cell_type"].tolist()


def test_a_barcode_in_several_samples_gets_only_its_own_labels(tmp_path):
    with pytest.warns(cn.CellnormWarning, match="no single row for 2 cells"):
        obs = cn.read(FILES / "geo", obs=FILES / "text/metadata_shuffled.csv").obs
    shared = obs[obs["barcode"] == "AAAAGCGCCTTCTGGC-1"]
    assert shared["cell_type"].isna().tolist() == [False, True, True]
    table = written(tmp_path, "labels.csv", "type,barcode\nT,AAAAGCGCCTTCTGGC-1\n")
    with pytest.raises(cn.InputError, match="exactly one cell"):
        cn.read(FILES / "geo", obs=table)
    assert cn.read(FILES / "cellranger/v3", obs=table).obs["type"].iloc[0] == "T"


def test_awkward_labels_can_be_written(tmp_path):
    rows = "AAAAGCGCCTTCTGGC-1,TRUE,007,,1.5\nAAACAGGGTTAAGCAC-1,NA,7,,2\n"
    table = written(tmp_path, "labels.csv", "cell,NK/T,well,empty,score\n" + rows)
    adata = cn.read(FILES / "cellranger/v3", obs=table)
    for name in ("out.h5ad", "out.zarr"):
        cn.write(adata, tmp_path / name)
        obs = cn.read(tmp_path / name).obs
        assert obs["well"].tolist()[:2] == ["007", "7"]
        assert obs["score"].tolist()[:2] == [1.5, 2]
        assert obs["NK_T"].iloc[0]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "lognorm_counts_in_layer",
        "lognorm_counts_in_raw",
        "cellxgene_layout",
        "no_x",
        "counts_csc_uint16",
    ],
)
def test_counts_come_to_x(name, lazy):
    adata = cn.read(FILES / f"h5ad/{name}.h5ad", lazy=lazy)
    assert_array_equal(dense(adata.X.compute() if lazy else adata.X), counts())
    assert "log1p" not in adata.uns


def test_nothing_is_lost_in_silence():
    name = FILES / "h5ad/cellxgene_layout.h5ad"
    assert_array_equal(dense(cn.read(name).layers["original_X"]), dense(anndata.read_h5ad(name).X))
    with pytest.warns(cn.CellnormWarning, match="50 genes of X was left out: 'X'"):
        cn.read(FILES / "h5ad/lognorm_counts_in_raw.h5ad")


def test_our_own_file_opens_whole(tmp_path, droplet):
    original = dense(droplet.X)
    cn.pp.shifted_log(droplet)
    cn.pp.use(droplet, "shifted_log")
    droplet.X = droplet.X * 2  # As if scaled afterwards: neither matrix may be lost.
    cn.write(droplet, tmp_path / "out.h5ad")
    adata = cn.read(tmp_path / "out.h5ad")
    assert_array_equal(dense(adata.X), original)
    assert_array_equal(dense(adata.layers["shifted_log"]), dense(droplet.layers["shifted_log"]))
    assert_array_equal(dense(adata.layers["original_X"]), dense(droplet.X))
    pd.testing.assert_frame_equal(adata.obs, droplet.obs)


def test_whole_counts_come_before_tpm_and_spliced_is_never_assumed(tmp_path):
    adata = truth()
    lengths = np.random.default_rng(0).uniform(0.1, 3, adata.n_vars)
    adata.layers["raw_counts"], adata.X = adata.X, sparse.csr_matrix(counts() / lengths)
    cn.write(adata, tmp_path / "a.h5ad")
    assert_array_equal(dense(cn.read(tmp_path / "a.h5ad").X), counts())
    adata.layers["spliced"], adata.X = adata.layers.pop("raw_counts"), adata.X.log1p()
    cn.write(adata, tmp_path / "a.h5ad")
    with pytest.raises(cn.InputError, match="--layer spliced"):
        cn.read(tmp_path / "a.h5ad")


def test_pickles_are_never_opened(tmp_path):
    with pytest.raises(cn.InputError, match="can run any code"):
        cn.read(written(tmp_path, "cells.pkl", b"\x80\x04N."))


def test_h5ad_loads_no_other_format():
    code = (
        f"import sys, cellnorm; cellnorm.read({str(FILES / 'h5ad/counts.h5ad')!r}); "
        "print([m for m in ('rdata', 'python_calamine', 'xopen', 'scipy.io') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_command_takes_several_inputs_and_labels(command, tmp_path):
    inputs = sorted((FILES / "geo").glob("*.mtx.gz"))
    labels = FILES / "text/redeconv_meta.tsv"
    status, out, _ = command(
        "normalize", "psinorm", *inputs, "--obs", labels, "-o", tmp_path / "o.h5ad"
    )
    assert status == 0
    assert "Read 80 cells x 200 genes from 3 inputs" in out
    assert cn.read(tmp_path / "o.h5ad").obs["Cell_type"].count() == 78


@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (999,)}, {"chunks": (999,), "compression": "gzip"}, {"compression": "lzf"}],
)
@pytest.mark.parametrize("dtype", ["<f4", ">i8"])
def test_long_hdf5_arrays_in_any_storage(tmp_path, monkeypatch, storage, dtype):
    monkeypatch.setattr("cellnorm.io.hdf5_arrays._PIECE_VALUES", 500)
    with h5py.File(path := copied("cellranger/v3.h5", tmp_path / "a.h5"), "r+") as file:
        values = file["matrix"].pop("data")[()]
        file.create_dataset("matrix/data", data=values.astype(dtype), **storage)
    assert_array_equal(dense(cn.read(path).X), counts())
