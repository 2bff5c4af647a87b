"""Reading what `obs` says of each cell: its group, its covariates, and what to regress out."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.block import Array, Block
from cellnorm.core.errors import InputError, listing
from cellnorm.methods.sctransform.likelihood import centre_and_spread

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from cellnorm.core.dataset import Dataset

PERCENT_MITO = "percent_mito"
_MITOCHONDRIAL = r"(?:^|_)mt-"  # Human or mouse, after a genome's prefix if there is one.
_MOST_LEVELS = 500


def mitochondrial(var: pd.DataFrame) -> Array:
    """Find the mitochondrial genes by their names, or by a column of symbols."""
    named = [name for name in var if any(word in str(name).lower() for word in ("symbol", "name"))]
    for symbols in (var.index, *(var[name] for name in named)):
        found = np.asarray(symbols.astype(str).str.contains(_MITOCHONDRIAL, case=False, na=False))
        if found.any():
            return found.astype(bool)
    raise InputError(
        f'obs has no "{PERCENT_MITO}", and it can\'t be computed: no gene symbol starts with "MT-" '
        f'or "mt-". The genes are {listing(var.index, 3)}. Put the percentages in '
        f'obs["{PERCENT_MITO}"].'
    )


def read_terms(
    data: Dataset, covariates: Sequence[str], regressors: Sequence[str], mito: Array | None
) -> dict[str, Any]:
    """Return the cells' columns `covariate0`, ... and `regressor0`, ...

    With `mito`, a mask of genes, "percent_mito" is computed. Text and categories stay labels.
    """
    columns: dict[str, Any] = {}
    if mito is not None:
        sums = data.counts.per_cell(partial(Block.cell_totals, weights=mito))
        columns[PERCENT_MITO] = 100 * sums / np.where(data.counts.nonempty, data.counts.totals, 1)

    def read(name: str, option: str) -> Any:
        if name == PERCENT_MITO and mito is not None:
            return columns[PERCENT_MITO]
        column = data.column(name, option)
        if not pd.api.types.is_numeric_dtype(column):
            if option == "regress_out":
                return data.labels(name, option)
            raise InputError(
                f"`covariates` must be numbers, and {name!r} holds {column.dtype} values. "
                "Give categories to `batch_key` or `regress_out`."
            )
        if column.isna().any():  # Shares such as 0 / 0 are missing for empty cells.
            column = column.astype(float).where(data.counts.nonempty, 0.0)
        return data.numbers(column, option)

    columns |= {f"covariate{i}": read(name, "covariates") for i, name in enumerate(covariates)}
    columns |= {f"regressor{i}": read(name, "regress_out") for i, name in enumerate(regressors)}
    return columns


def covariate_matrix(cells: Any, n_cells: int, n_covariates: int) -> Array:
    """Return cells x covariates, from the columns that `read_terms` gave."""
    columns = [np.asarray(cells[f"covariate{i}"]) for i in range(n_covariates)]
    return np.column_stack([np.empty((n_cells, 0)), *columns])


def require_independent(covariates: Array, depths: Array, names: Sequence[str]) -> None:
    """Refuse covariates whose effects can't be told from those of depth or of each other."""
    terms = np.column_stack([np.log(depths), covariates])
    centres, spreads = centre_and_spread(terms)
    remainders = np.abs(np.diag(np.linalg.qr((terms - centres) / spreads, mode="r")))
    for name, remainder in zip(names, remainders[1:], strict=False):
        if remainder < 1e-5 * np.sqrt(len(terms)):
            raise InputError(
                f"The covariate {name!r} is constant, or follows from log depth and the other "
                "covariates. Leave it out: depth is always in the model."
            )


def describe_terms(cells: Mapping[str, Any], names: Sequence[str], included: Array) -> pd.DataFrame:
    """List the terms to regress out: the intercept, each number, and each label's indicator."""
    terms = [(-1, "", 0.0, 1.0)]
    for i, name in enumerate(names):
        values = cells[f"regressor{i}"]
        if not isinstance(values, pd.Categorical):
            (centre,), (spread,) = centre_and_spread(values[included, None])
            terms.append((i, "", centre, spread))
        elif len(values.categories) > min(_MOST_LEVELS, included.sum() / 2):
            raise InputError(
                f"`regress_out` ({name!r}) has {len(values.categories):,} labels, too many to "
                "regress out. If they are numbers, convert the column with `pandas.to_numeric`."
            )
        else:
            terms += [(i, level, np.nan, np.nan) for level in values.categories]
    table = pd.DataFrame(terms, columns=["regressor", "label", "centre", "spread"])
    return table.set_axis(table.index.astype(str))


def term_matrix(cells: Any, terms: pd.DataFrame, included: Array) -> Array:
    """Return cells x terms in float32, with rows of zeros for the cells not included."""
    matrix = np.ones((len(included), len(terms)), dtype=np.float32)
    for j, (i, label, centre, spread) in enumerate(terms.itertuples(index=False)):
        if i >= 0:
            values = cells[f"regressor{i}"]
            matrix[:, j] = values == label if np.isnan(centre) else (values - centre) / spread
    matrix[~included] = 0
    return matrix


def require_known(labels: Any, known: Any, option: str) -> None:
    """Refuse new cells with a label for which the model has no parameters."""
    if len(new := pd.Index(pd.unique(labels)).astype(str).difference(list(known))):
        raise InputError(
            f"`{option}` has values that the model was not fitted to: {listing(new)}. "
            f"It knows {listing(known)}. Fit a model that includes them."
        )
