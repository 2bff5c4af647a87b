"""A fitted normalization: a few numbers per cell and per gene."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from cellnorm.core import identity
from cellnorm.core.dataset import Dataset, matches, positions
from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.core.provenance import TOTAL
from cellnorm.core.scaling import Scaling
from cellnorm.core.source import is_lazy

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    from anndata import AnnData

    from cellnorm.core.block import Array
    from cellnorm.core.counts import Counts
    from cellnorm.core.options import Options
    from cellnorm.core.transform import Transform

_WITNESSES = "witnesses"
_GIVEN_AS_VALUES = "<values>"
_LONGEST_OPTION = 100


@dataclass(frozen=True, repr=False, eq=False)
class Model(ABC):
    """A fitted normalization.

    Everything that a model knows is in the fields below, so saving it, writing it to an AnnData
    and following a subset of cells or genes need no code in the method. A method subclasses it
    with `fit` and `output`, and with `describe_cells` if it applies to new cells.

    Attributes
    ----------
    method
        The method's name.
    params
        The options, with the values that were used. Those that were not set are absent.
    cells, genes
        Fitted values, one row per cell and per gene.
    info
        Other small results: numbers, text, arrays and tables.
    bulky
        Results too large for `uns`. They are saved with the model only.
    """

    method: str
    params: dict[str, Any]
    cells: pd.DataFrame
    genes: pd.DataFrame
    info: dict[str, Any] = field(default_factory=dict)
    bulky: dict[str, Any] = field(default_factory=dict)

    ranks_by: ClassVar[Literal["dispersion", "variance"]] = "dispersion"
    """How variable genes are chosen from the values of `ranking`."""
    gene_specific: ClassVar[bool] = True
    """Whether `output` reads `genes`. If not, it also applies to genes that were not fitted."""
    no_new_cells: ClassVar[str] = "each cell's values depend on the cells fitted with it"
    """Why the model does not apply to new cells, unless `describe_cells` is overridden."""

    @classmethod
    @abstractmethod
    def fit(cls, data: Dataset, options: Any) -> Self:
        """Fit the method, and return `cls.build(...)`."""

    @abstractmethod
    def output(self) -> Transform:
        """Return the transform that gives the normalized values of these cells and genes."""

    def features(self) -> Transform:
        """Return the transform whose values go into PCA."""
        return self.output()

    @abstractmethod
    def ranking(self, counts: Counts, batches: Array) -> Transform:
        """Return the transform by which variable genes are chosen within batches.

        `batches` numbers each cell's batch from 0, with -1 for empty cells.
        """

    def describe_cells(self, data: Dataset) -> Mapping[str, Any]:
        """Return the columns of `cells` for new cells. `data` has the model's genes."""
        raise InputError(
            f"A {self.method} model applies only to the cells that it was fitted to, because "
            f"{self.no_new_cells}. Fit it to the old and the new cells together."
        )

    def column(self, option: str) -> str:
        """Return the column that an option named, to read it for new cells."""
        if self.params[option] == _GIVEN_AS_VALUES or not isinstance(self.params[option], str):
            raise InputError(
                f"The model was fitted with `{option}` given as values, which new cells lack. "
                "Put them in a column of obs, and fit with that column's name."
            )
        return self.params[option]

    @property
    def nonempty(self) -> Array:
        """Whether each cell has any count."""
        return self.cells[TOTAL].to_numpy() > 0

    @property
    def separate_fits(self) -> Array | None:
        """Each cell's sample, if samples were fitted alone, so that genes are ranked in each."""
        return None

    @property
    def logged(self) -> bool:
        """Whether `output` gives the natural `log1p` of values on the count scale."""
        return bool(self.params.get("log", False))

    @classmethod
    def build(
        cls,
        data: Dataset,
        options: Options,
        *,
        cells: Mapping[str, Any] | None = None,
        genes: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        bulky: Mapping[str, Any] | None = None,
        used: Mapping[str, Any] | None = None,
    ) -> Self:
        """Assemble a model from its columns. `used` gives the options that the fit resolved."""
        given = {option.name: getattr(options, option.name) for option in fields(options)}
        params = {
            name: _storable(value)
            for name, value in {**given, **(used or {})}.items()
            if value is not None and name not in ("key_added", "copy")
        }
        genes_table = pd.DataFrame(dict(genes or {}), index=data.var.index)
        cells_table = _cell_table(data, cells or {})
        return cls(
            options.name,
            params,
            cells_table,
            genes_table,
            {**(info or {})},
            {**(bulky or {}), _WITNESSES: data.counts.survey.witnesses},
        )

    def select(self, genes: Array) -> Self:
        """Keep the genes at the given positions."""
        if np.array_equal(genes, np.arange(len(self.genes))):
            return self
        bulky = {name: value for name, value in self.bulky.items() if name != _WITNESSES}
        return replace(self, genes=self.genes.iloc[genes], bulky=bulky)

    def match(self, data: Dataset) -> Self:
        """Return the model for the cells and genes of `data`, in their order."""
        found = matches(data.var.index, self.genes.index)
        cells = self._cells_of(data, np.flatnonzero(found >= 0))
        if not self.gene_specific and (found < 0).any():
            return replace(self, cells=cells, genes=pd.DataFrame(index=data.var.index))
        found = positions(data.var.index, self.genes.index, "gene", "The model")
        return replace(self, cells=cells, genes=self.genes.iloc[found])

    def transform(
        self, adata: AnnData, *, layer: str | None = None, assume_counts: bool = False
    ) -> Any:
        """Normalize the fitted cells or, where the method allows it, new ones.

        Genes are matched by name. A new cell's depth is taken over the model's genes.

        Parameters
        ----------
        adata
            The counts.
        layer
            Where they are: a layer, or "raw". By default, `X`.
        assume_counts
            Accept values that look normalized.

        Returns
        -------
        A float32 matrix with the rows and columns of the counts. Genes for which the method
        needs a fit and has none are zero.
        """
        data = Dataset.of(adata, layer, assume_counts=assume_counts, notes=False)
        known = matches(data.var.index, self.genes.index) >= 0
        if known.all() or not known.any() or not self.gene_specific:
            return data.counts.apply(self.match(data).output())
        shared = data.select(np.flatnonzero(known))
        values = shared.counts.apply(self.match(shared).output())
        unknown = data.var.index[~known]
        warn(f"The model lacks {plural(len(unknown), 'gene')}, left at zero: {listing(unknown)}.")
        return _widen(values, known)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to an HDF5 file that `cn.load_model` opens."""
        from cellnorm.core.storage import save_record

        content = {part.name: getattr(self, part.name) for part in fields(self)}
        save_record(path, "model", content)

    def __repr__(self) -> str:
        return (
            f"<{self.method} model of {plural(len(self.cells), 'cell')} "
            f"and {plural(len(self.genes), 'gene')}>"
        )

    def _cells_of(self, data: Dataset, shared: Array) -> pd.DataFrame:
        if not len(shared):
            raise self._too_few_genes(data, 0)
        data = data.select(shared)
        n_lacking = len(self.genes) - len(shared)
        rows = matches(data.obs.index, self.cells.index)
        if (rows >= 0).all() and self._recognizes(data, rows):
            return self.cells.iloc[rows]
        if n_lacking > len(shared):
            raise self._too_few_genes(data, len(shared))
        model = self.select(matches(data.var.index, self.genes.index))
        cells = _cell_table(data, model.describe_cells(data))
        if n_lacking:
            warn(
                f"The new cells lack {n_lacking:,} of the model's {len(self.genes):,} genes, "
                "which count as zero in their depth."
            )
        return cells

    def _recognizes(self, data: Dataset, rows: Array) -> bool:
        """Barcodes recur between data sets, so the counts must agree as well as the names."""
        totals = self.cells[TOTAL].to_numpy()[rows]
        if len(data.var) == len(self.genes):
            return identity.same_totals(data.counts, totals)
        if _WITNESSES not in self.bulky or not identity.within_totals(data.counts, totals):
            return False
        genes, values = self.bulky[_WITNESSES][rows].T
        columns = np.append(matches(self.genes.index, data.var.index), -1)[genes.astype(int)]
        return identity.has_entries(data.counts, columns, values)

    def _too_few_genes(self, data: Dataset, n_shared: int) -> InputError:
        return InputError(
            f"The data has only {n_shared:,} of the model's {len(self.genes):,} genes, too few to "
            f"measure depth. The model's are {listing(self.genes.index, 3)}; the data's are "
            f"{listing(data.var.index, 3)}. Pass all genes, under the same kind of name."
        )


class ScalingModel(Model):
    """A model that divides each cell by `cells["size_factor"]`."""

    gene_specific = False

    @property
    def size_factors(self) -> Array:
        """The number that divides each cell's counts. It is 1 for an empty cell."""
        return self.cells["size_factor"].to_numpy()

    def output(self) -> Transform:
        return Scaling(self.size_factors, log=self.logged)

    def ranking(self, counts: Counts, batches: Array) -> Transform:
        return replace(self, params={**self.params, "log": False}).output()


def _cell_table(data: Dataset, columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({**columns, TOTAL: data.counts.totals}, index=data.obs.index)


def _storable(value: Any) -> Any:
    """Return an option as `uns` can hold it. Values given per cell or gene are only noted."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, list | tuple | range) and len(value) <= _LONGEST_OPTION:
        return list(value)
    return "<generator>" if isinstance(value, np.random.Generator) else _GIVEN_AS_VALUES


def _widen(values: Any, known: Array) -> Any:
    """Put the columns of `values` where `known` is true, among columns of zeros."""
    columns = np.flatnonzero(known)
    ones = np.ones(len(columns), dtype=np.float32)
    shape = (len(columns), len(known))
    spread = sparse.csr_matrix((ones, columns, np.arange(len(columns) + 1)), shape=shape)
    if not is_lazy(values):
        return values @ spread
    chunks = (values.chunks[0], (len(known),))
    return values.map_blocks(operator.matmul, spread, chunks=chunks, meta=values._meta)
