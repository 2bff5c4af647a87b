"""SCTransform: regularized negative-binomial regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from cellnorm.core.errors import InputError
from cellnorm.core.options import Column, Options, Seed

Flavor = Literal["v2", "v1"]
Output = Literal["residuals", "corrected_counts", "log_corrected", "adjusted"]


@dataclass(frozen=True, kw_only=True)
class Sctransform(Options):
    """Regress each gene's UMI counts on depth, sharing parameters among genes of like abundance.

    The residuals of that negative-binomial model choose variable genes and go into PCA. Turned
    back into counts at one depth, they serve for marker tests and plots.

    Parameters
    ----------
    flavor
        "v2", Seurat 5's default, holds counts proportional to depth. "v1" fits a slope.
    output
        The values to write: "residuals" (dense), "corrected_counts", their log1p
        "log_corrected", or "adjusted", which is `y / s^slope`. That needs fitted slopes, so it
        always uses v1. Variable genes and PCA come from the residuals in every case.
    n_cells
        How many cells to draw for the regressions. None (0 on the command line) uses all.
    n_genes
        How many genes to draw for the regressions. None (0 on the command line) uses all.
    min_cells
        Genes seen in fewer cells are flagged as not fitted, and their residuals are 0.
    size_factors
        An `obs` column to use as depth in place of the totals, such as "scran_size_factor".
    sample_key
        An `obs` column of samples, each of which gets a model of its own. Counts are corrected
        to the lowest of the samples' median depths.
    batch_key
        An `obs` column of batches, each with its own intercepts and slopes in one model.
    covariates
        Numeric `obs` columns to add to the regression (`latent_var` in R).
    regress_out
        `obs` columns whose linear effect is removed from the clipped residuals
        (`vars.to.regress` in Seurat). "percent_mito" is computed if `obs` lacks it.
    clip
        The largest absolute residual. By default `sqrt(cells / 30)`, as in Seurat.
    center
        Subtract each gene's mean residual, as Seurat does. `regress_out` always does.
    scale
        Centre each gene's residuals, and divide them by their standard deviation.
    min_variance
        The floor under the model's variance. By default 0 in v1, and in v2 the square of a fifth
        of the median non-zero count.
    target_sum
        The total to which counts are corrected. By default, the median.
    bw_adjust
        The factor that widens the bandwidth with which parameters are smoothed.
    mask_var
        A boolean `var` column of the genes to write; they go to `obsm`. The fit uses all genes.
    rng
        The seed for drawing cells and genes.
    """

    name = "sctransform"
    title = "SCTransform"
    citation = (
        "Hafemeister and Satija 2019, Genome Biology 20:296; "
        "Choudhary and Satija 2022, Genome Biology 23:27"
    )
    command_defaults: ClassVar[dict[str, Any]] = {
        "output": "log_corrected",
        "n_top_genes": 3000,
        "n_comps": 50,
        "keep_features": True,
    }

    flavor: Flavor = "v2"
    output: Output = "residuals"
    n_cells: int | None = 5000
    n_genes: int | None = 2000
    min_cells: int = 5
    size_factors: Column | None = None
    sample_key: Column | None = None
    batch_key: Column | None = None
    covariates: Sequence[str] | None = None
    regress_out: Sequence[str] | None = None
    clip: float | None = None
    center: bool = False
    scale: bool = False
    min_variance: float | None = None
    target_sum: float | None = None
    bw_adjust: float = 3.0
    mask_var: Column | None = None
    rng: Seed = 0

    def __post_init__(self) -> None:
        self.require_choice("flavor", get_args(Flavor))
        self.require_choice("output", get_args(Output))
        self.require_positive("clip", infinite=True)
        self.require_positive("min_cells", "target_sum", "bw_adjust")
        self.require_positive(
            *(name for name in ("n_cells", "n_genes", "min_variance") if getattr(self, name))
        )
        self.require_one_of("sample_key", "batch_key")
        for name in ("n_cells", "n_genes", "min_cells"):
            if (getattr(self, name) or 0) % 1:
                raise InputError(f"`{name}` must be a whole number, not {getattr(self, name)}.")
        for name in ("covariates", "regress_out"):
            object.__setattr__(self, name, _column_names(getattr(self, name), name))
        if self.output == "adjusted":
            object.__setattr__(self, "flavor", "v1")

    def dense_output(self) -> bool:
        return self.output == "residuals"

    def output_genes(self) -> Column | None:
        return self.mask_var


def _column_names(given: Any, option: str) -> list[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"`{option}` takes names of obs columns. Put the values in obs first.")
    return list(dict.fromkeys(map(str, names))) or None
