"""What a comparison returns."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.comparison.candidates import CONTROLS, SHUFFLED
from cellnorm.comparison.cells import Cells, find_gene
from cellnorm.comparison.holdout import LEAST_SCORE
from cellnorm.comparison.ranking import TIED

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from os import PathLike

    from cellnorm.comparison.candidates import Candidate
    from cellnorm.comparison.checks import Checks
    from cellnorm.comparison.design import Design
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

_NARROW = 0.05
_DISSENT = 0.03


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison:
    """The methods ranked on one data set, and every measure behind the report.

    Attributes
    ----------
    table
        One row per method, best first, with the controls, and last those that don't apply.
    by_purpose
        The `choice`, its name as a `method`, the `reason` and the `code` for each purpose.
    by_label
        Given labels, the score, purity and mixing for each method and label.
    by_cell, by_gene
        The measures for each method and cell, and each method and gene.
    gene_depth, mean_variance
        Bins of mean count x methods: the median correlation with log depth, and the median
        variance over that of all genes.
    variance_by_depth
        Fifths of the cells by depth x methods: their share of the abundant genes' variance.
    agreement
        Methods x methods for "clusters", "neighbours", "variable_genes" and "markers".
    embeddings, clusters, markers
        Each method's components, Leiden clusters, and top markers of each of `groups`.
    groups, samples
        Each cell's label or, without labels, its cluster under the best method; and its sample.
    checks
        Size factors, dominant genes, pools, slopes and markers that depend on the scaling.
    design
        Extreme cells, and how far depth follows the labels and samples.
    models, notes
        Each method's fit to the compared cells, and its warnings.
    params
        The keywords of the call.
    """

    table: pd.DataFrame
    by_purpose: pd.DataFrame
    by_label: pd.DataFrame | None
    by_cell: pd.DataFrame
    by_gene: pd.DataFrame
    gene_depth: pd.DataFrame
    mean_variance: pd.DataFrame
    variance_by_depth: pd.DataFrame
    agreement: dict[str, pd.DataFrame]
    embeddings: dict[str, Array]
    clusters: pd.DataFrame
    markers: pd.DataFrame
    groups: pd.Series[str]
    samples: pd.Series[str] | None
    checks: Checks
    design: Design
    models: dict[str, Model]
    notes: dict[str, list[str]]
    params: dict[str, Any]
    candidates: dict[str, Candidate]
    cells: Cells

    @property
    def best(self) -> str:
        """The name of the recommended method."""
        return self.table.index[0]

    @property
    def tied(self) -> list[str]:
        """The methods that can't be told from the best."""
        return list(self.table.index[self.table["status"] == TIED])

    @property
    def ranked(self) -> list[str]:
        """The methods that ran, best first, without the controls."""
        return [name for name in self.models if name not in CONTROLS]

    @property
    def sampling(self) -> str:
        """A sentence on the sample of cells, or nothing if all were compared."""
        n_cells = np.count_nonzero(self.design.cells["total_counts"])
        if n_cells == len(self.groups):
            return ""
        return (
            f"The methods were compared on a random {len(self.groups):,} of the {n_cells:,} cells, "
            "which may miss very rare types. Raise `max_cells` to use more."
        )

    @property
    def inconclusive(self) -> bool:
        """Whether the best method fails to beat the controls, or finds no structure."""
        return bool(self.table["flagged"].iloc[0] or self.table["score"].iloc[0] < LEAST_SCORE)

    @property
    def recommendation(self) -> str:
        """What to do, in a few words."""
        title = self.title(self.best)
        return f"No clear winner; {title} scores highest" if self.inconclusive else f"Use {title}"

    @property
    def certainty(self) -> str:
        """How sure the recommendation is, in a sentence or two."""
        top, others = self.table.iloc[0], self.ranked[1:]
        if (
            top["score"] < LEAST_SCORE
            or self.table["gap"][SHUFFLED] <= self.table["margin"][SHUFFLED]
        ):
            return (
                "No method finds neighbours that are clearly more alike than any two cells. The "
                "cells are of one kind, or too few or too shallow, so the order means little."
            )
        if top["flagged"]:
            return (
                "No method does clearly better than raw counts, so the order means little. Cells "
                "of nearly equal depth, or very distinct types, can cause this."
            )
        if not others:
            return "It beats both controls. No other method was compared."
        if self.tied:
            lead = f"It is tied with {self.titles(self.tied)}: choose among them by purpose."
        else:
            behind = self.table["gap"][others[0]] / top["score"]
            narrowly = ", but narrowly" if behind < _NARROW else ""
            lead = (
                f"It leads by more than chance explains{narrowly}: {self.title(others[0])} is "
                f"next, and scores {behind:.1%} lower."
            )
        if self.models[self.best].ranks_by == "variance":
            lead += " Its residuals are for embedding: test for markers on log values."
        return f"{lead}{self._dissent}"

    @property
    def _dissent(self) -> str:
        """A sentence on the method that the labels favour, if it is clearly another."""
        purity = self.table.loc[self.ranked].get("label_purity")
        if purity is None or not purity.max() - purity.iloc[0] > _DISSENT:
            return ""
        return (
            f" Your labels favour {self.title(purity.idxmax())}: {purity.max():.0%} of a cell's "
            f"neighbours carry its label, against {purity.iloc[0]:.0%}."
        )

    def title(self, method: str) -> str:
        """Return a method's name as prose."""
        return self.candidates[method].title

    def titles(self, methods: Iterable[str]) -> str:
        """Return "scran, PsiNorm and CLTS"."""
        *others, last = map(self.title, methods)
        return f"{', '.join(others)} and {last}" if others else last

    def gene(self, name: str) -> pd.DataFrame:
        """Return cells x methods: a gene's value under each. `no_normalization` is its count."""
        found = find_gene(self.cells.var.index, name)
        block = self.cells.block.select(found)
        values = {
            method: model.select(found).output().dense(block)[:, 0]
            for method, model in self.models.items()
        }
        return pd.DataFrame(values, index=self.groups.index)

    def to_html(
        self, path: str | PathLike[str], *, title: str | None = None, genes: Sequence[str] = ()
    ) -> None:
        """Write the report: one page that opens offline.

        Parameters
        ----------
        path
            The file to write. One that exists is replaced.
        title
            The data set's name, for the heading.
        genes
            Genes to show under each method. By default, one marker.
        """
        from cellnorm.comparison.report.page import render
        from cellnorm.core.storage import atomic

        with atomic(path) as draft:
            page = render(self, title, [genes] if isinstance(genes, str) else list(genes))
            draft.write_text(page, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        width = max(len(self.title(name)) for name in self.table.index) + 2
        lines = [f"{'Method':<{width}}{'Score':>8}"]
        for name, row in self.table.iterrows():
            first_sentence = row["reason"].partition(". ")[0]
            score = "" if row["reason"] else f"{row['score']:.4f}"
            remark = (
                f": {textwrap.shorten(first_sentence, 56, placeholder='...')}"
                if row["reason"]
                else ""
            )
            remark += ", no better than a control" if row["flagged"] else ""
            lines.append(f"{self.title(str(name)):<{width}}{score:>8}  {row['status']}{remark}")
        lines += ["", textwrap.fill(f"{self.recommendation}. {self.certainty}", 100)]
        code = self.table["code"].iloc[0]
        return "\n".join([*lines, f"    {code}"] if code else lines)
