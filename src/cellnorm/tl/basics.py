"""What a BASiCS model says: variable genes, tests between groups, and denoised rates.

The model comes from `cn.fit(adata, "basics")` or `cn.load_model`, as an AnnData keeps no draws.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    import pandas as pd
    from anndata import AnnData

    from cellnorm.core.model import Model
    from cellnorm.core.options import Column


_LOG2_FOLD = 0.5849625007211562  # Of 1.5.
_LOG_FOLD = 0.4054651081081644


def basics_variable_genes(
    model: Model,
    *,
    group: str | None = None,
    by: Literal["quantile", "epsilon", "share"] | None = None,
    high: float | None = None,
    low: float | None = None,
    efdr: float | None = 0.1,
    min_probability: float = 2 / 3,
    strict: bool = False,
) -> pd.DataFrame:
    """Call highly and lowly variable genes, at an expected false discovery rate.

    Parameters
    ----------
    model
        A BASiCS model.
    group
        One of the model's groups. By default, each in turn.
    by
        What `high` and `low` cut: "quantile" of the genes' residual over-dispersion (0.9 and
        0.1; the default), "epsilon" for that residual itself (plus and minus log 1.5), or the
        biological "share" of variance (0.6 and 0.4; the default without the regression).
    high, low
        The cuts.
    efdr
        The target rate. `None` calls every gene beyond `min_probability`.
    min_probability
        The least posterior probability of a call.
    strict
        Never exceed `efdr`. By default the nearest rate that the genes allow is taken.

    Returns
    -------
    A row for each fitted gene and `group`: `mu`, `delta`, `epsilon` or `biological_share`,
    `high_probability`, `highly_variable`, `low_probability` and `lowly_variable`.
    `attrs["calibration"]` lists each cut and threshold, with the error rates reached.
    """
    from cellnorm.methods.basics import tables
    from cellnorm.methods.basics.calls import Rule

    rule = Rule(efdr, min_probability, strict)
    return tables.variable_genes(tables.checked(model), group, by, high, low, rule)


def basics_variance(
    model: Model, *, group: str | None = None, per_batch: bool = False
) -> pd.DataFrame:
    """Split each gene's variance into `biological`, `technical` and `shot_noise` shares.

    The technical share is decided by a prior more than by the data: it moves with the assumed
    spike-in amounts, and sinks to 0 without spike-ins. A warning says so at each call.

    Parameters
    ----------
    model
        A BASiCS model, fitted with `inference="mcmc"`.
    group
        One of the model's groups. By default, each in turn.
    per_batch
        Give rows for each `batch`, and not for all cells.
    """
    from cellnorm.methods.basics import tables

    return tables.variance(tables.checked(model), group, per_batch=per_batch)


def basics_test(
    model: Model,
    other: Model | None = None,
    *,
    groups: Sequence[str] | None = None,
    genes: Sequence[str] | None = None,
    mean_tolerance: float = _LOG2_FOLD,
    dispersion_tolerance: float = _LOG2_FOLD,
    residual_tolerance: float = _LOG_FOLD,
    offset: Literal["ratios", "medians", "none"] = "ratios",
    efdr: float | None = 0.05,
    min_probability: float = 2 / 3,
    strict: bool = False,
    min_ess: float = 100,
    max_q_value: float = 0.05,
) -> pd.DataFrame:
    """Test genes for changes in mean, over-dispersion and residual over-dispersion.

    Parameters
    ----------
    model
        A BASiCS model, fitted with `groupby` unless there is an `other`.
    other
        A second model, for two groups that were fitted apart.
    groups
        The groups of which each pair is tested, in this order; by default all. With `other`,
        the two labels to use.
    genes
        The names of the genes to test. By default, all.
    mean_tolerance, dispersion_tolerance
        The log2 fold change that a difference must exceed. By default, that of 1.5.
    residual_tolerance
        The same for the residual over-dispersion, as a natural log.
    offset
        How the overall change in expression is removed: by the median of the genes' "ratios", or
        by the ratio of "medians", as published. "none" keeps the change that spike-ins measured.
    efdr
        The target false discovery rate of each test of each pair.
    min_probability
        The least posterior probability of a call.
    strict
        Never exceed `efdr`. By default the nearest rate that the genes allow is taken.
    min_ess
        Genes with no more effective draws than this are not tested.
    max_q_value
        A called change must also differ from 0 at this Benjamini-Hochberg level. 1 gives the
        published rule, which calls many sparse genes between two halves of one sample.

    Returns
    -------
    A row for each gene and pair, `group_1` against `group_2`. For `mean`, `dispersion` and
    `residual`, the columns end in `_1`, `_2`, `_overall`, `_log2_fold_change` and `_fold_change`
    (`residual_difference`), `_probability`, `_q_value` and `_result`. A result is the higher
    group's label and "+", "NoDiff", or why the gene was excluded. `attrs["calibration"]` lists
    each test's threshold and offset, with the error rates reached.
    """
    from cellnorm.methods.basics import tables
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.methods.basics.differences import TESTS, Criteria

    tolerances = mean_tolerance, dispersion_tolerance, residual_tolerance
    rule = Rule(efdr, min_probability, strict)
    criteria = Criteria(
        dict(zip(TESTS, tolerances, strict=True)), rule, offset, min_ess, max_q_value
    )
    if other is None:
        return tables.within_model(tables.checked(model), groups, genes, criteria)
    return tables.between_models(
        tables.checked(model), tables.checked(other), groups, genes, criteria
    )


def basics_summary(model: Model, *, group: str | None = None) -> pd.DataFrame:
    """Tabulate every parameter, on the groups' common scale.

    Returns
    -------
    The columns `group`, `parameter`, `name`, `median`, and `lower` and `upper` for the 95%
    interval. A chain adds the effective sample size `ess`, Geweke's z as `geweke`, and `rhat`.
    """
    from cellnorm.methods.basics import tables

    return tables.parameters(tables.checked(model), group)


def basics_rates(
    adata: AnnData,
    model: Model,
    *,
    mask_var: Column | None = None,
    layer: str | None = None,
    propensities: bool = False,
) -> Any:
    """Compute denoised rates: each cell's expression, shrunk towards its group's mean.

    Parameters
    ----------
    adata
        The counts of cells that the model was fitted to.
    model
        A BASiCS model.
    mask_var
        A boolean `var` column of the genes wanted. By default, all.
    layer
        Where the counts are. By default, where the fit found them.
    propensities
        Divide each rate by the gene's mean.

    Returns
    -------
    A dense float32 matrix, cells x genes. Spike-ins, and whatever else was not fitted, are 0.
    """
    from cellnorm.core.dataset import matches, positions
    from cellnorm.methods.basics.rates import GroupRates, Rates
    from cellnorm.methods.basics.tables import checked
    from cellnorm.pp.reduce import fitted_data

    fitted = checked(model)
    data, _ = fitted_data(adata, fitted, layer)
    chosen = data.genes(mask_var, "mask_var")
    data.counts.check_room(len(chosen))
    cells = matches(data.obs.index, fitted.cells.index)
    genes = positions(data.var.index, fitted.genes.index, "gene", "The model")[chosen]
    groups = [
        GroupRates.of(fitted.draws(g), cells, genes, None if propensities else fitted.offset(g))
        for g in fitted.groups
    ]
    return data.counts.select(chosen).apply(Rates(groups))


def basics_annotate(
    adata: AnnData, model: Model, *, key_added: str = "basics", layer: str | None = None
) -> None:
    """Write what `cn.pp.basics` would, from a model that is already fitted.

    `layer` says where the counts are; by default, where the fit found them.
    """
    from cellnorm.methods.basics.tables import checked
    from cellnorm.pp.annotations import annotate, check_key
    from cellnorm.pp.reduce import fitted_data

    data, matched = fitted_data(adata, checked(model), layer)
    check_key(adata, key_added, matched.params.get("layer"))
    annotate(adata, key_added, matched, data.counts.apply(matched.output()))


def ercc_molecules(
    table: str | PathLike[str] | pd.DataFrame | pd.Series[Any],
    *,
    dilution: float,
    volume: float,
    mix: int = 1,
    column: str | None = None,
) -> pd.Series[Any]:
    """Compute the molecules of each ERCC spike-in that went into one cell.

    Parameters
    ----------
    table
        The manufacturer's table of concentrations in attomoles per microlitre, as a file or a
        DataFrame; or a Series of them, by name.
    dilution
        The share of the mix in what was added: 2e-5 for 1:50,000.
    volume
        The microlitres of diluted mix that went into each cell's well.
    mix
        Which mix was used: 1 or 2.
    column
        The title of the column of concentrations, if it is not found.

    Returns
    -------
    Molecules by name, to pass as `spike_ins` or to assign to a column of `var`.
    """
    import pandas as pd

    from cellnorm import io
    from cellnorm.methods.basics import ercc

    if not isinstance(table, pd.DataFrame | pd.Series):
        table = io.read_table(table)
    if isinstance(table, pd.DataFrame):
        table = ercc.concentrations_in(table, mix, column)
    return ercc.molecules(table, dilution, volume)
