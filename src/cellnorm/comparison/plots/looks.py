"""One colour for each method, and one for each label, in every figure."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from cellnorm.comparison.candidates import SHUFFLED, UNNORMALIZED
from cellnorm.core.errors import InputError, listing
from cellnorm.figures.charts import Look
from cellnorm.figures.style import PALETTE, colour
from cellnorm.methods.table import method_names

if TYPE_CHECKING:
    from cellnorm.comparison.result import Comparison

T = TypeVar("T")

FAINT = "#C4C4C4"
NEUTRAL = "#3D4A5C"
"""For series that are no method, so that they take no method's colour."""
_MARKERS = "osD^v<>PXph*"
_CONTROL_COLOURS = {UNNORMALIZED: "#555555", SHUFFLED: "#AAAAAA"}


def looks(comparison: Comparison) -> dict[str, Look]:
    """Return each candidate's look. A registered method has the same in every comparison."""
    order = list(dict.fromkeys([*method_names(), *comparison.candidates]))

    def look(name: str) -> Look:
        title, place = comparison.title(name), order.index(name)
        if name in _CONTROL_COLOURS:
            return Look(
                title, _CONTROL_COLOURS[name], "x" if name == SHUFFLED else "+", dashed=True
            )
        return Look(title, colour(place), _MARKERS[place % len(_MARKERS)])

    return {name: look(name) for name in comparison.candidates}


def method_colour(method: str) -> str:
    """Return the colour of a registered method."""
    return colour(method_names().index(method))


def largest(groups: pd.Series[str], limit: int = len(PALETTE)) -> pd.Categorical:
    """Keep the `limit` largest groups, in their own order. Cells of the others get no group."""
    sizes = groups.value_counts(sort=False)
    dropped = sizes.index[np.argsort(-sizes.to_numpy(), kind="stable")[limit:]]
    return pd.Categorical(groups).remove_categories(dropped).remove_unused_categories()


def chosen(comparison: Comparison, method: str | None) -> str:
    """Return the method that a figure was asked for: by default, the best."""
    if method is None:
        return comparison.best
    if method not in comparison.models:
        ran = listing(comparison.models, 30)
        raise InputError(f"The comparison has no result for {method!r}. Those that ran are: {ran}.")
    return method


def made(comparison: Comparison, check: str, result: T | None) -> T:
    """Return the result of a check, or say why there is none."""
    if result is None:
        reason = comparison.checks.skipped[check]
        raise InputError(f"The check {check!r} was not made. {reason}")
    return result
