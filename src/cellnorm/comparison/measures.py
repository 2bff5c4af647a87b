"""The measures that every method gets, gathered into tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.comparison import structure
from cellnorm.comparison.genes import N_DEPTH_BINS, GeneMeasures, Panel, totals_after
from cellnorm.comparison.ranking import rare_cells
from cellnorm.comparison.thinning import called

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.comparison.cells import Cells
    from cellnorm.comparison.holdout import Embedding
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model


@dataclass(frozen=True)
class Yardstick:
    """What all methods are measured against.

    `groups` are the labels or, without any, the clusters of the best method.
    """

    cells: Cells
    panel: Panel
    groups: pd.Categorical
    labelled: bool
    samples: pd.Categorical | None


@dataclass(frozen=True)
class Measures:
    """One method's results: its `row` of the table, and tables of `cells` and of `genes`."""

    row: dict[str, float]
    cells: pd.DataFrame
    genes: pd.DataFrame
    by_gene: GeneMeasures

    @classmethod
    def of(
        cls,
        common: Yardstick,
        model: Model,
        embedding: Embedding,
        scores: Array,
        p_values: tuple[Array, Array],
    ) -> Measures:
        """Measure a method. `p_values` are of the rank test and the t-test after thinning."""
        cells, panel, groups = common.cells, common.panel, common.groups.codes.astype(np.int64)
        by_gene = GeneMeasures.of(cells, model, panel, groups)
        after = totals_after(cells, model)
        by_cell = {"score": scores.mean(axis=0), "total": np.nan if after is None else after}
        if common.labelled:
            by_cell["label_purity"] = structure.purity(embedding.neighbours, groups)
        if common.samples is not None:
            strata = groups if common.labelled else np.zeros_like(groups)
            samples = common.samples.codes
            by_cell["sample_mixing"] = structure.mixing(embedding.neighbours, strata, samples)
        cell_table = pd.DataFrame(by_cell, index=cells.obs.index)
        columns = {
            "mean_count": panel.means,
            "variance": by_gene.variances,
            "depth_correlation": by_gene.correlations,
            "false_difference": called(p_values[0]),
            "false_difference_t": called(p_values[1]),
        }
        genes = pd.DataFrame(columns, index=cells.var.index[panel.genes])
        row = {
            "rare_score": scores[:, rare_cells(groups)].mean(),
            "depth_in_embedding": structure.depth_explained(embedding.scores, cells.totals, groups),
            "gene_depth_correlation": genes["depth_correlation"]
            .iloc[panel.abundant]
            .dropna()
            .median(),
            "variance_slope": by_gene.variance_slope(panel),
            "false_differences": genes["false_difference"].sum(),
            "false_differences_t": genes["false_difference_t"].sum(),
            **cell_table.drop(columns=["score", "total"]).mean(),
        }
        return cls(row, cell_table, genes, by_gene)


def tables(common: Yardstick, measures: Mapping[str, Measures]) -> dict[str, Any]:
    """Set the methods side by side, under the names that `Comparison` gives the tables."""
    panel, names = common.panel, common.cells.var.index[common.panel.genes]

    def per_gene(column: str) -> pd.DataFrame:
        return pd.DataFrame({name: own.genes[column].to_numpy() for name, own in measures.items()})

    markers = [
        (method, common.groups.categories[group], rank, gene)
        for method, own in measures.items()
        for group, genes in own.by_gene.markers.items()
        for rank, gene in enumerate(names[genes], start=1)
    ]
    shares = {name: own.by_gene.variance_shares for name, own in measures.items()}
    depth_bins = pd.RangeIndex(1, N_DEPTH_BINS + 1, name="depth_bin")
    variances = per_gene("variance")
    return {
        "by_cell": _stacked({name: own.cells for name, own in measures.items()}, "cell"),
        "by_gene": _stacked({name: own.genes for name, own in measures.items()}, "gene"),
        "by_label": _by_label(common, measures) if common.labelled else None,
        "gene_depth": panel.by_abundance(per_gene("depth_correlation")),
        "variance_by_depth": pd.DataFrame(shares, index=depth_bins),
        "mean_variance": panel.by_abundance(variances / variances.median()),
        "markers": pd.DataFrame(markers, columns=["method", "group", "rank", "gene"]),
    }


def agreement(
    embeddings: Mapping[str, Embedding], clusters: pd.DataFrame, measures: Mapping[str, Measures]
) -> dict[str, pd.DataFrame]:
    """Return methods x methods for each thing that two methods can agree on."""
    neighbours = {name: embeddings[name].neighbours for name in measures}
    genes = {name: set(embeddings[name].genes) for name in measures}
    markers = {
        name: {(group, gene) for group, top in own.by_gene.markers.items() for gene in top}
        for name, own in measures.items()
    }
    numbered = {name: clusters[name].to_numpy() for name in measures}
    return {
        "clusters": structure.pairwise(numbered, structure.adjusted_rand),
        "neighbours": structure.pairwise(neighbours, structure.shared_neighbours),
        "variable_genes": structure.pairwise(genes, structure.shared_members),
        "markers": structure.pairwise(markers, structure.shared_members),
    }


def _by_label(common: Yardstick, measures: Mapping[str, Measures]) -> pd.DataFrame:
    def summary(own: Measures) -> pd.DataFrame:
        labels = own.cells.drop(columns="total").groupby(common.groups, observed=True)
        return labels.mean().assign(n_cells=labels.size())

    return _stacked({name: summary(own) for name, own in measures.items()}, "label")


def _stacked(parts: Mapping[str, pd.DataFrame], level: str) -> pd.DataFrame:
    return pd.concat(parts, names=["method", level])
