"""R's objects as `rdata` parses them. Only what is asked for is converted; nothing is run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rdata import parser
from scipy import sparse

from cellnorm.core.errors import InputError
from cellnorm.io import limits
from cellnorm.io.files import damaged
from cellnorm.io.matrix import compressed, named

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.io.files import File

_EMPTY_SLOT = b"\x01NULL\x01"
_LATIN1 = 4  # The flag of a string in that encoding.
_SPARSE = ("dgCMatrix", "dgRMatrix", "dgTMatrix")


@dataclass(frozen=True)
class Node:
    """One object. `node["name"]` gives a slot or attribute, which is false if it is absent."""

    source: Any
    file: File

    @classmethod
    def of(cls, file: File) -> Node:
        """Parse an `.rds` file, or a workspace, which is a list of named objects."""
        content = file.content().getvalue()
        checked = {
            name: partial(_sequence, parser.DEFAULT_ALTREP_MAP[name], file)
            for name in (b"compact_intseq", b"compact_realseq")
        }
        try:
            parsed = parser.parse_data(
                content,
                altrep_constructor_dict={**parser.DEFAULT_ALTREP_MAP, **checked},
                extension=".rda" if content[:2] == b"RD" else ".rds",
            )
        except NotImplementedError as error:
            raise InputError(
                f"{file} is damaged, or holds something that only R can read ({error}). In R, "
                "save the matrix of counts alone with `saveRDS`."
            ) from error
        return cls(parsed.object, file)

    def __bool__(self) -> bool:
        if self.kind == "SYM":
            return bool(self.source.value.value != _EMPTY_SLOT)
        return self.kind not in ("NIL", "NILVALUE")

    def __getitem__(self, name: str) -> Node:
        return self._child(self.source and self.source.attributes).items().get(name, self._child())

    @property
    def kind(self) -> str:
        """R's internal type, such as "REAL", "VEC" or "S4"."""
        return "NIL" if self.source is None else self.source.info.type.name

    @property
    def r_class(self) -> str:
        """The first class, or "" if there is none."""
        return str(self["class"].strings()[0]) if self["class"] else ""

    @property
    def is_matrix(self) -> bool:
        """Whether this is a matrix of numbers, dense or sparse."""
        if self.kind in ("INT", "REAL"):
            return bool(self["dim"]) and len(self["dim"].numbers()) == 2
        return self.r_class in (*_SPARSE, "dgeMatrix")

    @property
    def is_frame(self) -> bool:
        """Whether this is a data frame of R or of Bioconductor."""
        return bool(self["row.names"] or self["nrows"])

    def items(self) -> dict[str, Node]:
        """Return the named parts of a list, a pair list or an environment."""
        if self.kind == "S4":
            return (self["listData"] or self[".xData"]).items()
        if self.kind == "VEC":
            parts = self.parts()
            labels = self["names"].strings() or range(1, len(parts) + 1)
            return {
                str(name or at): part
                for at, (name, part) in enumerate(zip(labels, parts, strict=True), 1)
            }
        if self.kind == "ENV":
            chains = [
                self._child(self.source.value.frame),
                *self._child(self.source.value.hash_table).parts(),
            ]
            return {name: part for chain in chains for name, part in chain.items().items()}
        found, link = {}, self
        while link.kind == "LIST":
            tag = self._child(link.source.tag)
            part, link = map(self._child, link.source.value)
            if tag:
                found[tag.source.value.value.decode(errors="replace")] = part
        return found

    def get(self, name: str) -> Node:
        """Return a part by name, which is false if it is absent."""
        return self.items().get(name, self._child())

    def parts(self) -> list[Node]:
        """Return the elements of a list."""
        return list(map(self._child, self.source.value)) if self.kind == "VEC" else []

    def numbers(self) -> Array:
        """Return a numeric vector, with NaN for NA."""
        values = self.source.value
        return (
            values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)
        )

    def strings(self) -> list[str | None]:
        """Return a vector as text, with `None` for NA. Anything else gives an empty list."""
        if self.kind in ("INT", "REAL"):
            return [str(value) for value in self.column()]
        return [
            None
            if char.value is None
            else char.value.decode("latin-1" if char.info.gp & _LATIN1 else "utf-8")
            for char in (self.source.value if self.kind == "STR" else ())
        ]

    def column(self) -> Any:
        """Return a vector or a factor as pandas holds it, or else `None`."""
        if self["levels"] and self.kind == "INT":
            codes = np.ma.filled(self.source.value, 0) - 1
            return pd.Categorical.from_codes(codes, list(map(str, self["levels"].strings())))
        if self.kind == "STR":
            return np.array(self.strings(), dtype=object)
        if self.kind == "LGL" and np.ma.is_masked(flags := self.source.value):
            return pd.arrays.BooleanArray(flags.data, flags.mask)
        return self.numbers() if self.kind in ("INT", "REAL", "LGL") and not self["dim"] else None

    def row_names(self) -> list[str | None]:
        """Return a data frame's row names, or an empty list if its rows are only numbered."""
        names = self["row.names"] or self["rownames"]
        return names.strings() if names.kind == "STR" else []

    def frame(self, index: Any) -> pd.DataFrame:
        """Return the plain columns of a data frame, under the given names."""
        columns = {name: part.column() for name, part in self.items().items()}
        return named(
            index, {name: column for name, column in columns.items() if column is not None}
        )

    def dimnames(self) -> tuple[list[str | None], list[str | None]]:
        """Return a matrix's row names and column names. Either may be empty."""
        rows, columns = (self["dimnames"] or self["Dimnames"]).parts() or [self._child()] * 2
        return rows.strings(), columns.strings()

    def transposed(self) -> Any:
        """Return a matrix with R's columns as rows, which takes no copy."""
        if not self.is_matrix:
            raise InputError(
                f"The matrix in {self.file} is a {self.r_class or self.kind}, whose values are not "
                'in the file or need R. In R, save `as(counts, "dgCMatrix")` with `saveRDS`.'
            )
        n_rows, n_columns = map(int, (self["dim"] or self["Dim"]).numbers())
        limits.check_shape((n_rows, n_columns), self.file)
        if self.r_class not in _SPARSE:
            return (self["x"] or self).numbers().reshape(n_columns, n_rows)
        limits.check_room(8 * (n_rows + n_columns), self.file)
        data = self["x"].numbers()
        if self.r_class == "dgTMatrix":
            places = self["j"].numbers(), self["i"].numbers()
            return sparse.csr_matrix((data, places), shape=(n_columns, n_rows))
        offsets = self["p"].numbers()
        if self.r_class == "dgRMatrix":
            by_row = compressed(data, self["j"].numbers(), offsets, (n_rows, n_columns), self.file)
            return by_row.T.tocsr()
        return compressed(data, self["i"].numbers(), offsets, (n_columns, n_rows), self.file)

    def _child(self, source: Any = None) -> Node:
        while source is not None and source.referenced_object is not None:
            source = source.referenced_object
        return Node(source, self.file)


def _sequence(expand: Any, file: File, state: Any) -> Any:
    """Expand `1:n`, which a file stores as three numbers however long it is."""
    if not 0 <= state.value[0] <= limits.MAX_DIMENSION:
        raise damaged(file, f"it declares a vector of {state.value[0]:,.0f} values")
    if state.value[0] > 2**20:
        limits.check_room(50 * state.value[0], file)
    return expand(state)
