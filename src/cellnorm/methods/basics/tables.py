"""A model's results as tables, group by group and with names."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.dataset import matches, positions
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.methods.basics import variability
from cellnorm.methods.basics.differences import Criteria, Group, compare
from cellnorm.methods.basics.model import BasicsModel, summary
from cellnorm.methods.basics.posterior import CELL_PARAMETERS, GENE_PARAMETERS
from cellnorm.methods.basics.trend import basis
from cellnorm.numerics.chains import effective_size

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from cellnorm.core.block import Array
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.methods.basics.posterior import Draws

    Result = tuple[dict[str, str], pd.DataFrame, list[dict[str, Any]]]

_PARAMETERS = (*GENE_PARAMETERS, *CELL_PARAMETERS, "theta", "beta", "sigma2")
_CURVE_POINTS = 200


def checked(model: object) -> BasicsModel:
    """Refuse anything but a BASiCS model."""
    if not isinstance(model, BasicsModel):
        given = getattr(model, "method", type(model).__name__)
        raise InputError(
            f'Expected the model that `cn.fit(adata, "basics")` returns, not {given!r}. An AnnData '
            "keeps no draws; `cn.tl.basics_annotate` writes a model's layer without a second fit."
        )
    return model


def names_of(model: BasicsModel, parameter: str, group: str | None) -> pd.Index[Any]:
    """Name the columns of a parameter's draws."""
    posterior = model.posterior(group)
    if parameter in GENE_PARAMETERS:
        return model.genes.index[posterior.genes]
    if parameter in CELL_PARAMETERS:
        return model.cells.index[posterior.cells]
    if parameter == "theta":
        return pd.Index(model.draws(group).batch_names)
    return pd.RangeIndex(getattr(posterior, parameter).shape[1]).astype(str)


def parameters(model: BasicsModel, group: str | None) -> pd.DataFrame:
    """Summarize every parameter."""
    results: list[Result] = []
    for label in _chosen(model, group):
        for parameter in _PARAMETERS:
            table = summary(model.posterior(label), parameter, model.offset(label))
            if table is not None:
                table.insert(0, "name", names_of(model, parameter, label))
                results.append(({"group": label, "parameter": parameter}, table, []))
    return _stacked(results).reset_index(drop=True)


def variable_genes(
    model: BasicsModel,
    group: str | None,
    by: str | None,
    high: float | None,
    low: float | None,
    rule: Rule,
) -> pd.DataFrame:
    """Call variable genes in one group, or in each."""
    by = by or ("quantile" if model.params["regression"] else "share")
    results: list[Result] = []
    for label in _chosen(model, group):
        draws = model.draws(label)
        table, calibrations = variability.variable_genes(draws, by, high, low, rule)
        fitted = model.gene_summaries(label).iloc[draws.genes]
        table = table.set_axis(fitted.index)
        for position, name in enumerate(("mu", "delta")):
            table.insert(position, name, fitted[name].to_numpy())
        if "epsilon" in table:
            table["epsilon"] = fitted["epsilon"].to_numpy()
        results.append(({"group": label}, table, calibrations))
    if by == "share":
        warn(variability.CAVEAT)
    return _stacked(results)


def variance(model: BasicsModel, group: str | None, *, per_batch: bool) -> pd.DataFrame:
    """Decompose the variance in one group, or in each."""
    results: list[Result] = []
    for label in _chosen(model, group):
        draws, genes = model.draws(label), names_of(model, "mu", label)
        if not per_batch or draws.batch_names is None:
            results.append(({"group": label}, variability.decompose(draws).set_axis(genes), []))
            continue
        for batch, name in enumerate(draws.batch_names):
            table = variability.decompose(draws, batch).set_axis(genes)
            results.append(({"group": label, "batch": name}, table, []))
    warn(variability.CAVEAT)
    return _stacked(results)


def within_model(
    model: BasicsModel,
    labels: Sequence[str] | None,
    genes: Sequence[str] | None,
    criteria: Criteria,
) -> pd.DataFrame:
    """Test each pair of a model's groups."""
    labels = model.groups if labels is None else _as_list(labels)
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise InputError(
            f"A test needs two or more different groups, and has {listing(labels)}. Fit with "
            "`groupby` (--groupby), or pass a second model."
        )
    _require_common_scale(criteria, model)
    groups = [Group(label, model.draws(label)) for label in labels]
    return _tested(combinations(groups, 2), names_of(model, "mu", labels[0]), genes, criteria)


def between_models(
    model: BasicsModel,
    other: BasicsModel,
    labels: Sequence[str] | None,
    genes: Sequence[str] | None,
    criteria: Criteria,
) -> pd.DataFrame:
    """Test two models of one group each, on the genes and the number of draws that they share."""
    labels = ["group1", "group2"] if labels is None else _as_list(labels)
    if len(labels) != 2 or labels[0] == labels[1]:
        raise InputError(f"`groups` must give the two models different labels, not {labels}.")
    if len(model.groups) > 1 or len(other.groups) > 1:
        raise InputError(
            "Two models are compared only if each has one group. Fit without `groupby`."
        )
    if model.params["regression"] != other.params["regression"]:
        raise InputError("Only one of the models has the regression. Fit both the same way.")
    _require_common_scale(criteria, model, other)
    names, other_names = names_of(model, "mu", None), names_of(other, "mu", None)
    found = matches(names, other_names)
    shared = np.flatnonzero(found >= 0)
    if not len(shared):
        raise InputError(
            f"The models share no gene: one has {listing(names, 3)}, and the other "
            f"{listing(other_names, 3)}. Name the genes alike."
        )
    if len(lone := names.symmetric_difference(other_names)):
        warn(
            f"{plural(len(lone), 'gene')} had counts in only one model, and can't be tested: "
            f"{listing(lone)}. A single fit with `groupby` tests them."
        )
    n_draws = min(model.params["n_draws"], other.params["n_draws"])
    first = Group(labels[0], _cut(model.draws(), n_draws, shared))
    second = Group(labels[1], _cut(other.draws(), n_draws, found[shared]))
    return _tested([(first, second)], names[shared], genes, criteria)


def trend_curve(model: BasicsModel, group: str | None, mu: pd.Series[Any]) -> pd.DataFrame | None:
    """Return the trend with its 95% interval, across the given means on the common scale."""
    draws = model.draws(group)
    if draws.beta is None or draws.centres is None or mu.empty:
        return None
    grid = np.geomspace(mu.min(), mu.max(), _CURVE_POINTS)
    curves = draws.beta @ basis(np.log(grid * model.offset(group)), draws.centres)
    lower, delta, upper = np.exp(np.quantile(curves, [0.025, 0.5, 0.975], axis=0))
    return pd.DataFrame({"mu": grid, "delta": delta, "lower": lower, "upper": upper})


def traces(
    model: BasicsModel, parameter: str, names: Sequence[str] | None, group: str | None, n_worst: int
) -> tuple[Array, list[str]]:
    """Return the draws of the named series, or of those that mixed worst, with their labels."""
    if model.params["inference"] != "mcmc":
        raise InputError('The approximate mode has no chain to trace. Fit with inference="mcmc".')
    draws = model.draws(group)
    drawn = [name for name in _PARAMETERS if getattr(draws, name) is not None]
    if parameter not in drawn:
        raise InputError(f"`parameter` must be one of {listing(drawn, 10)}, not {parameter!r}.")
    values, known = getattr(draws, parameter), names_of(model, parameter, group)
    if names is None:
        chosen = np.argsort(effective_size(values))[:n_worst]
    else:
        chosen = positions(pd.Index(_as_list(names)), known, "name", f"The fit of {parameter}")
    values = values[:, chosen]
    sizes = zip(known[chosen], effective_size(values), strict=True)
    return values, [f"{name} ({size:,.0f} effective draws)" for name, size in sizes]


def _chosen(model: BasicsModel, group: str | None) -> list[str]:
    return model.groups if group is None else [str(group)]


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _require_common_scale(criteria: Criteria, *models: BasicsModel) -> None:
    if criteria.offset == "none" and not all("spike_ins" in model.params for model in models):
        raise InputError(
            "A test with no offset needs spike-ins: without them, each group's means are on a "
            "scale of their own, which follows its sequencing depth. Keep the offset."
        )


def _cut(draws: Draws, n_draws: int, genes: Array) -> Draws:
    drawn = {name: getattr(draws, name) for name in GENE_PARAMETERS}
    kept = {name: values[:n_draws, genes] for name, values in drawn.items() if values is not None}
    return replace(draws, genes=draws.genes[genes], n_detected=draws.n_detected[genes], **kept)


def _tested(
    pairs: Iterable[tuple[Group, Group]],
    names: pd.Index[Any],
    genes: Sequence[str] | None,
    criteria: Criteria,
) -> pd.DataFrame:
    selected = np.ones(len(names), dtype=bool) if genes is None else names.isin(_as_list(genes))
    if not selected.any():
        raise InputError(f"`genes` names none of the fitted genes, which are {listing(names, 3)}.")
    if genes is not None and len(absent := pd.Index(_as_list(genes)).difference(names)):
        warn(f"`genes` names {plural(len(absent), 'gene')} with no fit: {listing(absent)}.")
    results: list[Result] = []
    for first, second in pairs:
        table, calibrations = compare(first, second, selected, criteria)
        labels = {"group_1": first.label, "group_2": second.label}
        results.append((labels, table.set_axis(names), calibrations))
    return _stacked(results)


def _stacked(results: list[Result]) -> pd.DataFrame:
    """Join tables, each after columns of its labels, and keep their calibrations in `attrs`."""
    stacked = pd.concat(table.assign(**labels)[[*labels, *table]] for labels, table, _ in results)
    if calibrations := [{**labels, **row} for labels, _, rows in results for row in rows]:
        stacked.attrs["calibration"] = calibrations
    return stacked.rename_axis("gene")
