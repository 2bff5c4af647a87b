"""Every lazy form gives the blocks, results and files that the matrix in memory gives."""

import gc
from functools import partial

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import cellnorm as cn
from cellnorm.core.block import Block
from cellnorm.core.checks import why_not_counts
from cellnorm.core.counts import Counts
from cellnorm.core.lazy.files import FileMatrix
from cellnorm.core.lazy.hdf5 import read_rows
from cellnorm.core.source import is_lazy, tidy
from cellnorm.io.lazy import is_large, open_lazy
from cellnorm.io.lazy_plan import offsets_from
from tests.core.lazy.support import FORMS, computed, saved, small_slabs, with_x
from tests.support import dense


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path):
    small_slabs(monkeypatch, 4000)
    cn.settings.scratch = tmp_path


@pytest.fixture
def few(droplet):
    return droplet[:150, :500].copy()


def as_dense(block, _=None):
    return block.csr().toarray()


@pytest.mark.parametrize("form", FORMS)
def test_blocks_and_groups_hold_the_right_cells(form, few, tmp_path):
    truth, genes = few.X.toarray(), np.array([400, 3, 77, 499])
    counts = Counts(FORMS[form](few, tmp_path).X)
    np.testing.assert_array_equal(counts.per_cell(as_dense), truth)
    np.testing.assert_array_equal(counts.totals, truth.sum(axis=1))
    places = [block.rows for block in counts.map(lambda block: block, min_cells=12)]
    np.testing.assert_array_equal(np.r_[tuple(places)], np.arange(150))
    np.testing.assert_array_equal(counts.select(genes).gene_totals, truth[:, genes].sum(axis=0))
    rng = np.random.default_rng(0)
    for sizes in ([9], [0], [5, 0, 7], [60, 0, 90, 1]):
        groups = [rng.integers(150, size=size) for size in sizes]
        found = counts.select(genes).map_groups(as_dense, groups)
        for group, values in zip(groups, found, strict=True):
            np.testing.assert_array_equal(values, truth[group][:, genes])
    head = as_dense(counts.head(20))
    assert 0 < len(head) <= 20
    assert all((truth == row).all(axis=1).any() for row in head)


@pytest.mark.parametrize(
    ("form", "suffix"),
    [(form, "h5ad") for form in FORMS]
    + [(form, "zarr") for form in ("h5ad untidy", "zarr csc", "backed dense", "dask columns")],
)
def test_results_are_lazy_and_are_written_whole(form, suffix, few, tmp_path):
    lazy = FORMS[form](few, tmp_path)
    for adata in (few, lazy):
        cn.pp.pearson_residuals(adata)
        cn.pp.shifted_log(adata)
        cn.pp.use(adata, "shifted_log", keep_layer=False)
    np.testing.assert_array_equal(computed(lazy.X), dense(few.X))
    cn.write(lazy, tmp_path / f"out.{suffix}")
    back = getattr(anndata, f"read_{suffix}")(tmp_path / f"out.{suffix}")
    np.testing.assert_array_equal(dense(back.X), dense(few.X))
    np.testing.assert_array_equal(dense(back.layers["counts"]), dense(few.layers["counts"]))
    assert back.layers["counts"].dtype == lazy.layers["counts"].dtype
    np.testing.assert_allclose(*(a.layers["pearson_residuals"] for a in (back, few)), atol=1e-6)
    np.testing.assert_array_equal(*(a.obs["shifted_log_size_factor"] for a in (back, few)))


@pytest.mark.parametrize("form", ["h5ad", "h5ad csc", "zarr dense", "dask columns", "dask tiles"])
@pytest.mark.parametrize(
    ("change", "verdict"),
    [(np.log1p, "log-normalized"), (np.negative, "negative"), (lambda data: data, None)],
)
def test_lazy_values_are_judged_like_others(form, change, verdict, few, tmp_path):
    few.X.data = change(few.X.data)
    path = saved(few, tmp_path / "a.h5ad", sparse.csc_matrix if "csc" in form else lambda m: m)
    lazy = FORMS[form](few, tmp_path) if "dask" in form else open_lazy(path)
    for matrix in (lazy.X, few.X.tocsc()):
        found = why_not_counts(matrix)
        assert verdict in found if verdict else found is None
    for _ in range(2 * bool(verdict)):  # What the first call remembers must not let the second by.
        with pytest.raises(cn.InputError, match=verdict):
            cn.pp.shifted_log(lazy)


def test_scaled_counts_are_recognized_in_a_matrix_stored_by_genes(droplet, tmp_path):
    scaled = sparse.diags(1e4 / np.asarray(droplet.X.sum(axis=1)).ravel()) @ droplet.X
    lazy = open_lazy(saved(droplet, tmp_path / "a.h5ad", lambda _: scaled.tocsc()))
    assert "every cell sums to" in why_not_counts(lazy.X)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("compression", [None, "none", "gzip"])
def test_everything_survives_lazy_reading_and_writing(suffix, compression, few, tmp_path):
    few.raw = few
    few.layers["exact"] = few.X.astype(np.float64) / 3
    few.layers["large"] = few.X.astype(np.int64).tocsc() * (2**40 + 1)
    few.layers["nothing"] = sparse.csr_matrix(few.shape, dtype=np.float32)
    few.obsm["X_umap"], few.obsp["graph"] = np.ones((150, 2)), sparse.eye(150, format="csr")
    few.uns["note"] = {"a": 1}
    lazy = open_lazy(saved(few, tmp_path / f"in.{suffix}"))
    assert all(map(is_lazy, [lazy.X, lazy.raw.X, *lazy.layers.values()]))
    cn.settings.compression = compression
    for adata, name in ((lazy, "lazy"), (few, "held")):
        cn.write(adata, tmp_path / f"{name}.{suffix}")
        back = getattr(anndata, f"read_{suffix}")(tmp_path / f"{name}.{suffix}")
        for layer in ("exact", "large", "nothing"):
            assert back.layers[layer].format == few.layers[layer].format
            np.testing.assert_array_equal(
                dense(back.layers[layer]), dense(few.layers[layer]), strict=True
            )
        np.testing.assert_array_equal(dense(back.raw.X), dense(few.X))
        assert back.obs.equals(few.obs)
        assert (back.uns["note"], back.obsp["graph"].nnz, back.obsm["X_umap"].sum()) == (
            {"a": 1},
            150,
            300,
        )
        if suffix == "h5ad":
            with h5py.File(tmp_path / f"{name}.h5ad") as file:
                assert file["X/data"].compression == ("gzip" if compression == "gzip" else None)


def test_a_backed_view_and_a_file_open_for_writing(few, tmp_path):
    path = saved(few, tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(path, backed="r+")
    cn.write(backed[10:60:2, 5:], tmp_path / "view.h5ad")
    view = anndata.read_h5ad(tmp_path / "view.h5ad")
    np.testing.assert_array_equal(dense(view.X), dense(few.X)[10:60:2, 5:])
    for adata in (few, backed):
        cn.pp.shifted_log(adata)
        cn.pp.use(adata, "shifted_log")
    np.testing.assert_array_equal(computed(backed.X), dense(few.X))
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["X/data"], few.layers["counts"].data)


def test_use_compares_lazy_matrices_by_their_values(few, tmp_path):
    few.layers["counts"] = few.X.toarray()
    lazy = open_lazy(saved(few, tmp_path / "same.h5ad"))
    cn.pp.shifted_log(lazy)
    cn.pp.use(lazy, "shifted_log")
    np.testing.assert_array_equal(computed(lazy.layers["counts"]), dense(few.X))
    few.layers["counts"][149, 499] += 1
    lazy = open_lazy(saved(few, tmp_path / "other.h5ad"))
    cn.pp.shifted_log(lazy)
    with pytest.raises(cn.InputError, match="holds other values"):
        cn.pp.use(lazy, "shifted_log")


def test_a_result_shares_nothing_with_chunks_in_memory(few):
    lazy = with_x(few, da.from_array(few.X, chunks=-1).persist())
    cn.pp.shifted_log(lazy)
    lazy.layers["shifted_log"].blocks[0].compute().indices[:] = 0
    np.testing.assert_array_equal(computed(lazy.X), dense(few.X))


def test_scratch_files_go_with_their_matrix(few, tmp_path):
    lazy = FORMS["dask columns"](few, tmp_path)
    cn.pp.scran(lazy)
    assert len(list(tmp_path.glob("cellnorm-*"))) == 1
    del lazy
    gc.collect()
    assert not list(tmp_path.glob("cellnorm-*"))


@pytest.mark.parametrize("form", ["h5ad csc", "dask entangled"])
def test_costly_arrangements_are_made_once(form, few, tmp_path, monkeypatch):
    lazy = FORMS[form](few, tmp_path)
    cn.pp.shifted_log(lazy)
    monkeypatch.setattr(FileMatrix, "read", None)
    monkeypatch.setattr("cellnorm.core.lazy.graphs.get_sync", None)
    np.testing.assert_array_equal(Counts(lazy.X).per_cell(as_dense), few.X.toarray())


def test_offsets_beyond_32_bits(tmp_path):
    """The first 2.2 billion entries are never written, so they take no room."""
    n_genes, n_full = 2**15, 2**16 + 9
    start = n_genes * n_full
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (n_full + 1, n_genes)})
        group["indptr"] = np.r_[np.arange(n_full + 1) * n_genes, start + 2]
        for name, values in (("data", np.float32([5, 6])), ("indices", np.int32([1, 30000]))):
            group.create_dataset(name, (start + 2,), values.dtype, chunks=(4096,))[start:] = values
    with h5py.File(tmp_path / "huge.h5") as file:
        counts = Counts.trusted(cn.core.source.source_of(anndata.io.sparse_dataset(file["X"])))
        last = counts.take(np.array([n_full]))
        assert FileMatrix.of(file["X"]).offsets[-1] > 2**31
    assert (last.data.tolist(), last.indices.tolist()) == ([5, 6], [1, 30000])
    assert offsets_from([np.full(n_full, n_genes, np.int32)])[-1] == start


@given(
    shape=st.sampled_from([(50,), (23, 9)]),
    chunk=st.integers(1, 9),
    dtype=st.sampled_from(["<f4", ">i4", "u1", "f8"]),
    shuffle=st.booleans(),
    written=st.integers(0, 50),
    ends=st.lists(st.integers(0, 23), min_size=2, max_size=2).map(sorted),
)
def test_our_decompression_matches_h5py(shape, chunk, dtype, shuffle, written, ends):
    with h5py.File("unsaved", "w", driver="core", backing_store=False) as file:
        create = partial(file.create_dataset, compression="gzip", shuffle=shuffle, fillvalue=7)
        dataset = create("a", shape, dtype, chunks=(chunk, 4)[: len(shape)])
        dataset[:written] = np.random.default_rng(0).integers(200, size=shape)[:written]
        np.testing.assert_array_equal(read_rows(dataset, *ends), dataset[slice(*ends)])


@given(st.lists(st.lists(st.tuples(st.integers(0, 129), st.integers(0, 3))), min_size=1))
def test_tidying_matches_scipy(rows):
    genes, values = np.array([entry for row in rows for entry in row]).reshape(-1, 2).T
    block = Block(values, genes, np.cumsum([0, *map(len, rows)]), 130)
    expected = sparse.csr_matrix(as_dense(block))
    for found, wanted in zip(tidy(block).arrays, Block.of(expected).arrays, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_what_counts_as_large(few, tmp_path):
    path = saved(few, tmp_path / "a.h5ad", compression="gzip")
    (tmp_path / "a.csv").write_text("a,b\n")
    assert not is_large(path)
    cn.settings.memory = 100_000
    assert is_large(path)
    assert is_large(saved(few, tmp_path / "a.zarr"))
    assert not any(is_large(tmp_path / name) for name in ("a.csv", "missing.h5ad", "."))
    with pytest.raises(cn.InputError, match="no h5ad file"):
        open_lazy(tmp_path / "a.csv")
