"""Matching the genes of two tables, under whichever kind of name they share."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core.errors import InputError, listing, plural

if TYPE_CHECKING:
    from cellnorm.core.block import Array

_NAME_COLUMN = re.compile(
    r"symbol|ensembl|entrez|name|accession|(\b|_)ids?$|^(gene|feature)s?(id)?$"
)
_VERSION = re.compile(r"^(ENS[A-Z]*\d+|[NX][MR]_\d+)\.\d+(?:_\d+)?$")
_SPECIES = {
    "human": r"ENSG\d+|[A-Z][A-Z0-9-]{2,}(?<!\d{6})",
    "mouse": r"ENSMUSG\d+|[A-Z][a-z][a-z0-9-]+(?<!\d{6})",
    "rat": r"ENSRNOG\d+",
    "zebrafish": r"ENSDARG\d+",
}


@dataclass(frozen=True)
class Match:
    """The shared `names`, and each side's genes as positions among them, or -1."""

    names: pd.Index[str]
    left: Array
    right: Array
    by: str

    def summing(self, codes: Array) -> sparse.csr_matrix:
        """Return the matrix that sums a side's genes, given as rows, into the shared genes."""
        rows = np.flatnonzero(codes >= 0)
        shape = (len(self.names), len(codes))
        return sparse.csr_matrix((np.ones(len(rows)), (codes[rows], rows)), shape=shape)


def gene_table(var: pd.DataFrame) -> pd.DataFrame:
    """Keep the columns that name the genes, as text with "" for none, and `length`."""
    columns: dict[str, Any] = {}
    for name in var.columns.unique():
        if str(name).lower() == "length":
            columns["length"] = pd.to_numeric(var[name], errors="coerce").to_numpy(dtype=float)
        elif _NAME_COLUMN.search(str(name).lower()) and var[name].nunique() > len(var) / 10:
            columns[str(name).replace("/", "_")] = _text(var[name])
    return pd.DataFrame(columns, index=pd.Index(_text(var.index)))


def namings(genes: pd.DataFrame) -> dict[str, Array]:
    """Return each way in which a `gene_table` names its genes."""
    found = {}
    for label, column in {"names": genes.index, **dict(genes.items())}.items():
        if label != "length":
            found[label] = names = column.to_numpy(dtype=object)
            if any(map(_VERSION.match, names[:: 1 + len(names) // 200])):
                found[f"{label} without versions"] = _unversioned(names)
    return found


def match_genes(left: pd.DataFrame, right: pd.DataFrame, gene_map: Any = None) -> Match:
    """Match two `gene_table`s by the pair of namings that joins the most genes.

    `gene_map` renames the genes of `left`, from either of its columns to the other.
    """
    own = namings(left)
    if gene_map is not None:
        for (label, names), (i, table) in product(list(own.items()), enumerate(_maps(gene_map))):
            mapped = np.array([table.get(name, name) for name in names], dtype=object)
            own[f"{label} through gene_map{' reversed' * i}"] = mapped
    candidates = (
        _join(a, b, f"the bulk's {x} and the reference's {y}")
        for (x, a), (y, b) in product(own.items(), namings(right).items())
    )
    return max(candidates, key=lambda m: (len(m.names), (m.left >= 0).sum() + (m.right >= 0).sum()))


def annotated(genes: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Give the genes the lengths and the further names that another `gene_table` has for them."""
    match = match_genes(genes, table)
    rows = table.assign(annotated_name=table.index).groupby(match.right)
    found = rows.first().assign(**({"length": rows["length"].mean()} if "length" in table else {}))
    found = found.drop(-1, errors="ignore").reindex(match.left).set_axis(genes.index)
    added = gene_table(found)
    return genes.assign(**{c: added[c].array for c in added if c == "length" or c not in genes})


def too_few_shared(bulk: pd.DataFrame, reference: pd.DataFrame, match: Match) -> InputError:
    """Explain why the bulk and the reference share next to nothing."""
    theirs, ours = _species(bulk), _species(reference)
    cure = (
        "Use one kind of name on both sides, put the other kind in a `var` column, or pass "
        "`gene_map` (--gene-map). A DataFrame must have genes as rows."
    )
    if theirs and ours and theirs != ours:
        cure = (
            f"The bulk's names look {theirs} and the reference's {ours}. Use a reference of the "
            "same species, or pass orthologues as `gene_map` (--gene-map)."
        )
    return InputError(
        f"The bulk ({plural(len(bulk), 'gene')}: {listing(bulk.index, 3)}) and the reference "
        f"({plural(len(reference), 'gene')}: {listing(reference.index, 3)}) share "
        f"{plural(len(match.names), 'gene')}, too few to deconvolve. {cure}"
    )


def _text(values: Any) -> Array:
    values = pd.Series(values.array)
    if values.dtype.kind == "f":  # Numeric IDs, with gaps.
        values = values.convert_dtypes()
    missing, values = values.isna().tolist(), values.tolist()
    text = ["" if gap else str(value).strip() for gap, value in zip(missing, values, strict=True)]
    return np.array(text, dtype=object)


def _unversioned(names: Array) -> Array:
    return np.array([m[1] if (m := _VERSION.match(name)) else name for name in names], dtype=object)


def _join(left: Array, right: Array, by: str) -> Match:
    codes, names = pd.factorize(np.concatenate([right, left]))
    right, left = np.split(codes, [len(right)])
    shared = np.isin(np.arange(len(names)), right) & np.isin(np.arange(len(names)), left)
    shared &= names != ""
    position = np.where(shared, np.cumsum(shared) - 1, -1)
    return Match(pd.Index(names[shared]), position[left], position[right], by)


def _maps(gene_map: Any) -> list[dict[str, str]]:
    """Return the map in both directions. A gene with several partners maps to none."""
    table = gene_map if isinstance(gene_map, pd.DataFrame) else pd.Series(gene_map).to_frame()
    if table.shape[1] == 1:
        table = pd.DataFrame({0: table.index, 1: table.iloc[:, 0].array})
    if table.shape[1] != 2:
        raise InputError(
            "`gene_map` must have two columns: the names in the bulk, and those in the reference."
        )
    pairs = pd.DataFrame({i: _unversioned(_text(table.iloc[:, i])) for i in (0, 1)})
    pairs = pairs[(pairs != "").all(axis=1)].drop_duplicates()
    targets = [pairs[1 - i].mask(pairs[i].duplicated(keep=False), "") for i in (0, 1)]
    return [dict(zip(pairs[i], targets[i], strict=True)) for i in (0, 1)]


def _species(genes: pd.DataFrame) -> str | None:
    for names in namings(genes).values():
        for species, pattern in _SPECIES.items():
            if np.mean([bool(re.fullmatch(pattern, name)) for name in names]) > 0.5:
                return species
    return None
