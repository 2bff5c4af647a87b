"""Each method gives the same numbers in memory, from disk and on a cluster."""

import os
import pickle
import subprocess
import sys
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
from distributed import Future

import cellnorm as cn
from cellnorm.core.counts import Counts
from cellnorm.core.lazy.files import FileMatrix
from cellnorm.io import lazy_zarr
from cellnorm.methods.table import method_names
from tests.core.lazy.support import FORMS, Fatal, cluster, computed, saved, small_slabs, with_x
from tests.methods.registry import counts_for, run
from tests.support import dense


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path):
    small_slabs(monkeypatch, 30_000)
    cn.settings.scratch = tmp_path


@pytest.fixture(scope="module")
def running():
    with cluster() as client:
        yield client


@pytest.fixture
def client(running):
    with running.as_current():
        yield running


def analysed(method, adata):
    run(method, adata)
    cn.pp.highly_variable_genes(adata, method, n_top_genes=200)
    cn.pp.pca(adata, method, n_comps=3)
    return adata


@cache
def in_memory(method):
    return analysed(method, counts_for(method))


def assert_agrees(adata, method):
    expected, values = in_memory(method), adata.layers[method]
    values = computed(values) if hasattr(values, "compute") else dense(values)
    np.testing.assert_allclose(values, dense(expected.layers[method]), rtol=1e-5, atol=1e-5)
    for found, wanted in ((adata.obs, expected.obs), (adata.var, expected.var)):
        pd.testing.assert_frame_equal(
            found, wanted, rtol=1e-5, check_index_type=False, check_categorical=False
        )
    scale = np.abs(expected.obsm["X_pca"]).max()
    np.testing.assert_allclose(adata.obsm["X_pca"], expected.obsm["X_pca"], atol=1e-4 * scale)


@pytest.mark.parametrize("form", ["h5ad untidy", "dask columns"])
@pytest.mark.parametrize("method", method_names())
def test_from_disk(method, form, tmp_path):
    adata = analysed(method, FORMS[form](counts_for(method), tmp_path))
    assert hasattr(adata.layers[method], "dask")
    assert_agrees(adata, method)


@pytest.mark.parametrize("method", method_names())
def test_on_a_cluster(method, client, tmp_path, monkeypatch):
    adata = FORMS["h5ad gzip"](counts_for(method), tmp_path)
    monkeypatch.setattr("cellnorm.core.lazy.engine.thread_map", None)  # No task may run here.
    cn.write(analysed(method, adata), tmp_path / "out.zarr")
    assert_agrees(anndata.read_zarr(tmp_path / "out.zarr"), method)


@pytest.mark.parametrize(
    ("form", "suffix"),
    [
        ("zarr csc", "zarr"),
        ("backed", "h5ad"),
        ("dask columns", "h5ad"),
        ("dask entangled", "zarr"),
        ("dask filtered", "zarr"),
    ],
)
def test_other_forms_on_a_cluster(form, suffix, client, droplet, tmp_path):
    cn.write(analysed("scran", FORMS[form](droplet, tmp_path)), tmp_path / f"out.{suffix}")
    assert_agrees(getattr(anndata, f"read_{suffix}")(tmp_path / f"out.{suffix}"), "scran")


def test_an_array_that_lives_on_the_workers(client, droplet, tmp_path):
    held = with_x(droplet, client.persist(FORMS["h5ad"](droplet, tmp_path).X))
    cn.write(analysed("psinorm", held), tmp_path / "out.zarr")
    assert_agrees(anndata.read_zarr(tmp_path / "out.zarr"), "psinorm")


def test_no_matrix_passes_through_the_client(client, droplet, tmp_path, monkeypatch):
    adata, received, result = FORMS["h5ad"](droplet, tmp_path), [], Future.result
    cn.pp.shifted_log(adata)
    monkeypatch.setattr(Future, "result", lambda f: received.append(result(f)) or received[-1])
    monkeypatch.setattr(FileMatrix, "read", None)
    cn.write(adata, tmp_path / "out.zarr")
    assert 0 < len(pickle.dumps(received)) < droplet.X.data.nbytes / 20


def test_the_command_uses_a_scheduler(running, command, droplet, tmp_path, monkeypatch):
    monkeypatch.setattr("cellnorm.core.lazy.engine.thread_map", None)
    flags = ["-o", tmp_path / "out.zarr", "--scheduler", running.scheduler.address]
    assert command("normalize", "scran", saved(droplet, tmp_path / "a.h5ad"), *flags)[0] == 0
    found = anndata.read_zarr(tmp_path / "out.zarr").X
    np.testing.assert_allclose(dense(found), dense(in_memory("scran").layers["scran"]), rtol=1e-6)


def test_a_lost_worker_changes_nothing(client, droplet, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_zarr, "CHUNK_VALUES", 7001)
    adata, factors = FORMS["h5ad"](droplet, tmp_path), np.linspace(1, 2, droplet.n_obs)
    fatal = Fatal(factors, at=400, marker=tmp_path / "killed")
    adata.layers["scaled"] = Counts(adata.X).apply(fatal)
    cn.write(adata, tmp_path / "out.zarr")
    assert fatal.marker.exists()
    back = anndata.read_zarr(tmp_path / "out.zarr")
    np.testing.assert_array_equal(dense(back.X), dense(droplet.X))
    expected = dense(droplet.X) / factors[:, None]
    np.testing.assert_allclose(dense(back.layers["scaled"]), expected, rtol=1e-6)
    client.wait_for_workers(2, timeout=60)


def test_compare_and_deconvolve_from_disk(droplet, tmp_path):
    lazy = FORMS["h5ad"](droplet, tmp_path)
    mixed = np.random.default_rng(0).random((3, droplet.n_obs)) @ droplet.X
    bulk = pd.DataFrame(mixed.round().T, index=droplet.var_names, columns=list("abc"))
    keys = {"cell_type_key": "cell_type", "sample_key": "sample", "units": "umi"}
    fractions = [cn.tl.deconvolve(bulk, cells, **keys).cell_fractions for cells in (droplet, lazy)]
    pd.testing.assert_frame_equal(*fractions, atol=1e-6)
    tables = [
        cn.tl.compare(cells, methods=["shifted_log", "psinorm"]).table for cells in (droplet, lazy)
    ]
    timeless = [
        table.select_dtypes("number").filter(regex="^(?!.*(second|time))") for table in tables
    ]
    assert timeless[0].size
    pd.testing.assert_frame_equal(*timeless, rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "options"), [("pearson_residuals", {}), ("sctransform", {"output": "log_corrected"})]
)
def test_a_model_applies_to_lazy_cells_with_other_genes(method, options, droplet, tmp_path):
    model = cn.fit(droplet[:200, :1400].copy(), method, **options)
    found = computed(model.transform(FORMS["h5ad"](droplet, tmp_path)))
    np.testing.assert_array_equal(found, dense(model.transform(droplet)))


def test_passes_over_the_file(droplet, tmp_path, monkeypatch):
    adata, rows, read = FORMS["h5ad"](droplet, tmp_path), [], FileMatrix.read
    monkeypatch.setattr(FileMatrix, "read", lambda m, a, b: rows.append(b - a) or read(m, a, b))
    steps = {
        lambda: cn.pp.shifted_log(adata): 1,
        lambda: cn.pp.pearson_residuals(adata, mask_var=np.arange(adata.n_vars) < 9): 1,
        lambda: adata.obsm.pop("pearson_residuals"): 0,
        lambda: cn.pp.highly_variable_genes(adata, "shifted_log", n_top_genes=100): 1,
        lambda: cn.pp.pca(adata, "shifted_log"): 2,
        lambda: cn.write(adata, tmp_path / "out.h5ad"): 1,
        lambda: cn.write(adata, tmp_path / "out.zarr"): 1,
    }
    for step, passes in steps.items():
        rows.clear()
        step()
        assert sum(rows) // adata.n_obs == passes


def test_kernels_run_on_dask_threads_under_workqueue(droplet, tmp_path):
    script = f"""
import cellnorm as cn, numpy as np
cn.settings.threads = 3
adata = cn.read({str(saved(droplet, tmp_path / "a.h5ad"))!r}, lazy=True)
adata.X = adata.X.rechunk((50, -1))
cn.pp.scran(adata); cn.pp.pearson_residuals(adata)
for key in ("scran", "pearson_residuals"):
    print(adata.layers[key].compute(num_workers=3).sum(dtype=float))
"""
    environment = {**os.environ, "NUMBA_THREADING_LAYER": "workqueue"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    expected = [
        in_memory(key).layers[key].sum(dtype=float) for key in ("scran", "pearson_residuals")
    ]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-5)
