"""What must hold for each method in the table."""

import inspect
from dataclasses import fields
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cellnorm as cn
from cellnorm.methods.table import method_names, options_class
from tests.methods.registry import REQUIRED, counts_for, fit, run
from tests.support import dense

pytestmark = pytest.mark.parametrize("method", method_names())


@cache
def baseline(method):
    return dense(run(method, counts_for(method)))


def read_only(matrix):
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def untidy(matrix):
    """Store each value in two parts, one of them often zero, with the columns out of order."""
    coo = matrix.tocoo()
    half = np.floor(coo.data / 2)
    order = np.argsort(np.r_[coo.row, coo.row], kind="stable")
    data, columns = np.r_[half, coo.data - half][order], np.r_[coo.col, coo.col][order]
    return sparse.csr_matrix((data, columns, 2 * matrix.indptr), shape=matrix.shape)


CONTAINERS = {
    "dense": lambda m: m.toarray(),
    "dense int64 by columns": lambda m: np.asfortranarray(m.toarray().astype(np.int64)),
    "csc": lambda m: m.tocsc(),
    "csr_array float64": lambda m: sparse.csr_array(m, dtype=np.float64),
    "csc_array uint32": lambda m: sparse.csc_array(m, dtype=np.uint32),
    "int32": lambda m: m.astype(np.int32),
    "64-bit indices": wide_indices,
    "read-only": read_only,
    "untidy": untidy,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_agree_and_stay_untouched(method, container):
    adata = counts_for(method)
    adata.X = None
    adata.X = matrix = CONTAINERS[container](counts_for(method).X)
    buffer = matrix.data if sparse.issparse(matrix) else matrix
    before = buffer.copy()
    values = run(method, adata)
    assert values.dtype == np.float32
    np.testing.assert_array_equal(dense(values), baseline(method))
    np.testing.assert_array_equal(buffer, before)
    assert adata.X is matrix


def test_a_view_leaves_its_parent_alone(method):
    parent = counts_for(method)
    view = parent[np.arange(parent.n_obs)]
    np.testing.assert_array_equal(dense(run(method, view)), baseline(method))
    assert method not in parent.layers
    assert method not in parent.uns
    assert not any(name.startswith(method) for name in parent.obs)


@pytest.mark.parametrize("threads", [1, 3])
def test_thread_count_changes_nothing(method, threads):
    cn.settings.threads = threads
    np.testing.assert_array_equal(dense(run(method, counts_for(method))), baseline(method))


def test_empty_cells_and_genes_give_zeros_and_one_warning(method):
    adata = counts_for(method)
    counts = adata.X.toarray()
    counts[[0, 7]] = 0
    counts[:, 5] = 0
    adata.X = sparse.csr_matrix(counts)
    with pytest.warns(cn.CellnormWarning) as caught:
        values = dense(run(method, adata))
    assert sum("2 empty cells and" in str(warning.message) for warning in caught) == 1
    assert np.isfinite(values).all()
    assert not values[[0, 7]].any()
    assert not values[:, 5].any()
    if f"{method}_size_factor" in adata.obs:
        assert (adata.obs[f"{method}_size_factor"] > 0).all()


def test_empty_cells_do_not_move_the_others(method):
    adata = counts_for(method)
    padded = anndata.concat([adata, adata[:3]], index_unique="-", merge="same")
    padded.X = sparse.vstack([adata.X, sparse.csr_matrix((3, adata.n_vars))], format="csr")
    values = dense(run(method, padded))[: adata.n_obs]
    np.testing.assert_allclose(values, baseline(method), rtol=1e-5, atol=1e-5)


def test_result_shares_no_memory_with_the_counts(method):
    adata = counts_for(method)
    values = run(method, adata)
    for name in ("data", "indices", "indptr") if sparse.issparse(values) else ():
        assert getattr(values, name).flags.writeable
        assert not np.shares_memory(getattr(values, name), getattr(adata.X, name))


def test_copy_layer_and_key(method):
    adata = counts_for(method)
    adata.layers["umi"], adata.X = adata.X, None
    keywords = {**REQUIRED.get(method, {}), "layer": "umi", "key_added": "k", "copy": True}
    result = getattr(cn.pp, method)(adata, **keywords)
    assert "k" not in adata.layers
    np.testing.assert_array_equal(dense(result.layers["k"]), baseline(method))
    record = result.uns["k"]
    assert (record["method"], record["layer"], record["version"]) == (method, "umi", cn.__version__)


@pytest.mark.parametrize("damage", [np.log1p, np.negative, lambda data: data * np.nan])
def test_values_that_are_no_counts_are_refused(method, damage):
    adata = counts_for(method)
    adata.layers["counts"] = adata.X.copy()
    adata.X.data = damage(adata.X.data)
    with pytest.raises(cn.InputError, match='layer="counts"'):
        run(method, adata)
    assert method not in adata.uns


def test_a_stored_result_serves_like_its_model(method, tmp_path):
    adata, other = counts_for(method), counts_for(method)
    run(method, adata)
    cn.pp.use(adata, method)
    cn.write(adata, tmp_path / "out.h5ad")
    stored = anndata.read_h5ad(tmp_path / "out.h5ad")
    for target, model in ((stored, method), (other, fit(method, other))):
        cn.pp.highly_variable_genes(target, model, n_top_genes=200)
        cn.pp.pca(target, model, n_comps=5)
    assert stored.var["highly_variable"].sum() == 200
    np.testing.assert_array_equal(stored.var["highly_variable"], other.var["highly_variable"])
    np.testing.assert_array_equal(stored.obsm["X_pca"], other.obsm["X_pca"])


def test_a_saved_model_gives_the_same_values(method, tmp_path):
    adata = counts_for(method)
    model = fit(method, adata)
    model.save(tmp_path / "model.h5")
    loaded = cn.load_model(tmp_path / "model.h5")
    assert loaded.params == model.params
    pd.testing.assert_frame_equal(loaded.cells, model.cells, check_index_type=False)
    cells, genes = np.arange(adata.n_obs)[::-2], np.arange(adata.n_vars)[::-1]
    values = dense(loaded.transform(adata[cells, genes]))
    np.testing.assert_allclose(values, baseline(method)[cells][:, genes], rtol=1e-6, atol=1e-6)


def test_new_cells_match_or_are_refused_with_a_reason(method):
    adata = counts_for(method)
    model = fit(method, adata)
    new = adata[::-1].copy()
    new.obs_names = adata.obs_names  # The same barcodes, on other cells.
    if type(model).describe_cells is cn.Model.describe_cells:
        with pytest.raises(cn.InputError, match="because"):
            model.transform(new)
    else:
        values = dense(model.transform(new))
        np.testing.assert_allclose(values, baseline(method)[::-1], rtol=1e-5, atol=1e-5)


def test_every_option_is_visible_and_described(method, command):
    function = getattr(cn.pp, method)
    for option in fields(options_class(method)):
        assert option.name in inspect.signature(function).parameters
        assert f"\n{option.name}\n    " in function.__doc__
    assert f"{method} = normalizer(" in Path(cn.pp.__file__).read_text()
    status, out, _ = command("normalize", method.replace("_", "-"), "--help")
    assert status == 0
    assert "--output" in out
    with pytest.raises(cn.InputError, match="no option 'typo'"):
        function(counts_for(method), typo=1)
