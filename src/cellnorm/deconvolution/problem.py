"""Setting a bulk table and a signature side by side: shared genes, usable types, and markers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, plural
from cellnorm.deconvolution import redeconv, robust
from cellnorm.deconvolution.bulk import Bulk, per_kilobase
from cellnorm.deconvolution.genes import Match, annotated, match_genes, namings, too_few_shared
from cellnorm.deconvolution.profiles import Profiles, Solver
from cellnorm.deconvolution.roster import Roster

if TYPE_CHECKING:
    from scipy import sparse

    from cellnorm.core.block import Array
    from cellnorm.deconvolution.signature import Signature

METHODS = {"robust": robust, "redeconv": redeconv}

_LEAST_SHARED = 50


@dataclass(frozen=True)
class Problem:
    """All that the fits of the samples have in common.

    Attributes
    ----------
    profiles, names
        The types that can be estimated, on the usable genes.
    to_usable, count
        The matrix that turns a bulk sample into those genes, and what one read adds to each.
    bulk_genes
        Per gene of the bulk: the `weight` that removes length, and whether it is `shared`.
    sizes
        Per type: its RNA in `all` genes and in the `shared` ones, and the relative `error`.
    """

    profiles: Profiles
    names: pd.Index[str]
    solver: Solver
    to_usable: sparse.csr_matrix
    count: Array
    bulk_genes: pd.DataFrame
    sizes: pd.DataFrame
    left_out: dict[str, str]
    steps: dict[str, int]
    matched_by: str
    notes: list[str]

    @classmethod
    def of(
        cls,
        bulk: Bulk,
        signature: Signature,
        method: str,
        gene_map: Any = None,
        min_cells: int | None = None,
        n_markers: int | None = None,
    ) -> Problem:
        """Match the genes and choose the markers. The bulk's values play no part."""
        min_cells = max(min_cells or METHODS[method].MIN_CELLS, 2)
        n_markers = n_markers or METHODS[method].N_MARKERS
        weights, own_weights = bulk.weights(), _reference_weights(signature, bulk)
        match = match_genes(bulk.genes, signature.genes, gene_map)
        steps = {"in the bulk": len(bulk.genes), "in the reference": len(signature.genes)}
        steps["shared"] = len(match.names)
        notes = _check_overlap(bulk, signature, match)
        match = _with_lengths(match, weights, own_weights)
        to_shared = match.summing(match.left).multiply(np.nan_to_num(weights)).tocsr()
        shared = _profiles(signature, match, np.nan_to_num(own_weights))
        if "counts" in (bulk.units, signature.units):
            steps["with a length"] = len(np.unique(match.left[match.left >= 0]))

        usable = np.ones(len(match.names), dtype=bool)
        if method == "robust":
            usable = ~_unreliable(bulk.genes, signature.genes, match)
        types = Roster(shared.types)
        types.drop(shared.n_cells < min_cells, f"fewer than {min_cells} cells")
        types.drop(~np.any(shared.means[usable], axis=0), "no count in the shared genes")
        if method == "redeconv":
            markers, marked = _stable_markers(signature, match, types.kept, n_markers)
            types.drop(~marked, "no marker gene")
        types.drop_blurred(shared.subset(usable, types.kept))
        usable &= shared.means[:, types.kept].any(axis=1)
        steps["usable"] = int(usable.sum())
        profiles = shared.subset(usable, types.kept)
        solver: Solver = (
            redeconv.Redeconv(profiles, markers[usable])
            if method == "redeconv"
            else robust.Robust(profiles, n_markers)
        )
        steps["markers"] = int(np.count_nonzero(solver.weights))
        _require_markers(profiles, solver, steps)

        sizes = {
            "all": np.nan_to_num(own_weights) @ signature.means,
            "shared": shared.sizes,
            "error": signature.types["size_error"].to_numpy(),
        }
        to_usable = to_shared[usable]
        count = to_usable.max(axis=1).toarray().ravel() * (bulk.units in ("umi", "counts"))
        return cls(
            profiles,
            match.names[usable],
            solver,
            to_usable,
            count,
            pd.DataFrame({"weight": weights, "shared": match.left >= 0}, index=bulk.genes.index),
            pd.DataFrame(sizes, index=shared.types)[types.kept],
            types.left_out,
            steps,
            match.by,
            notes + types.notes(shared.n_cells),
        )


def _reference_weights(signature: Signature, bulk: Bulk) -> Array:
    if signature.units != "counts":
        return np.ones(len(signature.genes))
    genes = signature.genes
    return per_kilobase(
        genes if "length" in genes else annotated(genes, bulk.genes), "The reference"
    )


def _check_overlap(bulk: Bulk, signature: Signature, match: Match) -> list[str]:
    n_shared, n_own = len(match.names), len(signature.genes)
    share = n_shared / min(len(bulk.genes), n_own)
    if n_shared < min(_LEAST_SHARED, n_own / 2) or share < 0.05:
        raise too_few_shared(bulk.genes, signature.genes, match)
    if share >= 0.3:
        return []
    return [
        f"The bulk and the reference share only {plural(n_shared, 'gene')}. Unmatched in the bulk: "
        f"{listing(bulk.genes.index[match.left < 0], 3)}; in the reference: "
        f"{listing(signature.genes.index[match.right < 0], 3)}. `gene_map` can translate names."
    ]


def _with_lengths(match: Match, weights: Array, own_weights: Array) -> Match:
    """Unmatch the genes that lack a length on a side that needs one."""
    left = np.where(np.isfinite(weights), match.left, -1)
    right = np.where(np.isfinite(own_weights), match.right, -1)
    left, right = (
        np.where(np.isin(left, right), left, -1),
        np.where(np.isin(right, left), right, -1),
    )
    if len(np.unique(left[left >= 0])) < min(_LEAST_SHARED, len(match.names) / 2):
        raise InputError(
            f"Of the {len(match.names):,} shared genes, such as {listing(match.names, 3)}, only "
            f"{(left >= 0).sum()} have a length. Pass `gene_lengths` for all genes."
        )
    return replace(match, left=left, right=right)


def _profiles(signature: Signature, match: Match, weights: Array) -> Profiles:
    summing = match.summing(match.right).multiply(weights).tocsr()
    quantum = 1.0
    if signature.units != "umi":  # A molecule gives many reads, which shows as extra variance.
        seen = signature.means > 0
        quantum = max(np.median(signature.variances[seen] / signature.means[seen]), 1.0)
    return Profiles(
        signature.types.index,
        signature.types["n_cells"].to_numpy(dtype=float),
        summing @ signature.means,
        summing.power(2) @ signature.variances,
        quantum * summing.max(axis=1).toarray().ravel(),
    )


def _unreliable(bulk: pd.DataFrame, reference: pd.DataFrame, match: Match) -> Array:
    found = np.zeros(len(match.names) + 1, dtype=bool)
    for genes, codes in ((bulk, match.left), (reference, match.right)):
        for names in namings(genes).values():
            found[codes[[bool(robust.UNRELIABLE.fullmatch(name)) for name in names]]] = True
    return found[:-1]


def _stable_markers(
    signature: Signature, match: Match, kept: Array, n_markers: int
) -> tuple[Array, Array]:
    """Choose among all of the reference's genes; return masks of shared genes and of types."""
    n_cells = signature.types["n_cells"].to_numpy(dtype=float)[kept]
    table = redeconv.candidates(signature.means[:, kept], signature.variances[:, kept], n_cells)
    chosen = table[table["rank"] <= n_markers]
    markers = np.isin(np.arange(len(match.names)), match.right[chosen["gene"]])
    return markers, np.isin(np.arange(len(kept)), np.flatnonzero(kept)[chosen["type"]])


def _require_markers(profiles: Profiles, solver: Solver, steps: dict[str, int]) -> None:
    if np.linalg.matrix_rank(profiles.shares[solver.weights > 0]) < len(profiles.types):
        trail = ", ".join(f"{n:,} {step}" for step, n in steps.items())
        raise InputError(
            f"The markers that are in the bulk can't tell the {len(profiles.types)} cell types "
            f"apart (genes: {trail}). Pass all of the bulk's genes, and drop any label that is a "
            "mixture of others."
        )
