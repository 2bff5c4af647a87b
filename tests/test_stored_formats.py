"""What each released format version stored still opens, whole.

The files in `data/format1` were written by cellnorm 0.1.0 from simulated cells. They are never
regenerated: a later format adds a folder of its own.
"""

import anndata
import numpy as np
import pytest

import cellnorm as cn
from tests.support import DATA, dense

FOLDER = DATA / "format1"
METHODS = sorted(path.stem for path in (FOLDER / "models").iterdir())


@pytest.mark.parametrize("method", METHODS)
def test_models_and_annotated_files(method):
    adata, stored = cn.read(FOLDER / "annotated.h5ad"), anndata.read_h5ad(FOLDER / "annotated.h5ad")
    model = cn.load_model(FOLDER / "models" / f"{method}.h5")
    values = dense(model.transform(adata))
    np.testing.assert_allclose(values, dense(stored.layers[method]), rtol=1e-5, atol=1e-5)
    cn.pp.pca(adata, method, n_comps=2)
    top = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)[0]
    assert adata.uns["pca"]["variance"][0] == pytest.approx(top**2 / (adata.n_obs - 1), rel=1e-4)


def test_signature():
    adata = cn.read(FOLDER / "annotated.h5ad")
    signature = cn.tl.load_signature(FOLDER / "signature.h5")
    fresh = cn.tl.build_signature(adata, sample_key="sample")
    np.testing.assert_allclose(signature.to_frame(), fresh.to_frame(), rtol=1e-6)
