"""BASiCS: a Bayesian model of means, over-dispersions and size factors."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, ScalingOptions, Seed

_LEAST = {"n_draws": 20, "n_warmup": 20, "n_cells": 2}


@dataclass(frozen=True, kw_only=True)
class Basics(ScalingOptions):
    """Scale each cell by a factor from a Bayesian model of one homogeneous group of cells.

    The fit also gives each gene's mean and over-dispersion, with intervals. A model from `cn.fit`
    keeps the draws, from which `cn.tl` finds variable genes and tests between groups.

    Parameters
    ----------
    spike_ins
        A `var` column of the molecules of each spike-in that went into one cell, and missing or
        0 for other genes; or a Series of those amounts, by name. See `cn.tl.ercc_molecules`.
    batch_key
        An `obs` column of technical replicates. Each has its own technical over-dispersion.
    groupby
        An `obs` column of cell types or conditions. Each is fitted alone, and all are put on the
        scale of the largest.
    regression
        Fit a trend of over-dispersion on mean, which gives the residual over-dispersion.
    inference
        "mcmc" draws from the posterior. "approximate" is deterministic and far quicker, and gives
        no technical over-dispersion. "auto" draws for up to 10 million non-zero counts.
    n_draws
        The sweeps of the sampler that are kept.
    n_warmup
        The sweeps before them, in which it tunes itself.
    n_cells
        The most cells to which the approximate mode fits the genes; every cell gets a size factor.
        By default, as many as hold 20 million non-zero counts.
    mask_var
        A boolean `var` column of the genes to fit. Every gene is scaled.
    rng
        The seed.
    """

    name = "basics"
    title = "BASiCS"
    citation = (
        "Vallejos, Marioni and Richardson 2015, PLoS Computational Biology 11:e1004333; "
        "Eling et al. 2018, Cell Systems 7:284"
    )

    spike_ins: Column | None = None
    batch_key: Column | None = None
    groupby: Column | None = None
    regression: bool = True
    inference: Literal["auto", "mcmc", "approximate"] = "auto"
    n_draws: int = 1000
    n_warmup: int = 400
    n_cells: int | None = None
    mask_var: Column | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        self.require_choice("inference", ("auto", "mcmc", "approximate"))
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is None and name == "n_cells":
                continue
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"`{name}` must be a whole number from {least}, not {value!r}.")
        if self.inference == "mcmc" and self.n_cells is not None:
            raise InputError('`n_cells` needs inference="approximate": the sampler uses all cells.')
