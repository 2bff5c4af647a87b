"""The plots of BASiCS."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from matplotlib.axes import Axes

    from cellnorm.core.model import Model


_N_TRACES = 4


def basics_trend(model: Model, *, group: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each gene's over-dispersion against its mean, with the fitted trend.

    Parameters
    ----------
    model
        A BASiCS model.
    group
        Which of its groups, if it has several.
    ax
        The axes to draw on.
    """
    from cellnorm.figures.basics import draw_trend
    from cellnorm.methods.basics import tables

    fitted = tables.checked(model)
    genes = fitted.gene_summaries(group).dropna(subset="delta")
    return draw_trend(genes, tables.trend_curve(fitted, group, genes["mu"]), ax)


def basics_variable_genes(
    table: pd.DataFrame, *, group: str | None = None, n_labels: int = 8, ax: Axes | None = None
) -> Axes:
    """Draw the calls of highly and lowly variable genes against mean expression.

    Parameters
    ----------
    table
        What `cn.tl.basics_variable_genes` returned.
    group
        Which of its groups, if it has several.
    n_labels
        How many of the most variable genes to name, where there is room.
    ax
        The axes to draw on.
    """
    from cellnorm.figures.basics import draw_variable_genes

    _require(table, "highly_variable", "basics_variable_genes")
    rows, calibrations = _one(table, ["group"], None if group is None else [group], "group")
    return draw_variable_genes(rows, [row["cut"] for row in calibrations], n_labels, ax)


def basics_volcano(
    table: pd.DataFrame,
    test: Literal["mean", "dispersion", "residual"] = "mean",
    *,
    groups: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each gene's probability of a change against the size of the change.

    Parameters
    ----------
    table
        What `cn.tl.basics_test` returned.
    test
        Which of its tests.
    groups
        Which of its pairs, if it has several.
    ax
        The axes to draw on.
    """
    from cellnorm.figures.basics import draw_volcano

    _require(table, "mean_result", "basics_test")
    tests = [name.removesuffix("_result") for name in table if name.endswith("_result")]
    if test not in tests:
        raise InputError(f"`test` must be one of {listing(tests)}, not {test!r}.")
    rows, calibrations = _one(table, ["group_1", "group_2"], groups, "groups")
    return draw_volcano(rows, test, next((c for c in calibrations if c["test"] == test), None), ax)


def basics_traces(
    model: Model,
    parameter: str = "mu",
    names: Sequence[str] | None = None,
    *,
    group: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a parameter's draws in order. A chain that has mixed looks like noise, with no drift.

    Parameters
    ----------
    model
        A BASiCS model, fitted with `inference="mcmc"`.
    parameter
        "mu", "delta", "epsilon", "size_factor", "phi", "nu", "s", "theta", "beta" or "sigma2".
    names
        The genes, cells or batches to draw. By default, the four that mixed worst.
    group
        Which of the model's groups, if it has several. The draws are on the group's own scale.
    ax
        The axes to draw on.
    """
    from cellnorm.figures.basics import draw_traces
    from cellnorm.methods.basics import tables

    draws, labels = tables.traces(tables.checked(model), parameter, names, group, _N_TRACES)
    return draw_traces(draws, labels, parameter, ax)


def _require(table: pd.DataFrame, column: str, function: str) -> None:
    if column not in getattr(table, "columns", ()):
        raise InputError(f"Expected the table that `cn.tl.{function}` returns. Call that first.")


def _one(
    table: pd.DataFrame, columns: list[str], wanted: Sequence[str] | None, option: str
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Return the rows and the calibrations of one group or pair."""
    choices = table[columns].drop_duplicates().to_numpy().tolist()
    found = [c for c in choices if wanted is None or sorted(c) == sorted(map(str, wanted))]
    if len(found) != 1:
        names = (" and ".join(choice) for choice in choices)
        raise InputError(f"`{option}` must choose one of {listing(names, 20)}.")
    calibrations = table.attrs.get("calibration", [])
    return (
        table[(table[columns] == found[0]).all(axis=1).to_numpy()],
        [row for row in calibrations if [row[column] for column in columns] == found[0]],
    )
