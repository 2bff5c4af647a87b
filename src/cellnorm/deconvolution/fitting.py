"""Fitting each sample alone, and gathering the result."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.core.parallel import serial_blas, thread_map
from cellnorm.core.progress import track
from cellnorm.deconvolution.diagnostics import (
    CORRELATION_LIMIT,
    MISSING_LIMIT,
    Intervals,
    Judge,
    Measures,
)
from cellnorm.deconvolution.problem import METHODS, Problem
from cellnorm.deconvolution.profiles import TOTAL
from cellnorm.deconvolution.result import Deconvolution

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.core.options import Seed
    from cellnorm.deconvolution.bulk import Bulk
    from cellnorm.deconvolution.signature import Signature

_SHARE = "share of the reference's types"


def check_settings(method: str, **positive: int | None) -> None:
    """Refuse bad settings before the reference is read."""
    if method not in METHODS:
        raise InputError(f"`method` must be one of {listing(METHODS)}, not {method!r}.")
    for name, value in positive.items():
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise InputError(f"`{name}` must be a whole number above 0, not {value!r}.")


def fit_samples(
    bulk: Bulk,
    signature: Signature,
    problem: Problem,
    *,
    method: str,
    cell_sizes: Any,
    intervals: bool,
    log_base: float | None,
    rng: Seed,
) -> Deconvolution:
    """Fit every sample, and warn with each note."""
    sizes, types = problem.sizes, problem.profiles.types
    own = sizes["all"].to_numpy()
    scales = np.array([own / _cell_sizes(cell_sizes, sizes["all"]), own])
    drawn = Intervals(sizes["error"].to_numpy(), np.random.default_rng(rng)) if intervals else None
    judge = Judge(problem.profiles, problem.solver.weights)
    task = partial(_fit_sample, bulk, problem, judge, drawn, scales)
    with serial_blas():
        fits = thread_map(task, range(len(bulk.samples)))
        fractions, measures = zip(*track(fits, len(bulk.samples), "Deconvolving"), strict=True)

    samples = bulk.samples.rename("sample")
    values = np.array(fractions)  # Samples x (estimate, lower, upper) x (cells, RNA) x types.
    cells, rna = (
        pd.DataFrame(values[:, 0, i], samples, types.rename(f"{kind} fraction ({_SHARE})"))
        for i, kind in enumerate(["cell", "RNA"])
    )
    fit = pd.DataFrame(list(measures), samples, [*Measures._fields, "converged"])
    fit["transcriptome_size"] = values[:, 0, 0] @ (sizes["shared"].to_numpy() / scales[0])
    notes = [*bulk.notes, *signature.notes, *_size_notes(signature, cell_sizes), *problem.notes]
    notes += _fit_notes(fit, method)
    for note in notes:
        warn(note)
    return Deconvolution(
        cell_fractions=cells,
        rna_fractions=rna,
        intervals=_interval_table(values, samples, types) if intervals else None,
        fit=fit,
        markers=_marker_table(problem),
        left_out=pd.Series(problem.left_out, dtype=object, name="reason"),
        genes=pd.Series(problem.steps, name="genes"),
        matched_by=problem.matched_by,
        bulk_genes=problem.bulk_genes,
        signature=signature,
        method=method,
        units=bulk.units,
        log_base=log_base,
        notes=notes,
    )


def _fit_sample(
    bulk: Bulk, problem: Problem, judge: Judge, drawn: Intervals | None, scales: Array, i: int
) -> tuple[Array, tuple[Any, ...]]:
    sample, markers = problem.to_usable @ bulk.values[i], problem.solver.weights > 0
    if np.count_nonzero(sample[markers]) < min(len(problem.profiles.types), markers.sum() / 4):
        raise _no_signal(bulk.samples[i])
    scale = TOTAL / sample.sum()
    sample, count = sample * scale, problem.count * scale
    solution = problem.solver.solve(sample[markers], count[markers], drawn is not None)
    if not solution.cells.any():
        raise _no_signal(bulk.samples[i])
    measures = judge.measure(sample, count, solution.cells)
    amounts = solution.cells * scales
    fractions = amounts[None] / amounts.sum(axis=1, keepdims=True)
    if drawn is not None:
        low, high = drawn.bounds(solution, measures.spread, scales)
        fractions = np.array(
            [fractions[0], np.fmin(low, fractions[0]), np.fmax(high, fractions[0])]
        )
    return fractions, (*measures, solution.converged)


def _no_signal(sample: str) -> InputError:
    return InputError(
        f"The bulk sample {sample!r} has next to nothing in the marker genes. Drop it, or check "
        "that it is from the reference's tissue."
    )


def _cell_sizes(given: Any, own: pd.Series[float]) -> Array:
    """Return the sizes by which RNA becomes cells, with the mean of the reference's own."""
    if given is None:
        return own.to_numpy()
    sizes = pd.to_numeric(pd.Series(given).rename(str).reindex(own.index), errors="coerce")
    if len(bad := own.index[~((sizes > 0) & (sizes < np.inf))]):
        raise InputError(f"`cell_sizes` needs a positive size for every type: {listing(bad)}.")
    return (sizes * own.mean() / sizes.mean()).to_numpy()


def _size_notes(signature: Signature, cell_sizes: Any) -> list[str]:
    if signature.units == "umi" or cell_sizes is not None:
        return []
    kept = "shows cell sizes only roughly" if signature.units == "counts" else "has lost cell sizes"
    return [
        f"A reference in {signature.units!r} {kept}, and cell fractions rest on them. Use the RNA "
        "fractions, or pass each type's relative RNA content as `cell_sizes` (--cell-sizes)."
    ]


def _fit_notes(fit: pd.DataFrame, method: str) -> list[str]:
    rounds = ' ReDeconv stops after six rounds; method="robust" runs on.' * (method == "redeconv")
    findings = {
        "seem to hold much RNA from cell types missing from the reference (`missing_rna`). The "
        "fractions are shares of the reference's types only, and the nearest of them are "
        "inflated: add the missing types.": fit["missing_rna"] > MISSING_LIMIT,
        "have too few counts or specific genes to show RNA from cell types that the reference "
        "lacks: it can't be detected, and `missing_rna` is a lower bound.": ~fit[
            "missing_detectable"
        ],
        "have a poor fit (`correlation`), so their fractions are not to be trusted. Check the "
        "tissue, the units and the gene names.": fit["correlation"] < CORRELATION_LIMIT,
        f"did not settle on their fractions (`converged`).{rounds}": ~fit["converged"],
    }
    return [
        f"The samples {listing(fit.index[found])} {finding}"
        for finding, found in findings.items()
        if found.any()
    ]


def _interval_table(values: Array, samples: pd.Index[Any], types: pd.Index[str]) -> pd.DataFrame:
    columns = [f"{k}_{part}" for k in ("cell", "rna") for part in ("fraction", "lower", "upper")]
    rows = pd.MultiIndex.from_product([samples, types])
    return pd.DataFrame(values.transpose(0, 3, 2, 1).reshape(len(rows), -1), rows, columns)


def _marker_table(problem: Problem) -> pd.DataFrame:
    weights, profiles = problem.solver.weights, problem.profiles
    highest = pd.Categorical.from_codes(profiles.shares.argmax(axis=1), profiles.types)
    table = pd.DataFrame({"cell_type": highest, "weight": weights}, problem.names.rename("gene"))
    return table[weights > 0].sort_values(["cell_type", "weight"], ascending=[True, False])
