"""What is compared: registered methods, their variants, users' functions and the controls."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from cellnorm.comparison import given
from cellnorm.core.errors import InputError, listing
from cellnorm.methods.table import method_names, model_class, options_class

if TYPE_CHECKING:
    from collections.abc import Iterator

    from cellnorm.comparison.cells import Cells
    from cellnorm.core.model import Model

Recipe: TypeAlias = str | tuple[str, Mapping[str, Any]] | Callable[..., Any]
"""A method's name, a name with options, or a function of an AnnData."""
Methods: TypeAlias = Recipe | Mapping[str, Recipe] | Iterable[Recipe | Mapping[str, Recipe]]

UNNORMALIZED, SHUFFLED = CONTROLS = ("no_normalization", "shuffled")
_LARGEST_DENSE = 10**9  # Values; beyond them, the advice is to keep the model and make no matrix.
_NOT_OPTIONS = ("layer", "assume_counts", "key_added", "copy")


@dataclass(frozen=True)
class Candidate:
    """One row of the comparison: a registered `method` with `options`, or a `function`."""

    name: str
    title: str
    method: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[[Cells], Model] | None = None

    @property
    def is_control(self) -> bool:
        """Whether it is there only to be beaten."""
        return self.name in CONTROLS

    @property
    def is_users(self) -> bool:
        """Whether it is the user's own function."""
        return self.method is None and not self.is_control

    def fit(self, cells: Cells) -> Model:
        """Fit it to the cells."""
        if self.function is not None:
            return self.function(cells)
        assert self.method is not None
        declaration = options_class(self.method)
        for option in fields(declaration):
            required = option.default is MISSING and option.default_factory is MISSING
            if required and option.name not in self.options:
                raise InputError(f"It needs `{option.name}`, which was not given.")
        options = {name: cells.own(value) for name, value in self.options.items()}
        return model_class(self.method).fit(cells.data, declaration.parse(options))

    def offered(self, offers: Mapping[str, Any]) -> Candidate:
        """Take each offered option that the method has, unless the user set it."""
        if self.method is None:
            return self
        known = {option.name for option in fields(options_class(self.method))}
        taken = {key: value for key, value in offers.items() if key in known and value is not None}
        return replace(self, options={**taken, **self.options})

    def call(self, n_values: int, **reading: Any) -> str:
        """Return the line of Python that applies it to `adata`, of `n_values` cells x genes."""
        if self.method is None:
            return ""
        keywords = [
            f"{name}={_source(value)}" for name, value in {**self.options, **reading}.items()
        ]
        dense = options_class(self.method).parse(dict(self.options)).dense_output()
        if dense and n_values > _LARGEST_DENSE:
            return f"model = cn.fit({', '.join(['adata', _source(self.method), *keywords])})"
        renamed = [] if self.name == self.method else [f"key_added={_source(self.name)}"]
        return f"cn.pp.{self.method}({', '.join(['adata', *keywords, *renamed])})"


def candidates(methods: Methods | None, seed: int) -> list[Candidate]:
    """Return what the user asked for, and then the controls."""
    found = list(_parse("all" if methods is None else methods))
    if not found:
        raise InputError("`methods` is empty. Name some, or leave it out to compare them all.")
    found += [
        Candidate(UNNORMALIZED, "No normalization", function=given.unnormalized),
        Candidate(SHUFFLED, "Shuffled", function=partial(given.shuffled, seed=seed)),
    ]
    names = [candidate.name for candidate in found]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(
            f"The name {listing(repeated)} is taken twice (the controls always run). Give variants "
            'names of their own: methods={"cp10k": ("shifted_log", {"target_sum": 1e4})}.'
        )
    return found


def _parse(methods: Any, name: str | None = None) -> Iterator[Candidate]:
    match methods:
        case "all" if name is None:
            yield from (_registered(method, {}, None) for method in method_names())
        case str():
            yield _registered(methods, {}, name)
        case tuple((str() as method, Mapping() as options)):
            yield _registered(method, options, name)
        case _ if callable(methods):
            name = name or getattr(methods, "__name__", "<lambda>").replace("<lambda>", "function")
            yield Candidate(name, name, function=partial(given.from_function, methods))
        case Mapping() if name is None:
            for key, recipe in methods.items():
                yield from _parse(recipe, str(key))
        case Iterable() if name is None:
            for recipe in methods:
                yield from _parse(recipe)
        case _:
            raise InputError(
                f"`methods` holds {methods!r}. Give a method's name, a pair such as "
                '("shifted_log", {"target_sum": 1e4}), or a function of an AnnData.'
            )


def _registered(method: str, options: Mapping[str, Any], name: str | None) -> Candidate:
    declaration = options_class(method)
    known = [option.name for option in fields(declaration) if option.name not in _NOT_OPTIONS]
    if unknown := [option for option in options if option not in known]:
        raise InputError(
            f"In a comparison, {declaration.name} has no option {listing(unknown)}. "
            f"Its options are: {listing(known, len(known))}."
        )
    if name is None:
        settings = [f"{key}={_source(value)}".replace('"', "") for key, value in options.items()]
        name = ":".join([declaration.name, *settings]).replace("/", "_")
    title = declaration.title if name == declaration.name else name
    return Candidate(name, title, declaration.name, dict(options))


def _source(value: Any) -> str:
    """Write an option as Python. Values per cell or gene are left for the user to fill in."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, list | tuple | range) and len(value) < 40:
        return f"[{', '.join(map(_source, value))}]"
    return repr(value) if isinstance(value, bool | int | float | None) else "..."
