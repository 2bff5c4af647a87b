"""Fitting each condition, and joining the fits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.model import Model
from cellnorm.core.parallel import serial_blas
from cellnorm.core.provenance import TOTAL
from cellnorm.methods.scnorm import across, tables
from cellnorm.methods.scnorm.scaling import GroupScaling
from cellnorm.methods.scnorm.search import ConditionFit, fit_condition
from cellnorm.methods.spike_ins import spike_in_mask
from cellnorm.numerics.gene_slopes import GeneValues, depth_sample, expression_bins

if TYPE_CHECKING:
    from cellnorm.core.block import Array, Block
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.methods.scnorm import Scnorm

_ONLY_CONDITION = "all"
_SPARSE = 0.2  # From this share of the counts without a usable slope, a warning is given.


@dataclass(frozen=True)
class _Condition:
    """What messages call a condition, its `n_groups`, and the totals of its sampled cells."""

    subject: str
    k: int | None
    totals: Array


class ScnormModel(Model):
    """`cells`: `condition`. `genes`: `slope`, `group`, `by_depth` and `bin`.

    With several conditions, `slope` and `group` end in the condition's number. `info` holds the
    tables `conditions`, `curves` and `search`, and `across`, the factors of conditions x bins.
    """

    @classmethod
    def fit(cls, data: Dataset, options: Scnorm) -> Self:
        counts, labels = data.counts, _labels(data, options.condition_key)
        spike_ins = spike_in_mask(data, options.spike_ins)
        rng = np.random.default_rng(options.rng)
        names = list(labels[counts.nonempty].remove_unused_categories().categories)
        draw = partial(
            depth_sample,
            totals=counts.totals,
            names=data.obs.index,
            n_cells=int(options.n_cells),
            rng=rng,
        )
        samples = [draw(np.flatnonzero((labels == name) & counts.nonempty)) for name in names]
        conditions = [
            _condition(name, counts.totals[sample], options)
            for name, sample in zip(names, samples, strict=True)
        ]
        # Columns given as values would travel to every worker.
        task = partial(_fit_one, conditions, replace(options, condition_key=None, spike_ins=None))
        fits = list(counts.map_groups(task, samples, "Fitting conditions"))
        for condition, fit in zip(conditions, fits, strict=True):
            _report(condition, fit, options)

        depths = [np.log(condition.totals) for condition in conditions]
        genes = tables.gene_columns(fits, counts.survey.seen)
        info = tables.info(names, depths, fits, options.threshold)
        model = cls.build(data, options, cells={"condition": labels}, genes=genes, info=info)
        if len(names) > 1:
            sample = draw(np.flatnonzero(counts.nonempty))
            return model._joined(counts, sample, spike_ins, options.count_zeros)
        if spike_ins is not None:
            warn("`spike_ins` only put conditions on one scale, so with one they have no effect.")
        return model

    def output(self) -> GroupScaling:
        conditions, curves = self.info["conditions"], self.info["curves"]
        names = pd.Index(conditions["condition"])
        at = names.get_indexer(curves["condition"]), curves["group"].to_numpy()
        slopes = np.zeros((len(names), at[1].max() + 1))
        coefficients = np.zeros((*slopes.shape, len(tables.COEFFICIENTS)))
        slopes[at], coefficients[at] = curves["target_slope"], curves[tables.COEFFICIENTS]
        labels = pd.Categorical(self.cells["condition"])
        codes = names.get_indexer(labels.categories)[labels.codes]
        totals = self.cells[TOTAL].to_numpy()
        if (unknown := (codes < 0) & (totals > 0)).any():
            raise InputError(
                f"The model was not fitted to the conditions {listing(labels[unknown].unique())}; "
                f"it has {listing(names)}. Fit it to all the cells, under the labels they now have."
            )
        return GroupScaling(
            totals,
            np.maximum(codes, 0),
            self.genes[tables.numbered("group", len(names))].to_numpy().T,
            np.maximum(self.genes["bin"].to_numpy() - 1, 0),
            conditions[["lowest_log_depth", "highest_log_depth"]].to_numpy(),
            coefficients,
            slopes,
            self.info["across"],
            self.logged,
        )

    def ranking(self, counts: Counts, batches: Array) -> GroupScaling:
        return replace(self.output(), log=False)

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        key = self.column("condition_key") if "condition_key" in self.params else None
        return {"condition": _labels(data, key)}

    def scale_factors(self, genes: Any = None) -> pd.DataFrame:
        """Return what divides the counts of the named genes, or of all, as cells x genes."""
        model = self
        if genes is not None:
            wanted = [genes] if isinstance(genes, str) else list(genes)
            if absent := [name for name in wanted if name not in self.genes.index]:
                raise InputError(f"The model lacks the genes {listing(absent)}.")
            model = self.select(self.genes.index.get_indexer_for(wanted))
        scaling = model.output()
        own = scaling.conditions
        factors = np.take_along_axis(scaling.curves(slice(None)), scaling.groups[own], axis=1)
        factors *= scaling.across[own[:, None], scaling.bins]
        return pd.DataFrame(factors, index=model.cells.index, columns=model.genes.index)

    def _joined(
        self, counts: Counts, sample: Array, spike_ins: Array | None, count_zeros: bool
    ) -> Self:
        scaling = replace(self.output(), log=False)
        sums, sizes = across.condition_sums(counts, scaling, scaling.conditions)
        if count_zeros:
            sizes = np.bincount(scaling.conditions[counts.nonempty])[:, None]
        seen = counts.survey.seen
        medians = GeneValues.of(counts.take(sample), counts.totals[sample]).medians()
        bins = np.full(counts.n_genes, -1, dtype=np.int8)
        # A gene too rare to be in the sample goes with the lowest.
        bins[seen] = expression_bins(np.fmax(medians, np.nanmin(medians))[seen], across.N_BINS)
        factors = across.condition_factors(sums, sizes, bins, spike_ins)
        genes = self.genes.assign(bin=bins + 1)
        return replace(self, genes=genes, info={**self.info, "across": factors})


def _labels(data: Dataset, key: Any) -> pd.Categorical:
    if key is None:
        return pd.Categorical.from_codes(np.zeros(len(data.obs), dtype=int), [_ONLY_CONDITION])
    return data.labels(key, "condition_key")


def _condition(name: str, totals: Array, options: Scnorm) -> _Condition:
    subject = "The data" if options.condition_key is None else f"The condition {name!r}"
    if len(totals) < options.min_cells:
        raise InputError(
            f"{subject} has {plural(len(totals), 'cell')}, so no gene can pass "
            f"min_cells={options.min_cells}. Drop or merge small conditions, or use scran."
        )
    if totals[0] == totals[-1]:
        raise InputError(
            f"{subject} has the same total in every cell, so no gene has a slope on depth. "
            "Pass counts that were not downsampled, or use scran."
        )
    if not isinstance(options.n_groups, Mapping):
        return _Condition(subject, options.n_groups, totals)
    numbers = {str(label): k for label, k in options.n_groups.items()}
    if name not in numbers:
        raise InputError(f"`n_groups` lacks the condition {name!r}; it has {listing(numbers)}.")
    return _Condition(subject, numbers[name], totals)


def _fit_one(conditions: list[_Condition], options: Scnorm, block: Block, i: int) -> ConditionFit:
    own = conditions[i]
    with serial_blas():
        return fit_condition(GeneValues.of(block, own.totals), options, own.k, own.subject)


def _report(condition: _Condition, fit: ConditionFit, options: Scnorm) -> None:
    if fit.unusable > _SPARSE:
        warn(
            f"SCnorm is made for deep read counts. {condition.subject} has {fit.unusable:.0%} of "
            "its non-zero counts in genes that are filtered or have slope 0. Consider scran."
        )
    if not fit.curves:
        warn(
            f"{condition.subject} has no group with a usable slope, so all its genes were scaled "
            "by depth (`by_depth`). Raise `n_groups`, or use scran."
        )
    if condition.k is None and (worst := np.abs(fit.modes[fit.k]).max()) > options.threshold:
        warn(
            f"{condition.subject} passes the check with none of 1 to {max(fit.modes)} groups: the "
            f"search did not converge. The best fit is returned, n_groups={fit.k}, in which a "
            f"slope of {worst:.2g} is left (threshold={options.threshold:g}). Look at "
            "`cn.pl.count_depth`, and raise `min_expression` or use scran."
        )
