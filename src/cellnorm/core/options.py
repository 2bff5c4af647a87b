"""How a method declares itself. Nothing heavy is imported here, so that `--help` is quick."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.random import Generator
    from numpy.typing import ArrayLike

    Column: TypeAlias = str | ArrayLike
    """The name of a column of `obs` or `var`, or the values themselves."""
    Seed: TypeAlias = int | Generator | None
    """A seed or a generator. `None` draws a fresh seed."""
else:  # The command line reads the types at run time, and can pass only these.
    Column, Seed = str, int

_SECTION = "Parameters\n----------\n"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of one method, shared by `cn.fit`, `cn.pp` and the command line.

    A subclass's docstring is the method's help, and ends with its own parameters.

    Parameters
    ----------
    layer
        Where the counts are: a layer, or "raw". By default, `X`.
    assume_counts
        Accept values that look normalized, and barcodes that look unfiltered.
    key_added
        The name of the result: its layer, its record in `uns`, and the prefix of its columns.
        By default, the name of the method.
    copy
        Return an annotated copy, and leave the input as it is.
    """

    name: ClassVar[str]
    """The method's name, and that of its package under `cellnorm.methods`."""
    title: ClassVar[str]
    """The name as prose."""
    citation: ClassVar[str]
    command_defaults: ClassVar[dict[str, Any]] = {}
    """Where the defaults of `cellnorm normalize` differ: of these options, and of its own flags."""

    layer: str | None = None
    assume_counts: bool = False
    key_added: str | None = None
    copy: bool = False

    @classmethod
    def parse(cls, keywords: dict[str, Any]) -> Options:
        """Build the options from a user's keywords."""
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in known]:
            raise InputError(
                f"{cls.name} has no option {listing(unknown)}. "
                f"Its options are: {listing(known, len(known))}."
            )
        return cls(**keywords)

    @classmethod
    def help(cls) -> str:
        """Return the docstring, with the inherited parameters after the method's own."""
        own, *inherited = (inspect.cleandoc(base.__doc__ or "") for base in cls.__mro__[:-1])
        shared = [text.partition(_SECTION)[2] for text in inherited]
        return "\n".join([own if _SECTION in own else f"{own}\n\n{_SECTION.strip()}", *shared])

    def dense_output(self) -> bool:
        """Whether the result is a dense matrix, whose size is then checked before the fit."""
        return False

    def output_genes(self) -> Column | None:
        """Return the mask of genes to write to `obsm`; `None` writes a layer of all genes."""
        return None

    def require_positive(self, *names: str, infinite: bool = False) -> None:
        """Refuse options that are given and are not positive numbers."""
        for name in names:
            value = getattr(self, name)
            if value is None:
                continue
            is_number = hasattr(value, "__float__") and not isinstance(value, bool)
            if not (is_number and value > 0 and (infinite or value < float("inf"))):
                raise InputError(f"`{name}` must be a positive number, not {value!r}.")

    def require_choice(self, name: str, choices: Sequence[str]) -> None:
        """Refuse an option that is none of its choices."""
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"`{name}` must be one of {listing(choices, 10)}, not {value!r}.")

    def require_one_of(self, *names: str) -> None:
        """Refuse options that contradict each other."""
        defaults = {field.name: field.default for field in fields(self)}
        given = [name for name in names if _differs(getattr(self, name), defaults[name])]
        if len(given) > 1:
            raise InputError(f"`{given[0]}` and `{given[1]}` can't be combined: give one of them.")


@dataclass(frozen=True, kw_only=True)
class ScalingOptions(Options):
    """The keywords of a method that divides counts by size factors.

    Parameters
    ----------
    log
        Take the natural `log1p` of the scaled counts.
    """

    log: bool = True


def _differs(value: object, default: object) -> bool:
    return value is not None if default is None else value != default
