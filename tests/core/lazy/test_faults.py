"""Whatever goes wrong, the input and the old output stay whole."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pytest
import zarr

import cellnorm as cn
from cellnorm.core import storage
from cellnorm.core.config import thread_count
from cellnorm.io.lazy import open_lazy
from tests.core.lazy.support import FORMS, computed, saved, with_x
from tests.support import dense

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
both_formats = pytest.mark.parametrize("suffix", ["h5ad", "zarr"])


def contents(path):
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    root = Path(__file__).parents[3]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


@posix_only
@both_formats
def test_a_killed_write_leaves_the_old_output(suffix, droplet, tmp_path):
    source, output = (
        saved(droplet, tmp_path / "in.h5ad"),
        saved(droplet[:5], tmp_path / f"o.{suffix}"),
    )
    before = contents(tmp_path)
    script = """
import sys, pathlib, numpy as np, cellnorm as cn
from cellnorm.core.counts import Counts
from tests.core.lazy.support import Fatal
cn.settings.threads = 1
adata = cn.read(sys.argv[1], lazy=True)
fatal = Fatal(np.ones(600), at=599, marker=pathlib.Path(sys.argv[1] + ".killed"))
adata.layers["scaled"] = Counts(adata.X).apply(fatal)
cn.write(adata, sys.argv[2])
"""
    assert python(script, source, output).returncode == -signal.SIGKILL
    assert contents(source) | contents(output) == before
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    cn.write(open_lazy(source), output)
    assert not list(tmp_path.glob(".*"))
    np.testing.assert_array_equal(computed(open_lazy(output).X), dense(droplet.X))


@posix_only
@both_formats
@pytest.mark.parametrize("flag", ["--lazy", "--no-lazy"])
def test_a_full_disk_leaves_the_old_output(suffix, flag, droplet, tmp_path):
    source, output = (
        saved(droplet, tmp_path / "in.h5ad"),
        saved(droplet[:5], tmp_path / f"o.{suffix}"),
    )
    before = contents(tmp_path)
    script = """
import resource, sys
from cellnorm.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
main(["normalize", "shifted-log", "--force", "--compression", "none", *sys.argv[1:]])
"""
    done = python(script, source, "-o", output, flag)
    assert done.returncode == 1
    assert "no room for" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert contents(tmp_path) == before
    assert not list(tmp_path.glob(".*"))


def test_a_store_is_replaced_where_folders_cannot_be_swapped(droplet, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_exchange", lambda *_: False)
    cn.write(droplet, output := saved(droplet[:5], tmp_path / "o.zarr"))
    assert open_lazy(output).shape == droplet.shape
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("form", ["h5ad", "zarr", "backed", "dask rows", "dask filtered"])
def test_the_source_is_never_replaced(form, droplet, tmp_path):
    adata = FORMS[form](droplet, tmp_path)
    (source,), before = tmp_path.iterdir(), contents(tmp_path)
    cn.pp.shifted_log(adata)
    link = tmp_path / f"link{source.suffix}"
    link.symlink_to(source)
    only_result = with_x(adata, adata.layers["shifted_log"] * 2)[:50]
    for data, path in ((adata, source), (adata, link), (only_result, source)):
        with pytest.raises(cn.InputError, match="would replace the input"):
            cn.write(data, path)
    link.unlink()
    assert contents(tmp_path) == before


def test_a_store_that_anndata_opened_is_never_written(droplet, tmp_path):
    store = saved(droplet, tmp_path / "a.zarr")
    adata = with_x(droplet, anndata.experimental.read_elem_lazy(zarr.open(store, mode="r")["X"]))
    for path in (store, store / "layers" / "inner.zarr"):
        with pytest.raises(cn.InputError, match="the input"):
            cn.write(adata, path)


@pytest.mark.parametrize("form", ["h5ad", "backed"])
def test_anndata_cannot_overwrite_the_file_of_a_lazy_matrix(form, droplet, tmp_path):
    adata = FORMS[form](droplet, tmp_path)
    (source,), before = tmp_path.iterdir(), contents(tmp_path)
    cn.pp.shifted_log(adata)
    with pytest.raises(OSError, match="already open"):
        adata.write_h5ad(source)
    assert contents(tmp_path) == before


@both_formats
def test_a_source_that_changed_is_refused(suffix, droplet, tmp_path):
    adata = open_lazy(path := saved(droplet, tmp_path / f"a.{suffix}"))
    cn.pp.shifted_log(adata)
    cn.write(with_x(droplet, droplet.X * 2), path)
    for step in (adata.layers["shifted_log"].compute, lambda: cn.pp.shifted_log(adata)):
        with pytest.raises(cn.InputError, match="has changed"):
            step()
    totals = cn.fit(open_lazy(path), "shifted_log").cells["total_counts"]
    np.testing.assert_array_equal(totals, 2 * dense(droplet.X).sum(axis=1))


def test_a_relative_path_survives_a_change_of_folder(droplet, tmp_path, monkeypatch):
    monkeypatch.chdir(saved(droplet, tmp_path / "a.h5ad").parent)
    adata = open_lazy("a.h5ad")
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(computed(adata.X), dense(droplet.X))


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("part", ["indices", "indptr", "chunk"])
def test_damage_is_named(layout, part, droplet, tmp_path):
    path = saved(droplet, tmp_path / "a.h5ad", lambda m: m.asformat(layout), compression="gzip")
    with h5py.File(path, "r+") as file:
        if part == "chunk":
            file["X/data"].id.write_direct_chunk((0,), b"not gzip")
        else:
            file["X"][part][9] = 10**9
    with pytest.raises(cn.InputError, match="damaged"):
        cn.pp.shifted_log(open_lazy(path))


def test_a_result_too_large_for_the_disk_is_refused_before_any_work(
    command, droplet, tmp_path, monkeypatch
):
    source = saved(droplet, tmp_path / "a.h5ad")
    adata = open_lazy(source)
    cn.pp.pearson_residuals(adata)
    free = 4 * droplet.n_obs * droplet.n_vars - 1
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    monkeypatch.setattr("cellnorm.core.counts.Counts._first_pass", None)
    monkeypatch.setattr("cellnorm.core.lazy.slabs.Derived.read", None)
    with pytest.raises(cn.InputError, match="GB free"):
        cn.write(adata, tmp_path / "o.h5ad")
    source.touch()  # So that the command can't use what the fit above found.
    status, _, error = command(
        "normalize", "pearson-residuals", source, "-o", tmp_path / "o.h5ad", "--lazy"
    )
    assert (status, "GB free" in error) == (1, True)
    assert list(tmp_path.iterdir()) == [source]


def test_a_dense_chunk_too_large_for_memory_is_refused(droplet, tmp_path):
    cn.settings.memory = 1_000_000
    with pytest.raises(cn.InputError, match="smaller chunks"):
        cn.pp.pearson_residuals(FORMS["dask one chunk"](droplet, tmp_path))


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--memory", "8", "with a unit"),
        ("--memory", "0GB", "with a unit"),
        ("--scratch", "no/such/folder", "does not exist"),
        ("--scheduler", "nothing://127.0.0.1", "No Dask scheduler"),
    ],
)
def test_bad_resources_are_refused(flag, value, message, command, droplet, tmp_path):
    source = saved(droplet, tmp_path / "a.h5ad")
    status, _, error = command(
        "normalize", "psinorm", source, "-o", tmp_path / "o.h5ad", flag, value
    )
    assert (status, message in error) == (1, True)


def test_little_memory_means_streaming_on_one_thread(command, droplet, tmp_path):
    source, output = saved(droplet, tmp_path / "a.h5ad"), tmp_path / "o.h5ad"
    flags = ["--memory", "2.5 MiB", "--compression", "gzip"]
    assert command("normalize", "pearson-residuals", source, "-o", output, *flags)[0] == 0
    assert (cn.settings.memory, thread_count()) == (2.5 * 2**20, 1)
    cn.settings.memory = None
    cn.pp.pearson_residuals(droplet)
    np.testing.assert_array_equal(anndata.read_h5ad(output).X, droplet.layers["pearson_residuals"])


def test_a_small_run_does_not_import_dask(droplet, tmp_path):
    script = "import sys; from cellnorm.cli import main; main(); print('dask' in sys.modules)"
    source = saved(droplet, tmp_path / "a.h5ad")
    done = python(script, "normalize", "shifted-log", source, "-o", tmp_path / "o.h5ad")
    assert done.stdout.split()[-1] == "False"
