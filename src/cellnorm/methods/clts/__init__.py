"""CLTS: counts based on linearized transcriptome size."""

from __future__ import annotations

from dataclasses import dataclass

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, ScalingOptions, Seed


@dataclass(frozen=True, kw_only=True)
class Clts(ScalingOptions):
    """Remove depth differences between samples, and keep size differences between cell types.

    All cells of a sample share one factor, found by comparing the mean total of each type with
    that of the same type in a baseline sample. No sample or cell is dropped.

    Parameters
    ----------
    sample_key
        The `obs` column of samples. Required.
    cell_type_key
        The `obs` column of cell types. By default, clusters that span the samples are found first.
    baseline
        The sample whose depth the others take. By default, the one that agrees with most others.
    shift
        Fit a line with an intercept, and add a constant to each sample. The result is dense.
    min_cells
        The cells that a type needs in a sample for its size there to be used.
    max_deviation
        A type whose size ratio is this many times from the sample's median ratio is left out of
        the fit.
    min_correlation
        From this correlation of their type sizes, two samples agree when the baseline is chosen.
    rng
        The seed for finding clusters.
    """

    name = "clts"
    title = "CLTS"
    citation = "Lu et al. 2025, Nature Communications 16:1246"

    sample_key: Column | None = None
    cell_type_key: Column | None = None
    baseline: str | None = None
    shift: bool = False
    min_cells: int = 10
    max_deviation: float = 1.5
    min_correlation: float = 0.95
    rng: Seed = 0

    def __post_init__(self) -> None:
        if self.sample_key is None:
            raise InputError(
                "CLTS compares samples, so it needs `sample_key` (--sample-key). Name the obs "
                "column that says which sample each cell is from."
            )
        self.require_positive("min_cells")
        self.require_positive("max_deviation", infinite=True)
        if self.max_deviation <= 1:
            raise InputError(f"`max_deviation` must be above 1, not {self.max_deviation}.")

    def dense_output(self) -> bool:
        return self.shift
