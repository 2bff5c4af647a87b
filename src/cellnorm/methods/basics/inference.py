"""From checked counts to a posterior for each group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from cellnorm.core.config import require_memory
from cellnorm.core.errors import listing, warn
from cellnorm.methods.basics.approximate import CellPrior, approximate, place_cells
from cellnorm.methods.basics.design import rounded
from cellnorm.methods.basics.likelihood import Nodes
from cellnorm.methods.basics.posterior import Approximation, Draws
from cellnorm.methods.basics.problem import Problem

if TYPE_CHECKING:
    from collections.abc import Iterator

    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.methods.basics import Basics
    from cellnorm.methods.basics.approximate import Fit, Peak
    from cellnorm.methods.basics.design import Design

# Where "auto" stops sampling, which is at about a minute and 600 MB of draws.
_MOST_SAMPLED_VALUES = 10_000_000
_MOST_SAMPLED_COLUMNS = 50_000  # Cells, plus the genes of every group.
_VALUES_IN_MEMORY = 20_000_000
_LEAST_SAMPLE = 200  # Cells of each group, by default.
_ROOM_BELOW, _ROOM_ABOVE = 4.0, 1.5  # How far a log size factor may lie from its total's.


def chosen_inference(counts: Counts, design: Design, options: Basics) -> str:
    """Resolve "auto"."""
    if options.inference != "auto":
        return options.inference
    small = (
        counts.survey.n_detected.sum() * len(design.genes) / counts.survey.seen.sum()
        <= _MOST_SAMPLED_VALUES
    ) and _n_columns(design) <= _MOST_SAMPLED_COLUMNS
    return "mcmc" if small and options.n_cells is None else "approximate"


def sample_groups(counts: Counts, design: Design, options: Basics) -> list[Draws]:
    """Run a chain for each group."""
    from cellnorm.methods.basics.sampler import sample

    require_memory(
        8.0 * counts.survey.n_detected.sum() + 16.0 * options.n_draws * _n_columns(design),
        f"The counts with {options.n_draws:,} draws",
        'Pass inference="approximate", or lower `n_draws`, or choose genes with `mask_var`.',
    )
    if design.spikes is None and len(design.batches.categories) < 2:
        warn(
            "With no spike-ins and no replicates (`batch_key`), nothing but the priors separates "
            "technical from biological variation."
        )
    streams = np.random.default_rng(options.rng).spawn(len(design.members))
    problems = _problems(counts, design, design.members, options)
    posteriors = []
    for cells, problem, rng in zip(design.members, problems, streams, strict=True):
        batches = design.batches[cells].remove_unused_categories()
        codes = batches.codes.astype(np.int64)
        posteriors.append(
            Draws(
                cells=cells,
                genes=design.genes,
                n_detected=problem.likelihood.n_detected,
                batches=codes,
                batch_names=batches.categories.to_numpy(dtype=object),
                **sample(problem, codes, options.n_warmup, options.n_draws, rng),
            )
        )
    return posteriors


def approximate_groups(
    counts: Counts, design: Design, options: Basics
) -> tuple[list[Approximation], Array]:
    """Fit each group's genes to a bounded sample. Also return the sampled cells."""
    rng = np.random.default_rng(options.rng)
    samples = _samples(counts, design, options.n_cells, rng)
    fits, n_detected = [], []
    for problem in _problems(counts, design, samples, options):
        fits.append(approximate(problem))
        n_detected.append(problem.likelihood.n_detected)
    if not all(fit.converged for fit in fits):
        unsettled = design.groups.categories[[not fit.converged for fit in fits]]
        where = "" if options.groupby is None else f" in {listing(unsettled)}"
        warn(f'The approximation had not settled{where}. Check it with inference="mcmc".')
    u = _size_factors(counts, design, samples, fits)
    posteriors = []
    for cells, fit, detected in zip(design.members, fits, n_detected, strict=True):
        log_nu = None
        if design.spikes is not None:
            nu = replace(fit.prior, spikes=design.spikes.of(cells)).capture(u[0, cells])
            log_nu = np.array([np.log(nu), (nu * design.spikes.molecules) ** -0.5])
        places = {"cells": cells, "genes": design.genes, "n_detected": detected}
        seed = int(rng.integers(2**63))
        posteriors.append(Approximation.of(fit, u=u[:, cells], log_nu=log_nu, seed=seed, **places))
    return posteriors, np.concatenate(samples)


def _n_columns(design: Design) -> int:
    return sum(len(cells) + len(design.genes) for cells in design.members)


def _samples(
    counts: Counts, design: Design, n_cells: int | None, rng: np.random.Generator
) -> list[Array]:
    cells, least = np.concatenate(design.members), 2
    if n_cells is None:
        n_cells = int(_VALUES_IN_MEMORY / counts.survey.n_detected[cells].mean())
        least = _LEAST_SAMPLE
    if len(cells) <= n_cells:
        return design.members
    # Small groups stay whole, and the others share equally what is left.
    sizes = np.sort([len(members) for members in design.members])
    shares = (n_cells - (sizes.cumsum() - sizes)) // np.arange(len(sizes), 0, -1)
    most = max(shares[np.argmax(shares < sizes)], least)
    return [np.sort(rng.permutation(members)[:most]) for members in design.members]


def _problems(
    counts: Counts, design: Design, samples: list[Array], options: Basics
) -> Iterator[Problem]:
    whole = counts.select(design.genes).take(np.concatenate(samples))
    if counts.survey.fractional:
        whole = rounded(whole)
    first = 0
    for cells in samples:
        block = replace(whole.part(first, first + len(cells)), start=0)
        spikes = None if design.spikes is None else design.spikes.of(cells)
        yield Problem.of(block, spikes, regression=options.regression)
        first += len(cells)


@dataclass(frozen=True)
class _Unsampled:
    """A group's cells outside the sample, with all that places them."""

    cells: Array
    nodes: Nodes
    m: Array
    y: Array
    prior: CellPrior

    @classmethod
    def of(cls, cells: Array, fit: Fit, design: Design) -> Self:
        guesses = np.log(design.totals[cells] / np.exp(fit.m.mode).sum())
        nodes = Nodes(guesses.min() - _ROOM_BELOW, guesses.max() + _ROOM_ABOVE)
        spikes = None if design.spikes is None else design.spikes.of(cells)
        return cls(cells, nodes, fit.m.mode, fit.y.moments()[0], replace(fit.prior, spikes=spikes))


def _size_factors(counts: Counts, design: Design, samples: list[Array], fits: list[Fit]) -> Array:
    """Return the median and standard deviation of every log size factor."""
    u, rest = np.zeros((2, counts.n_cells)), []
    for members, cells, fit in zip(design.members, samples, fits, strict=True):
        u[:, cells] = _normal(fit.u)
        if len(cells) < len(members):
            rest.append(_Unsampled.of(np.setdiff1d(members, cells), fit, design))
    if rest:
        task = partial(_place_block, rest, counts.survey.fractional)
        placed = counts.select(design.genes).per_cell(task, "Fitting cells").T
        for group in rest:
            u[:, group.cells] = placed[:, group.cells]
    return u


def _place_block(groups: list[_Unsampled], fractional: bool, block: Block) -> Array:
    out = np.zeros((block.n_cells, 2))
    for group in groups:
        here = np.arange(*np.searchsorted(group.cells, [block.rows.start, block.rows.stop]))
        if not len(here):
            continue
        rows, prior = group.cells[here] - block.start, group.prior
        if prior.spikes is not None:
            prior = replace(prior, spikes=prior.spikes.of(here))
        cells = rounded(block.take(rows)) if fractional else block.take(rows)
        out[rows] = _normal(place_cells(cells, group.nodes, group.m, group.y, prior)).T
    return out


def _normal(peak: Peak) -> Array:
    return np.array([peak.median, np.sqrt(peak.variance)])
