"""Making one data set of several files of cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core import provenance
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.io import limits
from cellnorm.io.matrix import left_out, named
from cellnorm.io.names import distinct, storable

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData

_LEAST_SHARED = 0.5


def stack(samples: Mapping[str, AnnData]) -> AnnData:
    """Put the samples' cells one under the other. Genes are matched by ID, or else by name."""
    parts = list(samples.values())
    by_id = all("gene_ids" in part.var for part in parts)
    keys = [pd.Index(distinct(p.var["gene_ids"] if by_id else p.var_names)) for p in parts]
    genes = _all_genes(dict(zip(samples, keys, strict=True)))
    _note_copies(samples)
    limits.check_room(sum(8 * part.X.size for part in parts), "these samples together")

    def joined(matrices: list[object]) -> sparse.csr_matrix:
        blocks = []
        for matrix, own in zip(map(sparse.csr_matrix, matrices), keys, strict=True):
            if not own.equals(genes):
                arrays = (matrix.data, genes.get_indexer(own)[matrix.indices], matrix.indptr)
                matrix = sparse.csr_matrix(arrays, shape=(matrix.shape[0], len(genes)))
            blocks.append(matrix)
        return sparse.vstack(blocks, format="csr")

    var = pd.concat([part.var for part in parts])[~keys[0].append(keys[1:]).duplicated()]
    # What was fitted to each file alone, such as its components, can't be compared across them.
    layers = [
        name
        for name in parts[0].layers
        if name is not None
        and all(name in part.layers and name not in part.uns for part in parts)
        and all(sparse.issparse(part.layers[name]) for part in parts)
    ]
    lost = {
        f"{slot}/{name}"
        for part in parts
        for slot in ("layers", "obsm", "obsp", "varm", "varp", "uns")
        for name in getattr(part, slot)
        if name not in (None, provenance.STATE) and not (slot == "layers" and name in layers)
    } | {"raw" for part in parts if part.raw is not None}
    left_out("the joined samples", "each file's own", sorted(lost))
    adata = anndata.AnnData(
        joined([part.X for part in parts]),
        obs=storable(_cells(samples)),
        var=storable(named(distinct(var.index), var)),
        layers={name: joined([part.layers[name] for part in parts]) for name in layers},
    )
    origins = list(dict.fromkeys(provenance.state(part, "counts_read_from") for part in parts))
    where = f": {origins[0]}" if len(origins) == 1 else f": {listing(origins, 3)}"
    provenance.set_state(adata, counts_read_from=plural(len(parts), "file") + where)
    return adata


def _all_genes(keys: Mapping[str, pd.Index[str]]) -> pd.Index[str]:
    (first_name, first), *others = keys.items()
    for name, own in others:
        if own.isin(first).sum() < _LEAST_SHARED * min(len(own), len(first)):
            raise InputError(
                f"The samples {first_name!r} and {name!r} share too few genes to be joined: one "
                f"has {listing(first, 3)}, the other {listing(own, 3)}. Count them against one "
                "annotation, or read them one at a time."
            )
    genes = first.append([own for _, own in others]).unique()
    if short := [name for name, own in keys.items() if len(own) < len(genes)]:
        warn(
            f"The samples list different genes, {len(genes):,} in all. Those that a file lacks "
            f"count as zero in its cells: {listing(short)}."
        )
    return genes


def _note_copies(samples: Mapping[str, AnnData]) -> None:
    seen: dict[object, str] = {}
    for name, part in samples.items():
        mark = (tuple(part.obs_names), np.asarray(part.X.sum(axis=1)).tobytes())
        if seen.setdefault(mark, name) != name and part.n_obs > 1:
            warn(f"The samples {seen[mark]!r} and {name!r} seem to be the same cells, read twice.")


def _cells(samples: Mapping[str, AnnData]) -> pd.DataFrame:
    obs = pd.concat([part.obs for part in samples.values()])
    sizes = [part.n_obs for part in samples.values()]
    source = pd.Categorical(np.repeat(list(samples), sizes), categories=list(samples))
    if "sample" in obs:  # A file's own samples stand.
        own = obs["sample"].astype(object)
        obs["sample"] = pd.Categorical(np.where(own.isna(), source, own.astype(str)))
        obs["input"] = source
    else:
        obs["sample"] = source
    if not obs.index.is_unique:
        if "barcode" not in obs:
            obs["barcode"] = obs.index
        obs = named(distinct(map("{}_{}".format, obs.index, source)), obs)
    return obs
