"""Tests between two groups' draws: of mean, over-dispersion and residual over-dispersion."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, plural, warn
from cellnorm.methods.basics.posterior import GENE_PARAMETERS, offset
from cellnorm.numerics.chains import effective_size, medians

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.methods.basics.posterior import Draws

TESTS = dict(zip(("mean", "dispersion", "residual"), GENE_PARAMETERS, strict=True))
"""The parameter that each test compares."""


@dataclass(frozen=True)
class Group:
    """A group's draws under its label."""

    label: str
    draws: Draws

    @cached_property
    def ess(self) -> dict[str, Array]:
        """The effective sample sizes of each gene parameter; infinite without a chain."""
        drawn = {name: getattr(self.draws, name) for name in GENE_PARAMETERS}
        return {
            name: effective_size(values) if self.draws.sampled else np.full(values.shape[1], np.inf)
            for name, values in drawn.items()
            if values is not None
        }


@dataclass(frozen=True)
class Criteria:
    """What counts as a difference. `tolerances` has the least of each test."""

    tolerances: dict[str, float]
    rule: Rule
    offset: bool
    min_ess: float

    def __post_init__(self) -> None:
        for test, tolerance in self.tolerances.items():
            if not 0 <= tolerance < np.inf:
                raise InputError(f"`{test}_tolerance` must be 0 or more, not {tolerance!r}.")


def compare(
    first: Group, second: Group, selected: Array, criteria: Criteria
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Return a row for each gene, and each test's calibration. The groups share their genes."""
    scale = offset(first.draws.mu, second.draws.mu) if criteria.offset else 1.0
    sizes = [len(group.draws.cells) for group in (first, second)]
    columns: dict[str, Array] = {}
    calibrations, unmixed = [], np.zeros(len(selected), dtype=bool)
    for test, parameter in TESTS.items():
        a, b = getattr(first.draws, parameter), getattr(second.draws, parameter)
        if a is None:
            continue
        a = a / scale if test == "mean" else a
        blanks = np.array([group.draws.blank(parameter) for group in (first, second)])
        untested = blanks.any(axis=0)
        typical = np.where(blanks, np.nan, [medians(a), medians(b)])
        tolerance = criteria.tolerances[test]
        differences = a - b if test == "residual" else np.log2(a / b)
        change = np.where(untested, np.nan, medians(differences))
        probability = np.where(untested, np.nan, _probability(differences, tolerance))
        if test == "dispersion":  # Over-dispersion falls with the mean, so the two are confounded.
            untested |= ~np.isin(columns["mean_result"], ("NoDiff", "ExcludedByUser"))
        low_ess = np.minimum(first.ess[parameter], second.ess[parameter]) <= criteria.min_ess
        unmixed |= low_ess & selected & ~untested
        calibration = criteria.rule.calibrate(
            probability[selected & ~untested & ~low_ess],
            f"the {test} test of {first.label!r} against {second.label!r}",
        )
        called = probability > calibration["threshold"]
        labels = {
            "ExcludedLowESS": low_ess,
            "ExcludedByUser": ~selected,
            "ExcludedFromTesting": untested,
            "ExcludedSmallDiff": called & (np.abs(change) < tolerance),
        }
        higher = np.where(change > 0, f"{first.label}+", f"{second.label}+")
        changes = {"log2_fold_change": change, "fold_change": 2**change}
        own = {
            "overall": np.average(typical, axis=0, weights=sizes),
            "1": typical[0],
            "2": typical[1],
            **({"difference": change} if test == "residual" else changes),
            "probability": probability,
            "result": np.select([*labels.values(), called], [*labels, higher], "NoDiff"),
        }
        columns |= {f"{test}_{name}": values for name, values in own.items()}
        calibrations.append({"test": test, "tolerance": tolerance, "offset": scale, **calibration})
    if unmixed.any():
        warn(
            f"{plural(int(unmixed.sum()), 'gene')} had an effective sample size of "
            f"{criteria.min_ess:g} or less in {first.label!r} or {second.label!r}, and missed a "
            "test (ExcludedLowESS). Fit with more `n_draws`."
        )
    return pd.DataFrame(columns), calibrations


def _probability(differences: Array, tolerance: float) -> Array:
    if tolerance:
        return (np.abs(differences) > tolerance).mean(axis=0)
    return np.abs(2 * (differences > 0).mean(axis=0) - 1)
