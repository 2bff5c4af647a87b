"""The example files, and the one matrix that most of them hold."""

import anndata

from tests.support import DATA, dense

FILES = DATA / "files"


def truth():
    """Return the cells as anndata itself reads them."""
    return anndata.read_h5ad(FILES / "h5ad/counts.h5ad")


def counts():
    return dense(truth().X)


def written(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name
