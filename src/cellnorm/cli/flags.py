"""Command-line flags from a method's declared options."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Sequence
from dataclasses import fields
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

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

    def run(*arguments: Any, **keywords: Any) -> None:
        for name in keywords.keys() & switchable:
            if str(keywords[name]).lower() == "false":
                keywords[name] = False
        command(declaration, *arguments, **keywords)

    hints = typing.get_type_hints(
        command, {**command.__globals__, "Options": Any}, include_extras=True
    )
    _, *own, _ = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(annotation=hints[parameter.name]) for parameter in own]
    switchable = set()
    types = typing.get_type_hints(declaration)
    for field in fields(declaration):
        if field.name in _NOT_FLAGS:
            continue
        if Literal[False] in typing.get_args(types[field.name]):
            switchable.add(field.name)
        flag = inspect.signature(declaration).parameters[field.name]
        parameters.append(flag.replace(annotation=_flag_type(types[field.name])))
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    own_help = inspect.cleandoc(command.__doc__ or "").partition("----------\n")[2]
    run.__doc__ = f"{declaration.help()}\n{own_help}"
    return run


def _flag_type(hint: Any) -> Any:
    choices = typing.get_args(hint) if typing.get_origin(hint) in (Union, UnionType) else (hint,)
    lists = [choice for choice in choices if typing.get_origin(choice) is Sequence]
    if lists:
        kind = list[typing.get_args(lists[0])[0]]  # type: ignore[misc,valid-type]
        many = Parameter(group=_METHOD, consume_multiple=True, negative=())
        return Annotated[kind | None, many]
    return Annotated[choices[0] | None, Parameter(group=_METHOD)]
