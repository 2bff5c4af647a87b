"""What the user says about a file, and the rule for when nothing is said."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from collections.abc import Collection

GenesIn: TypeAlias = Literal["rows", "columns"]
Decimal: TypeAlias = Literal["point", "comma"]
Strand: TypeAlias = Literal["unstranded", "forward", "reverse"]

_COUNTS = re.compile(r"count|(?<![a-z])(raw|umis?|reads)(?![a-z])", re.IGNORECASE)
_DERIVED = re.compile(r"log|norm|scale|corrected|[tc]pm|[fr]pkm|vst|spliced", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The keywords of `read` and `read_bulk`, as the formats get them."""

    bulk: bool = False
    layer: str | None = None
    assume_counts: bool = False
    genome: str | None = None
    assay: str | None = None
    include: tuple[str, ...] = ()
    sheet: str | None = None
    genes_in: GenesIn | None = None
    decimal: Decimal | None = None
    strand: Strand | None = None
    lazy: bool = False

    def __post_init__(self) -> None:
        for name, kind in (("genes_in", GenesIn), ("decimal", Decimal), ("strand", Strand)):
            allowed = kind.__args__  # type: ignore[attr-defined]
            if getattr(self, name) not in (None, *allowed):
                raise InputError(
                    f"`{name}` must be one of {listing(allowed)}, not {getattr(self, name)!r}."
                )

    def spell(self, keyword: str, value: object) -> str:
        """Write a choice for Python and for the command line: `sheet="A" (--sheet A)`."""
        prefix = "bulk-" if self.bulk and keyword != "strand" else ""
        word = f'"{value}"' if " " in str(value) else value
        return f'{keyword}="{value}" (--{prefix}{keyword.replace("_", "-")} {word})'

    def pick(self, keyword: str, names: Collection[str], noun: str, owner: object) -> str:
        """Return the name that was asked for, or the only one, or the one that says counts."""
        if (given := getattr(self, keyword)) is not None:
            if given not in names:
                raise InputError(f"{owner} has no {noun} {given!r}. It has: {listing(names, 20)}.")
            return str(given)
        exact = [name for name in names if name.lower() == "counts"]
        for likely in (list(names), exact, list(filter(says_counts, names))):
            if len(likely) == 1:
                return likely[0]
        if not names:
            raise InputError(f"{owner} has no {noun} that holds a matrix of numbers.")
        raise InputError(
            f"{owner} has more than one {noun}: {listing(names, 20)}. Choose one, as in "
            f"{self.spell(keyword, next(iter(names)))}."
        )


def says_counts(name: str) -> bool:
    """Whether a name promises raw counts: "raw_counts" does, and "logcounts" does not."""
    return bool(_COUNTS.search(name)) and not _DERIVED.search(name)
