"""The fits of the conditions, as the columns and tables that a model stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.methods.scnorm.across import N_BINS
from cellnorm.methods.scnorm.curves import MAX_DEGREE, Curve, basis

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.scnorm.search import ConditionFit

COEFFICIENTS = [f"c{i}" for i in range(MAX_DEGREE + 1)]


def numbered(column: str, n_conditions: int) -> list[str]:
    """Name a column of the genes for each condition."""
    return [column] if n_conditions == 1 else [f"{column}_{i + 1}" for i in range(n_conditions)]


def gene_columns(fits: list[ConditionFit], seen: Array) -> dict[str, Array]:
    """Return the columns of the genes, which are all in one bin."""
    return {
        **dict(zip(numbered("slope", len(fits)), (fit.slopes for fit in fits), strict=True)),
        **dict(zip(numbered("group", len(fits)), (fit.groups for fit in fits), strict=True)),
        "by_depth": seen & np.any([fit.groups == 0 for fit in fits], axis=0),
        "bin": seen.astype(np.int8),
    }


def info(
    names: list[str], depths: list[Array], fits: list[ConditionFit], threshold: float
) -> dict[str, Any]:
    """Return the tables of the conditions, their curves and their searches."""
    conditions, curves, search = [], [], []
    for name, own, fit in zip(names, depths, fits, strict=True):
        worst = float(np.abs(fit.modes[fit.k]).max())
        conditions.append(
            {
                "condition": name,
                "n_cells_fitted": len(own),
                "n_groups": fit.k,
                "converged": worst <= threshold,
                "largest_mode": worst,
                "unusable_share": fit.unusable,
                "lowest_log_depth": own[0],
                "highest_log_depth": own[-1],
            }
        )
        for group, curve in enumerate([_by_depth(own), *fit.curves]):
            factors = np.exp(basis(own, own[0], own[-1]) @ curve.coefficients)
            curves.append(
                {
                    "condition": name,
                    "group": group,
                    "n_genes": int(np.sum(fit.groups == group)),
                    "target_slope": curve.target,
                    "quantile": curve.quantile,
                    "degree": curve.degree,
                    "min_factor": factors.min(),
                    "max_factor": factors.max(),
                    **dict(zip(COEFFICIENTS, curve.coefficients, strict=True)),
                }
            )
        search += [
            {"condition": name, "n_groups": k, "bin": i + 1, "mode": mode}
            for k, modes in fit.modes.items()
            for i, mode in enumerate(modes)
        ]
    return {
        "conditions": pd.DataFrame(conditions),
        "curves": pd.DataFrame(curves),
        "search": pd.DataFrame(search),
        "across": np.ones((len(names), N_BINS)),
    }


def _by_depth(depths: Array) -> Curve:
    """Return the curve of a cell's total over the median total."""
    low, high = depths[[0, -1]]
    line = [(high + low) / 2 - np.log(np.median(np.exp(depths))), (high - low) / 2]
    return Curve(1.0, np.nan, 1, np.pad(line, (0, MAX_DEGREE - 1)))
