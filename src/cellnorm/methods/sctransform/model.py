"""The fitted SCTransform: its parameters as columns, and the transforms that they give."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError
from cellnorm.core.model import Model
from cellnorm.core.parallel import serial_blas
from cellnorm.core.residuals import Residuals
from cellnorm.methods.sctransform import covariates as terms
from cellnorm.methods.sctransform.fitting import estimate, require_cells, variance_floors
from cellnorm.methods.sctransform.outputs import Adjusted, Corrected, Regressed, least_squares
from cellnorm.methods.sctransform.regression import Design
from cellnorm.methods.sctransform.summary import Summary

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.dataset import Dataset
    from cellnorm.core.transform import Transform
    from cellnorm.methods.sctransform import Sctransform
    from cellnorm.methods.sctransform.estimation import Estimate

_SEURAT_CLIP_CELLS = 30


class SctransformModel(Model):
    """`log(mu) = intercept + slope * log(depth) + covariates @ effects`, with a `theta` per gene.

    A column of `genes` that differs between samples or batches comes once for each, ending in
    `_0`, `_1`, ... in the order of `info["groups"]`. The manual lists the columns.
    """

    ranks_by = "variance"

    @classmethod
    def fit(cls, data: Dataset, options: Sctransform) -> Self:
        counts, covariates = data.counts, options.covariates or []
        by_sample = options.sample_key is not None
        option = "sample_key" if by_sample else "batch_key"
        cells: dict[str, Any] = {}
        labels, groups = [], np.zeros(counts.n_cells, dtype=np.int64)
        if (key := getattr(options, option)) is not None:
            cells["group"] = data.labels(key, option)
            labels, groups = list(cells["group"].categories), cells["group"].codes.astype(np.int64)
        summary = Summary.of(counts, groups, max(len(labels), 1))
        require_cells(summary.sizes[: len(labels)], labels, option)
        included = counts.nonempty

        genes, named = {}, [*covariates, *(options.regress_out or [])]
        if terms.PERCENT_MITO in named and terms.PERCENT_MITO not in data.obs:
            genes["mito"] = terms.mitochondrial(data.var)
        cells |= terms.read_terms(data, covariates, options.regress_out or [], genes.get("mito"))
        info: dict[str, Any] = {"groups": np.array(labels, dtype=object)} if labels else {}
        if options.regress_out or options.center or options.scale:
            info["terms"] = terms.describe_terms(cells, options.regress_out or [], included)
        factors = _factors(data, options.size_factors)
        info["mean_factor"] = _geometric_mean(factors[included])
        info["mean_depth"] = _geometric_mean(counts.totals[included])
        cells |= _depth_columns(data, options.size_factors, info)
        values = terms.covariate_matrix(cells, counts.n_cells, len(covariates))
        if covariates:
            terms.require_independent(values[included], cells["depth"][included], covariates)
            info["covariate_medians"] = np.median(values[included], axis=0)

        samples, batches = (groups, 0 * groups) if by_sample else (0 * groups, groups)
        summaries = [summary.group(i) for i in range(len(labels))] if by_sample else [summary]
        members = [np.flatnonzero(included & (samples == i)) for i in range(len(summaries))]
        design = Design(cells["depth"], values, batches)
        fits = estimate(data, options, design, members, summaries, labels if by_sample else [])
        kept = np.array([fit.fitted for fit in fits])
        genes |= _gene_columns(fits, summaries)

        sizes = np.array([len(own) for own in members])
        info["ranking_clip"] = np.sqrt(sizes)
        info["clip"] = np.sqrt(sizes / _SEURAT_CLIP_CELLS)
        info["clip"][:] = options.clip or info["clip"]
        info["min_variance"] = variance_floors(counts, options, samples, summaries, kept)
        used = {name: info[name][0] for name in ("clip", "min_variance") if len(fits) == 1}
        used["target_sum"] = options.target_sum or _common_depth(design.depths, members)
        used |= {"n_cells": options.n_cells or 0, "n_genes": options.n_genes or 0}
        model = cls.build(data, options, cells=cells, genes=genes, info=info, used=used)
        return model._with_regression(counts) if "terms" in info else model

    def output(self) -> Transform:
        if self.params["output"] == "residuals":
            return self.features()
        if self.params["output"] == "adjusted":
            factors = self.cells["size_factor"].to_numpy(copy=True)
            return Adjusted(factors, self._groups, self.by_group("slope"))
        rates, covariates, effects = self._means()
        target = self.params["target_sum"]
        depths, alphas = self.cells["depth"].to_numpy() / target, 1 / self.by_group("theta")
        return Corrected(
            depths, self._groups, target * rates, alphas, covariates, effects, self.logged
        )

    def features(self) -> Transform:
        residuals = self._residuals(self.info["clip"])
        if "terms" not in self.info:
            return residuals
        names = [f"regression{j}" for j in range(len(self.info["terms"]))]
        coefficients = np.stack([self.by_group(name) for name in names], axis=1, dtype=np.float32)
        sds = self.by_group("sd").astype(np.float32) if self.params["scale"] else None
        return Regressed(residuals, self._terms, self._groups, coefficients, sds)

    def ranking(self, counts: Counts, batches: Array) -> Transform:
        return self._residuals(self.info["ranking_clip"])

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        cells: dict[str, Any] = {}
        for option in {"sample_key", "batch_key"} & self.params.keys():
            cells["group"] = data.labels(self.column(option), option)
            terms.require_known(cells["group"], self.info["groups"], option)
        mito = self.genes["mito"].to_numpy() if "mito" in self.genes else None
        regressors = self.params.get("regress_out", [])
        cells |= terms.read_terms(data, self.params.get("covariates", []), regressors, mito)
        for i, name in enumerate(regressors):
            own = self.info["terms"][self.info["terms"]["regressor"] == i]
            if own["centre"].isna().all():
                cells[f"regressor{i}"] = data.labels(name, "regress_out")
                terms.require_known(cells[f"regressor{i}"], own["label"], "regress_out")
            elif isinstance(cells[f"regressor{i}"], pd.Categorical):
                raise InputError(f"`regress_out` ({name!r}) must hold numbers, as in the fit.")
        given = self.column("size_factors") if "size_factors" in self.params else None
        return cells | _depth_columns(data, given, self.info)

    @property
    def logged(self) -> bool:
        return self.params["output"] == "log_corrected"

    @property
    def separate_fits(self) -> Array | None:
        return self.cells["group"].to_numpy() if "sample_key" in self.params else None

    def by_group(self, name: str) -> Array:
        """Return a parameter of the genes, as groups x genes."""
        n_groups = len(self.info.get("groups", [""]))
        own = f"{name}_0" in self.genes
        return np.array([self.genes[f"{name}_{i}" if own else name] for i in range(n_groups)])

    @property
    def _groups(self) -> Array:
        if "group" not in self.cells:
            return np.zeros(len(self.cells), dtype=np.int64)
        labels = pd.Categorical(self.cells["group"])
        terms.require_known(labels, self.info["groups"], "group")
        return pd.Index(self.info["groups"]).get_indexer(labels.categories)[labels.codes]

    @property
    def _terms(self) -> Array:
        return terms.term_matrix(self.cells, self.info["terms"], self.nonempty)

    def _means(self) -> tuple[Array, Array, Array]:
        """Return the rates, covariates and effects of `Residuals`, centred on the target."""
        target, depths = self.params["target_sum"], self.cells["depth"].to_numpy()
        medians = self.info.get("covariate_medians", np.empty(0))
        values = terms.covariate_matrix(self.cells, len(depths), len(medians))
        values = np.column_stack([np.log(np.where(depths > 0, depths, target)), values])
        centres = np.array([np.log(target), *medians])
        effects = [self.by_group(f"effect{i}") for i in range(len(medians))]
        stacked = np.stack([self.by_group("slope") - 1, *effects], axis=1)
        rates = np.exp(self.by_group("intercept") + np.einsum("t,stg->sg", centres, stacked))
        acting = stacked.any(axis=(0, 2))
        covariates = np.ascontiguousarray((values - centres)[:, acting])
        return rates, covariates, np.ascontiguousarray(stacked[:, acting])

    def _residuals(self, clips: Array) -> Residuals:
        rates, covariates, effects = (part.astype(np.float32) for part in self._means())
        rates[~self.by_group("fitted")] = 0
        alphas = (1 / self.by_group("theta")).astype(np.float32)
        clips, floors = (np.resize(part, len(rates)) for part in (clips, self.info["min_variance"]))
        plain = Residuals(
            self.cells["depth"].to_numpy(), rates, alphas, clips, self._groups, floors
        )
        return replace(plain, covariates=covariates, effects=effects) if effects.size else plain

    def _with_regression(self, counts: Counts) -> Self:
        samples = self._groups * ("sample_key" in self.params)
        with serial_blas():
            residuals = self._residuals(self.info["clip"])
            coefficients, sds = least_squares(counts, residuals, self._terms, samples)
        found = {f"regression{j}": coefficients[:, j] for j in range(coefficients.shape[1])}
        columns = _numbered({**found, "sd": sds} if self.params["scale"] else found)
        added = pd.DataFrame(columns, index=self.genes.index)
        return replace(self, genes=pd.concat([self.genes, added], axis=1))


def _geometric_mean(values: Array) -> float:
    return float(np.exp(np.log(values).mean()))


def _factors(data: Dataset, given: Any) -> Array:
    return data.counts.totals if given is None else data.size_factors(given, "size_factors")


def _depth_columns(data: Dataset, given: Any, info: Mapping[str, Any]) -> dict[str, Array]:
    """Put size factors on the scale of the totals, so that their own scale changes nothing."""
    factors, included = _factors(data, given), data.counts.nonempty
    return {
        "depth": np.where(included, factors * (info["mean_depth"] / info["mean_factor"]), 0.0),
        "size_factor": np.where(included, factors / info["mean_factor"], 1.0),
    }


def _common_depth(depths: Array, members: Sequence[Array]) -> float:
    if len(members) > 1:
        return float(min(np.median(depths[cells]) for cells in members))
    return float(np.exp(np.median(np.log(depths[members[0]]))))


def _gene_columns(fits: Sequence[Estimate], summaries: Sequence[Summary]) -> dict[str, Array]:
    found = {
        "fitted": np.array([fit.fitted for fit in fits]),
        "outlier": np.array([fit.outlier for fit in fits]),
        "gmean": np.array([summary.gmeans for summary in summaries]),
    }
    stages = {"": [fit.regularized for fit in fits], "raw_": [fit.raw for fit in fits]}
    for prefix, parts in stages.items():
        found[f"{prefix}theta"] = np.array([part.thetas for part in parts])
        coefficients = np.concatenate([part.coefficients for part in parts])
        for j in range(coefficients.shape[1]):
            name = ("intercept", "slope", f"effect{j - 2}")[min(j, 2)]
            found[prefix + name] = coefficients[:, j]
    return {"fitted": np.all(found["fitted"], axis=0), **_numbered(found)}


def _numbered(found: Mapping[str, Array]) -> dict[str, Array]:
    """Turn arrays of groups x genes into columns."""
    return {
        f"{name}_{i}" if len(rows) > 1 else name: row
        for name, rows in found.items()
        for i, row in enumerate(rows)
    }
