"""Fitting each group, putting the groups on one scale, and the tables of the result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.core.model import ScalingModel
from cellnorm.core.parallel import serial_blas
from cellnorm.core.scaling import Scaling
from cellnorm.core.transform import PatternTransform, Transform
from cellnorm.methods.basics.design import Design
from cellnorm.methods.basics.inference import approximate_groups, chosen_inference, sample_groups
from cellnorm.methods.basics.posterior import (
    CELL_PARAMETERS,
    GENE_PARAMETERS,
    Approximation,
    Draws,
    offset,
)
from cellnorm.numerics.chains import LEAST_ESS, MOST_RHAT

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cellnorm.core.block import Array, Block
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.basics import Basics

_DIAGNOSED = (*GENE_PARAMETERS, "size_factor")
_SUFFIXES = {"median": "", "lower": "_lower", "upper": "_upper", "ess": "_ess", "rhat": "_rhat"}
_UNMIXED_SHARE = 0.01  # Fewer than this fail the guides by chance, or by a heavy tail.


class BasicsModel(ScalingModel):
    """`cells` and `genes` summarize the posterior; `bulky` holds it, group by group."""

    gene_specific = True
    no_new_cells = "the size factors and the genes' means have one joint posterior"

    @classmethod
    def fit(cls, data: Dataset, options: Basics) -> Self:
        design = Design.of(data, options)
        inference = chosen_inference(data.counts, design, options)
        posteriors: Sequence[Draws | Approximation]
        with serial_blas():
            if inference == "mcmc":
                posteriors = sample_groups(data.counts, design, options)
                used = np.concatenate(design.members)
            else:
                posteriors, used = approximate_groups(data.counts, design, options)
        largest = posteriors[int(np.argmax([len(members) for members in design.members]))]
        offsets = [1.0 if p is largest else offset(p, largest) for p in posteriors]
        tables = list(map(_summaries, posteriors, offsets))

        cells = _cell_columns(posteriors, tables, len(data.obs))
        cells["fitted"] = np.isin(np.arange(len(data.obs)), used)
        genes = _gene_columns(tables, design, grouped=options.groupby is not None)
        groups = pd.DataFrame(
            {
                "group": design.groups.categories.to_numpy(dtype=object),
                "n_cells": [len(members) for members in design.members],
                "offset": offsets,
            },
            index=[f"group{i + 1}" for i in range(len(offsets))],
        )
        info: dict[str, Any] = {"groups": groups}
        if options.groupby is not None:
            cells["group"] = design.groups
        if design.spikes is not None:
            genes["spike_in"] = design.is_spike
            info["spike_in_molecules"] = design.spikes.molecules
        if inference == "mcmc":
            info["mixing"] = _mixing(tables)
        bulky = {key: p.record() for key, p in zip(groups.index, posteriors, strict=True)}
        used_options = {"inference": inference}
        return cls.build(
            data, options, cells=cells, genes=genes, info=info, bulky=bulky, used=used_options
        )

    def output(self) -> Transform:
        if "spike_in" not in self.genes:
            return super().output()
        nu = self.cells["nu"].fillna(1.0).to_numpy()
        scaling = Scaling(self.size_factors, self.logged)
        return _SpikedScaling(scaling, nu, self.genes["spike_in"].to_numpy(dtype=bool))

    def select(self, genes: Array) -> Self:
        whole = np.array_equal(genes, np.arange(len(self.genes)))
        return self if whole else replace(super().select(genes), bulky={})

    @property
    def groups(self) -> list[str]:
        """The labels of the groups. Without `groupby`, the one group is "all"."""
        return list(self.info["groups"]["group"])

    def posterior(self, group: str | None = None) -> Draws | Approximation:
        """Return a group's posterior, as it is stored."""
        if (key := self._row(group).name) not in self.bulky:
            raise InputError('This model has no draws. Get one from `cn.fit(adata, "basics")`.')
        record = self.bulky[key]
        return Draws(**record) if self.params["inference"] == "mcmc" else Approximation(**record)

    def draws(self, group: str | None = None) -> Draws:
        """Return a group's draws, on its own scale: divide mu by `offset` for the common one."""
        posterior = self.posterior(group)
        if isinstance(posterior, Draws):
            return posterior
        with serial_blas():
            return posterior.draws(self.params["n_draws"])

    def gene_summaries(self, group: str | None = None) -> pd.DataFrame:
        """Return a group's columns of `genes`, without their prefix."""
        row = self._row(group)
        prefix = f"{row.name}_" if "groupby" in self.params else ""
        return self.genes.filter(regex=f"^{prefix}").rename(columns=lambda c: c[len(prefix) :])

    def offset(self, group: str | None = None) -> float:
        """Return the factor by which a group's own means exceed those on the common scale."""
        return float(self._row(group)["offset"])

    def _row(self, group: str | None) -> pd.Series[Any]:
        if group is None and len(self.groups) == 1:
            return self.info["groups"].iloc[0]
        if str(group) not in self.groups:
            raise InputError(f"`group` must be one of {listing(self.groups, 20)}, not {group!r}.")
        return self.info["groups"].iloc[self.groups.index(str(group))]


@dataclass(frozen=True)
class _SpikedScaling(PatternTransform):
    """Spike-ins owe nothing to a cell's mRNA content, so they are divided by nu alone."""

    scaling: Scaling
    nu: Array
    is_spike: Array

    def fill_stored(self, block: Block, out: Array) -> None:
        self.scaling.fill_stored(block, out)
        stored = np.flatnonzero(self.is_spike[block.indices])
        cells = np.searchsorted(block.indptr, stored, side="right") - 1
        values = block.data[stored] / self.nu[block.rows][cells]
        out[stored] = np.log1p(values) if self.scaling.log else values


def summary(
    posterior: Draws | Approximation, parameter: str, scale: float, *, diagnose: bool = True
) -> pd.DataFrame | None:
    """Summarize a parameter on the common scale, or give `None` if the model lacks it."""
    table = posterior.summary(parameter, diagnose=diagnose)
    if table is None:
        return None
    if parameter == "mu":
        table[["median", "lower", "upper"]] /= scale
    elif parameter == "size_factor" or parameter in (("phi",) if posterior.spiked else ("nu", "s")):
        table[["median", "lower", "upper"]] *= scale
    if parameter in GENE_PARAMETERS:
        table.loc[posterior.blank(parameter)] = np.nan
    return table


def _summaries(posterior: Draws | Approximation, scale: float) -> dict[str, pd.DataFrame]:
    tables = {
        name: summary(posterior, name, scale, diagnose=name in _DIAGNOSED)
        for name in (*GENE_PARAMETERS, *CELL_PARAMETERS)
    }
    return {name: table for name, table in tables.items() if table is not None}


def _columns(tables: dict[str, pd.DataFrame], names: Sequence[str]) -> dict[str, Array]:
    return {
        f"{name}{suffix}": tables[name][column].to_numpy()
        for name in names
        for column, suffix in _SUFFIXES.items()
        if column in tables.get(name, ())
    }


def _cell_columns(
    posteriors: Sequence[Draws | Approximation], tables: list[dict[str, pd.DataFrame]], n_cells: int
) -> dict[str, Any]:
    # Without spike-ins, nu is the size factor.
    names = CELL_PARAMETERS if "phi" in tables[0] else ("size_factor", "s")
    columns = {"size_factor": np.ones(n_cells)}
    for posterior, summaries in zip(posteriors, tables, strict=True):
        for name, values in _columns(summaries, names).items():
            columns.setdefault(name, np.full(n_cells, np.nan))[posterior.cells] = values
    return columns


def _gene_columns(
    tables: list[dict[str, pd.DataFrame]], design: Design, *, grouped: bool
) -> dict[str, Any]:
    columns = {}
    for i, summaries in enumerate(tables):
        for name, values in _columns(summaries, GENE_PARAMETERS).items():
            column = np.where(design.empty_genes & (name == "mu"), 0.0, np.nan)
            column[design.genes] = values
            columns[f"group{i + 1}_{name}" if grouped else name] = column
    return columns


def _mixing(tables: list[dict[str, pd.DataFrame]]) -> pd.DataFrame:
    """Tabulate the diagnostics of each kind of parameter, and warn if they are poor."""
    rows = {}
    for name in (name for name in _DIAGNOSED if name in tables[0]):
        table = pd.concat([summaries[name] for summaries in tables]).dropna(subset="median")
        unmixed = ~((table["ess"] >= LEAST_ESS) & (table["rhat"] <= MOST_RHAT))
        rows[name] = {
            "median_ess": table["ess"].median(),
            "least_ess": table["ess"].min(),
            "most_rhat": table["rhat"].max(),
            "unmixed_share": unmixed.mean(),
        }
    mixing = pd.DataFrame.from_dict(rows, orient="index")
    shares = mixing["unmixed_share"]
    if poor := [f"{s:.0%} of {name}" for name, s in shares.items() if s > _UNMIXED_SHARE]:
        warn(
            f"The chain has not mixed: {', '.join(poor)} have an effective sample size under "
            f"{LEAST_ESS} or an R-hat over {MOST_RHAT}. Raise `n_draws` and `n_warmup`, or leave "
            "out rarely detected genes with `mask_var`."
        )
    return mixing
