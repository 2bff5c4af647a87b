"""The table of methods: every package in `cellnorm.methods`."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cellnorm import methods
from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    from cellnorm.core.model import Model
    from cellnorm.core.options import Options


@cache
def method_names() -> tuple[str, ...]:
    """List the methods, in alphabetical order."""
    return tuple(found.name for found in pkgutil.iter_modules(methods.__path__) if found.ispkg)


def options_class(method: str) -> type[Options]:
    """Return a method's declaration, importing nothing heavy."""
    from cellnorm.core.options import Options

    return _defined_in(_package(method), Options)


def model_class(method: str) -> type[Model]:
    """Return a method's model."""
    from cellnorm.core.model import Model

    return _defined_in(f"{_package(method)}.model", Model)


def _package(method: str) -> str:
    name = str(method).lower().replace("-", "_")
    if name not in method_names():
        raise InputError(
            f"There is no method {method!r}. The methods are: {listing(method_names(), 50)}."
        )
    return f"{methods.__name__}.{name}"


@cache
def _defined_in(module: str, base: type) -> Any:
    (found,) = (
        value
        for value in vars(import_module(module)).values()
        if isinstance(value, type) and issubclass(value, base) and value.__module__ == module
    )
    return found
