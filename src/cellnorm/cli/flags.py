"""Command-line flags from a method's declared options."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from collections.abc import Callable

    from cellnorm.core.options import Options

_METHOD = Group("Method", sort_key=2)
_NOT_FLAGS = ("copy", "layer", "assume_counts")  # The last two belong to reading.


def with_method_flags(
    command: Callable[..., None], declaration: type[Options]
) -> Callable[..., None]:
    """Return `command(declaration, ..., **options)` as a command with a flag for each option."""
    option_types, defaults = get_type_hints(declaration), declaration.command_defaults
    types = get_type_hints(command, {**command.__globals__, "Options": Any}, include_extras=True)
    _, *parameters, _ = inspect.signature(command).parameters.values()
    for name, option in inspect.signature(declaration).parameters.items():
        if name not in _NOT_FLAGS:
            parameters.append(option)
            types[name] = _flag_type(option_types[name])
    if "output" in option_types:  # The method's option takes the long flag from the file.
        types["destination"] = Annotated[Path, Parameter(name="-o")]

    def run(*arguments: Any, **keywords: Any) -> None:
        for name, value in keywords.items():
            if Literal[False] in get_args(option_types.get(name)) and value.lower() == "false":
                keywords[name] = False
        command(declaration, *arguments, **{**defaults, **keywords})

    run.__annotations__ = {flag.name: types[flag.name] for flag in parameters}
    run.__dict__["__signature__"] = inspect.Signature(
        [
            flag.replace(annotation=types[flag.name], default=defaults.get(flag.name, flag.default))
            for flag in parameters
        ]
    )
    own_help = inspect.cleandoc(command.__doc__ or "").partition("----------\n")[2]
    run.__doc__ = f"{declaration.help()}\n{own_help}"
    return run


def _flag_type(hint: Any) -> Any:
    """A flag takes several values if the option can, and otherwise the first type of a union."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    lists = [choice for choice in choices if get_origin(choice) is Sequence]
    if lists:
        kind = list[get_args(lists[0])[0]]  # type: ignore[misc,valid-type]
        many = Parameter(group=_METHOD, consume_multiple=True, negative=())
        return Annotated[kind | None, many]
    return Annotated[choices[0] | None, Parameter(group=_METHOD)]
