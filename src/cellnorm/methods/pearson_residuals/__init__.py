"""Analytic Pearson residuals."""

from __future__ import annotations

from dataclasses import dataclass

from cellnorm.core.options import Column, Options


@dataclass(frozen=True, kw_only=True)
class PearsonResiduals(Options):
    """Take residuals from a model in which only depth differs between cells.

    The value is `(y - mu) / sqrt(mu + mu^2 / theta)`, where `mu` is the cell's total times the
    gene's share of all counts. The result is dense.

    Parameters
    ----------
    theta
        The inverse overdispersion, shared by all genes. Infinity gives a Poisson model.
    clip
        The largest absolute residual. By default, the square root of the number of cells.
    mask_var
        A boolean `var` column of the genes to write; they go to `obsm`. The fit uses all genes.
    """

    name = "pearson_residuals"
    title = "Pearson residuals"
    citation = "Lause, Berens and Kobak 2021, Genome Biology 22:258"

    theta: float = 100.0
    clip: float | None = None
    mask_var: Column | None = None

    def __post_init__(self) -> None:
        self.require_positive("theta", "clip", infinite=True)

    def dense_output(self) -> bool:
        return True

    def output_genes(self) -> Column | None:
        return self.mask_var
