"""The cells on which methods are compared: all of them, or a seeded sample."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.block import Array, Block
from cellnorm.core.counts import Counts
from cellnorm.core.dataset import Dataset
from cellnorm.core.errors import InputError, listing, plural
from cellnorm.core.source import tidy

if TYPE_CHECKING:
    from cellnorm.core.options import Column

MIN_CELLS = 40
MIN_GENES = 20


@dataclass(frozen=True)
class Cells:
    """Counts in memory, with their rows of `obs`, and the positions of those in the input."""

    block: Block
    obs: pd.DataFrame
    var: pd.DataFrame
    rows: Array
    n_input: int

    @classmethod
    def draw(cls, data: Dataset, max_cells: int, rng: np.random.Generator) -> Cells:
        """Take the cells that have counts, or `max_cells` of them at random."""
        rows = np.flatnonzero(data.counts.nonempty)
        n_genes = int(data.counts.survey.seen.sum())
        if len(rows) < MIN_CELLS or n_genes < MIN_GENES:
            raise InputError(
                f"A comparison needs at least {MIN_CELLS} cells and {MIN_GENES} genes with counts; "
                f"the data has {plural(len(rows), 'cell')} and {plural(n_genes, 'gene')}. Add "
                "more, or use `cn.pp.shifted_log`, which fits nothing."
            )
        if len(rows) > max_cells:
            rows = np.sort(rng.choice(rows, max_cells, replace=False))
        return cls(data.counts.take(rows), data.obs.iloc[rows], data.var, rows, len(data.obs))

    @cached_property
    def data(self) -> Dataset:
        """What a fit sees."""
        counts = Counts.trusted(self.block)
        _ = counts.totals  # Now, as threads share the counts later.
        return Dataset(counts, self.obs, self.var)

    @property
    def totals(self) -> Array:
        """Each cell's total."""
        return self.data.counts.totals

    def with_counts(self, values: Array) -> Cells:
        """Return the same cells with other counts in the stored places, zeros allowed."""
        block = tidy(self.block.with_data(values))
        return Cells(block, self.obs, self.var, self.rows, self.n_input)

    def without(self, genes: Array) -> Cells:
        """Return the same cells with no counts in the given genes."""
        return self.with_counts(np.where(np.isin(self.block.indices, genes), 0, self.block.data))

    def molecules(self, rng: np.random.Generator) -> Array:
        """Return the stored counts as integers, rounding fractions at random."""
        values = self.block.data.astype(np.float64)
        if self.data.counts.survey.fractional:
            values += rng.random(len(values))
        return values.astype(np.int64)

    def own(self, option: Any) -> Any:
        """Cut an option that has a value for each cell of the input down to these cells."""
        is_array = isinstance(option, np.ndarray | pd.Series | pd.Categorical | list)
        if not is_array or len(option) != self.n_input or self.n_input == len(self.rows):
            return option
        if isinstance(option, pd.Series) and not isinstance(option.index, pd.RangeIndex):
            return option  # It is matched by name.
        return np.asarray(option)[self.rows]


def grouping(data: Dataset, given: Column | None, option: str) -> pd.Categorical | None:
    """Return each cell's label as text. Unlike a fit, a comparison allows cells without one."""
    if given is None:
        return None
    groups = pd.Categorical(data.column(given, option)).remove_unused_categories()
    if not 0 < len(groups.categories) <= len(groups) / 2:
        raise InputError(
            f"`{option}` has {plural(len(groups.categories), 'distinct value')} for "
            f"{plural(len(groups), 'cell')}. Name a column that puts the cells into groups."
        )
    return groups.rename_categories([str(name) for name in groups.categories])


def find_gene(names: pd.Index[str], name: str) -> Array:
    """Return the position of the first gene of a name, as an array of one."""
    if not len(found := np.flatnonzero(names == name)):
        alike = names[names.astype(str).str.lower().str.startswith(str(name).lower()[:3])]
        raise InputError(
            f"There is no gene {name!r}. The names look like: "
            f"{listing(alike if len(alike) else names)}."
        )
    return found[:1]
