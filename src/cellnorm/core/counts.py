"""Checked counts, visited in row blocks."""

from __future__ import annotations

from copy import deepcopy
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cellnorm.core import checks
from cellnorm.core.block import Array, Block
from cellnorm.core.errors import InputError, plural, warn
from cellnorm.core.source import Source, source_of, tidy
from cellnorm.core.survey import Survey

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from cellnorm.core.transform import Transform

T = TypeVar("T")


class Counts:
    """A cells x genes matrix of counts, wherever it lives.

    A fit is written as passes over the blocks, and so runs unchanged on any source. The checks
    ride on the first pass: call `map` or `sum` before reading `totals`, and they cost no pass
    of their own. A block function must return its result, not write it somewhere, as it may
    run in another process.

    Parameters
    ----------
    matrix
        Anything that AnnData can hold, a `Block` or a `Source`.
    name
        What messages call the matrix.
    assume_counts
        Skip the tests for normalized values and unfiltered droplets.
    notes
        Whether to warn of empty cells, empty genes and fractions.
    elsewhere
        Returns a sentence on where the counts may be, for a refusal.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        name: str = "The matrix",
        assume_counts: bool = False,
        notes: bool = True,
        elsewhere: Callable[[], str] = lambda: "Pass raw counts.",
    ) -> None:
        self._source = matrix if isinstance(matrix, Source) else source_of(matrix)
        self._name, self._assume_counts = name, assume_counts
        self._notes, self._elsewhere = notes, elsewhere
        self._survey: Survey | None = None
        self._trusted = False
        self.n_cells, self.n_genes = self._source.shape
        if not self.n_cells or not self.n_genes:
            raise InputError(
                f"{name} is empty: it has {plural(self.n_cells, 'cell')} and "
                f"{plural(self.n_genes, 'gene')}. Check the file, and any filter applied to it."
            )

    @classmethod
    def trusted(cls, matrix: Block | Source) -> Counts:
        """Wrap cells or genes that were cut from checked counts."""
        counts = cls(matrix, assume_counts=True, notes=False)
        counts._trusted = True
        return counts

    @property
    def survey(self) -> Survey:
        """What the first pass found."""
        if not self._surveyed():
            list(self._first_pass(_nothing, "Reading counts", 1))
        assert self._survey is not None
        return self._survey

    @property
    def totals(self) -> Array:
        """Each cell's total, in float64."""
        return self.survey.totals

    @property
    def nonempty(self) -> Array:
        """Whether each cell has any count."""
        return self.totals > 0

    @cached_property
    def gene_totals(self) -> Array:
        """Each gene's total, in float64."""
        memo = self._source.memo
        if "gene_totals" not in memo:
            memo["gene_totals"] = self.sum(Block.gene_totals, "Summing genes")
        self._checked()
        return memo["gene_totals"].copy()

    def map(
        self, function: Callable[[Block], T], label: str = "Fitting", min_cells: int = 1
    ) -> Iterable[T]:
        """Give `function(block)` for each block, in order. `min_cells` asks for larger blocks."""
        if self._trusted or self._surveyed():
            return self._source.map(function, label, min_cells)
        return list(self._first_pass(function, label, min_cells))

    def sum(
        self, function: Callable[[Block], Array], label: str = "Fitting", min_cells: int = 1
    ) -> Array:
        """Add up `function(block)` in float64, in block order."""
        parts = self._stream(function, label, min_cells)
        total = np.array(next(parts), dtype=np.float64)
        for part in parts:
            total += part
        return total

    def per_cell(self, function: Callable[[Block], Array], label: str = "Fitting") -> Array:
        """Join `function(block)`, which has one row per cell of the block."""
        parts = self._stream(function, label, 1)
        first = np.asarray(next(parts))
        out, filled = np.empty((self.n_cells, *first.shape[1:]), first.dtype), 0
        for part in map(np.asarray, chain([first], parts)):
            out = out.astype(np.result_type(out, part), copy=False)
            out[filled : filled + len(part)] = part
            filled += len(part)
        return out[:filled]

    def map_groups(
        self, function: Callable[[Block, int], T], groups: Sequence[Array], label: str = "Fitting"
    ) -> Iterator[T]:
        """Yield `function(block, i)`, where the block holds the cells `groups[i]` in that order."""
        return self._checked().map_groups(function, groups, label)

    def take(self, cells: Array) -> Block:
        """Bring the given cells into memory, in the order given."""
        (block,) = self.map_groups(_first_argument, [cells], "Sampling cells")
        return block

    def head(self, n_cells: int) -> Block:
        """Return up to `n_cells` cells that are cheap to reach, to plan a pass."""
        return self._checked().head(n_cells)

    def select(self, genes: Array) -> Counts:
        """Return the genes at the given distinct positions, without copying the matrix."""
        if np.array_equal(genes, np.arange(self.n_genes)):
            return self
        return Counts.trusted(self._checked().select(genes))

    def apply(self, transform: Transform) -> Any:
        """Return the transformed matrix in float32: CSR if sparse, and lazy if the counts are."""
        return self._checked().apply(transform)

    def check_room(self, n_genes: int) -> None:
        """Refuse a dense result of `n_genes` columns that can't be held."""
        self._source.check_room(n_genes)

    def _checked(self) -> Source:
        if not self._trusted:
            _ = self.survey
        return self._source

    def _stream(self, function: Callable[[Block], T], label: str, min_cells: int) -> Iterator[T]:
        """Like `map`, but holding no results: the checks end only when the last is taken."""
        if self._trusted or self._surveyed():
            return self._source.map(function, label, min_cells)
        return self._first_pass(function, label, min_cells)

    def _surveyed(self) -> bool:
        """Whether the first pass was made, here or in an earlier call on the same file."""
        if self._survey is None and not self._trusted and "survey" in (memo := self._source.memo):
            self._accept(*memo["survey"])
        return self._survey is not None

    def _first_pass(
        self, function: Callable[[Block], T], label: str, min_cells: int
    ) -> Iterator[T]:
        surveys, untidy = [], False
        visit = partial(_survey_then, function, self._trusted)
        for survey, tidied, result in self._source.map(visit, label, min_cells):
            if not survey.in_range:
                raise InputError(f"{self._name} is damaged: it has entries outside its columns.")
            if problem := checks.invalid_values(survey):
                raise InputError(f"{self._name} {problem}. {self._elsewhere()}")
            surveys.append(survey)
            untidy |= tidied
            yield from result
        if self._trusted:
            self._survey = Survey.join(surveys)
        else:
            self._source.memo["survey"] = found = Survey.join(surveys), untidy
            self._accept(*found)

    def _accept(self, survey: Survey, untidy: bool) -> None:
        self._judge(survey)
        self._survey = deepcopy(survey)
        if untidy:
            self._source = self._source.tidied()

    def _judge(self, survey: Survey) -> None:
        if not survey.totals.any():
            raise InputError(f"{self._name} is empty: every value is zero. {self._elsewhere()}")
        if not self._assume_counts:
            if sign := checks.normalized_values(survey):
                raise InputError(
                    f"{self._name} {sign}. {self._elsewhere()} If these really are counts, pass "
                    "assume_counts=True (--assume-counts)."
                )
            if depths := checks.droplet_depths(survey.totals):
                raise InputError(
                    f"{self._name} looks like unfiltered droplets: the median barcode has "
                    f"{depths[0]:,.0f} counts, and the cells about {depths[1]:,.0f}. Use the "
                    "filtered matrix, or drop shallow barcodes with --min-counts (in Python, "
                    "`adata[totals >= 500]`). To keep them all, pass assume_counts=True."
                )
        if not self._notes:
            return
        if survey.fractional and not self._assume_counts:
            warn(f"{self._name} has fractions. They are taken as estimated counts.")
        empty = {"cell": np.sum(survey.totals == 0), "gene": np.sum(~survey.seen)}
        if found := [plural(int(n), f"empty {noun}") for noun, n in empty.items() if n]:
            warn(f"{self._name} has {' and '.join(found)}: kept as zeros, and left out of the fit.")


def _survey_then(
    function: Callable[[Block], T], trusted: bool, block: Block
) -> tuple[Survey, bool, list[T]]:
    survey = Survey.of(block)
    if not survey.in_range or checks.invalid_values(survey):
        return survey, False, []
    if trusted or survey.tidy:
        return survey, False, [function(block)]
    block = tidy(block)
    return Survey.of(block), True, [function(block)]


def _nothing(_: Block) -> None:
    return None


def _first_argument(block: Block, _: int) -> Block:
    return block
