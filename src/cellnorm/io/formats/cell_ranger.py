"""Cell Ranger's `.h5`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from cellnorm.core.errors import InputError, listing
from cellnorm.io import limits
from cellnorm.io.hdf5_arrays import array, opened
from cellnorm.io.matrix import Matrix, compressed, gene_table, named

if TYPE_CHECKING:
    from anndata import AnnData

    from cellnorm.core.block import Array
    from cellnorm.io.choices import Choices
    from cellnorm.io.discovery import Found


def load(found: Found, choices: Choices) -> Matrix | AnnData:
    """Read version 3, with one `matrix`, or version 2, with a group for each genome."""
    file = found.file
    with opened(file) as root:
        if "obs" in root and "var" in root:
            from cellnorm.io.formats import annotated

            return annotated.load(found, choices)
        groups = [
            n for n, item in root.items() if isinstance(item, h5py.Group) and "indptr" in item
        ]
        if not groups:
            raise InputError(
                f"{file} holds no Cell Ranger matrix, only {listing(root)}. Give "
                "filtered_feature_bc_matrix.h5, or the folder that holds it."
            )
        name = "matrix" if "matrix" in groups else choices.pick("genome", groups, "genome", file)
        group = root[name]
        n_genes, n_cells = map(int, array(group["shape"]))
        limits.check_shape((n_genes, n_cells), file)
        limits.check_room(8 * group["data"].size, file)
        values = compressed(
            array(group["data"], np.float32),
            array(group["indices"], np.int32),
            array(group["indptr"], np.int64),
            (n_cells, n_genes),
            file,
        )
        if "features" in group:
            features = _columns(group["features"], n_genes)
            ids, symbols = features.pop("id"), features.pop("name")
            if "gene_id" in features:  # The rows are probes.
                features["probe_ids"], ids = ids, features.pop("gene_id")
            if "feature_type" in features:
                features["feature_types"] = features.pop("feature_type")
            var = gene_table(ids, symbols, **features)
        else:
            var = gene_table(array(group["genes"]), array(group["gene_names"]))
        flags = {n: array(group[n]) for n in ("filtered_barcodes",) if n in group}
        origin = "the matrix" if name == "matrix" else f"the matrix of {name}"
        return Matrix(values, named(array(group["barcodes"]), flags), var, origin)


def _columns(group: Any, length: int) -> dict[str, Array]:
    return {
        name: array(item)
        for name, item in group.items()
        if getattr(item, "shape", None) == (length,) and not name.startswith("_")
    }
