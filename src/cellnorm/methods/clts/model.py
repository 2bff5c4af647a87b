"""One factor per sample, and with shift one constant."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnorm.core.errors import InputError, listing, warn
from cellnorm.core.model import ScalingModel
from cellnorm.core.scaling import Scaling
from cellnorm.core.transform import Transform
from cellnorm.methods.clts.lines import Lines, TypeSizes, fit_lines

if TYPE_CHECKING:
    from collections.abc import Mapping

    import pandas as pd

    from cellnorm.core.block import Array, Block
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.clts import Clts

_LEAST_SHARED = 0.8  # Of the cells, in clusters that span samples.


@dataclass(frozen=True)
class ShiftedScaling(Transform):
    """`y / s + d` in every entry, or its `log1p`. Both `s` and `d` are per cell."""

    size_factors: Array
    shifts: Array
    log: bool

    def fill(self, block: Block, out: Array) -> None:
        Scaling(self.size_factors).fill(block, out)
        out += self.shifts[block.rows, None].astype(np.float32)
        if self.log:
            np.log1p(out, out=out)


class CltsModel(ScalingModel):
    """`cells`: `size_factor`, `sample`, `cell_type` (or cluster), and with shift `shift`.

    `info`: the tables `samples` and `type_sizes`, and `shared_cells`, the share of cells whose
    type has `min_cells` cells both in their own sample and in another.
    """

    @classmethod
    def fit(cls, data: Dataset, options: Clts) -> Self:
        samples = data.labels(options.sample_key, "sample_key")
        types = _types(data, samples, options)
        sizes = TypeSizes.of(data.counts.totals, samples, types)
        lines = fit_lines(sizes, options)
        _require_links(lines, sizes, options)
        lines.report()
        shared = _shared_cells(sizes, options.min_cells)
        if len(sizes.samples) == 1:
            warn("There is one sample, so CLTS has no depth to remove: every factor is 1.")
        elif options.cell_type_key is None and shared < _LEAST_SHARED:
            warn(
                f"Only {shared:.0%} of the cells are in clusters that span samples, so the factors "
                "rest on few types. Pass `cell_type_key` if you have labels."
            )
        table = lines.samples.copy()
        if options.shift:
            offsets = table["intercept"] / table["slope"]
            table["shift"] = (offsets.max() - offsets) / data.counts.n_genes
            warn(
                "With shift the result is dense, and a zero gets a different value in each sample."
            )
        cells = {**_factors(table, samples, data.counts.nonempty), "cell_type": types}
        info = {"samples": table, "type_sizes": lines.pairs, "shared_cells": shared}
        return cls.build(data, options, cells=cells, info=info, used={"baseline": lines.baseline})

    def output(self) -> Transform:
        if "shift" not in self.cells:
            return super().output()
        return ShiftedScaling(self.size_factors, self.cells["shift"].to_numpy(), self.logged)

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        samples = data.labels(self.column("sample_key"), "sample_key")
        if len(new := samples.categories.difference(self.info["samples"].index)):
            raise InputError(
                f"The model has no factor for the samples {listing(new)}. Fit it to the old and "
                "the new samples together."
            )
        return _factors(self.info["samples"], samples, data.counts.nonempty)


def _types(data: Dataset, samples: pd.Categorical, options: Clts) -> pd.Categorical:
    if options.cell_type_key is not None:
        return data.labels(options.cell_type_key, "cell_type_key")
    from cellnorm.reduction.joint_clusters import joint_clusters

    codes = joint_clusters(data.counts, samples.codes, np.random.default_rng(options.rng))
    return data.labels(codes, "cell_type_key")


def _require_links(lines: Lines, sizes: TypeSizes, options: Clts) -> None:
    apart = lines.linked("none").intersection(sizes.samples[sizes.n_cells.any(axis=1)])
    if len(apart):
        lack = "fewer than two cell types, which shift needs," if options.shift else "no cell type"
        raise InputError(
            f"The samples {listing(apart)} share {lack} with the baseline {lines.baseline!r} or "
            "any sample linked to it, so their depth can't be told from their cells' size. Use "
            "coarser labels, or normalize them apart."
        )


def _shared_cells(sizes: TypeSizes, min_cells: int) -> float:
    enough = sizes.n_cells >= min_cells
    return float(sizes.n_cells[enough & (enough.sum(axis=0) > 1)].sum() / sizes.n_cells.sum())


def _factors(table: pd.DataFrame, samples: pd.Categorical, nonempty: Array) -> dict[str, Any]:
    own = table.loc[samples.categories]
    columns = {"size_factor": np.where(nonempty, own["slope"].to_numpy()[samples.codes], 1.0)}
    if "shift" in own:
        columns["shift"] = np.where(nonempty, own["shift"].to_numpy()[samples.codes], 0.0)
    return {**columns, "sample": samples}
