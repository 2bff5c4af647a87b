"""Tests between two groups' draws: of mean, over-dispersion and residual over-dispersion."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.methods.basics.posterior import GENE_PARAMETERS, offset
from cellnorm.methods.basics.problem import PRIOR_VARIANCE
from cellnorm.numerics.chains import effective_size, medians

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.methods.basics.posterior import Draws

TESTS = dict(zip(("mean", "dispersion", "residual"), GENE_PARAMETERS, strict=True))
"""The parameter that each test compares."""

_OFFSETS = ("ratios", "medians", "none")
_LEAST_SHARE_OF_COUNTS = 0.25  # In the precision of log mu, as for a gene with none.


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
    offset: str
    min_ess: float
    max_q_value: float

    def __post_init__(self) -> None:
        if self.offset not in _OFFSETS:
            raise InputError(f"`offset` must be one of {listing(_OFFSETS)}, not {self.offset!r}.")
        if not 0 < self.max_q_value <= 1:
            raise InputError(
                f"`max_q_value` must be above 0 and at most 1, not {self.max_q_value}."
            )
        for test, tolerance in self.tolerances.items():
            if not 0 <= tolerance < np.inf:
                raise InputError(f"`{test}_tolerance` must be 0 or more, not {tolerance!r}.")


def compare(
    first: Group, second: Group, selected: Array, criteria: Criteria
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Return a row for each gene, and each test's calibration. The groups share their genes."""
    by = criteria.offset
    scale = 1.0 if by == "none" else offset(first.draws, second.draws, by)
    columns: dict[str, Array] = {}
    calibrations, unmixed = [], np.zeros(len(selected), dtype=bool)
    for test, parameter in TESTS.items():
        if parameter not in first.ess:
            continue
        tolerance = criteria.tolerances[test]
        own, z = _estimates(first.draws, second.draws, parameter, scale, tolerance)
        sizes = np.minimum(first.ess[parameter], second.ess[parameter])
        untested = np.isnan(z)
        low_ess = (sizes <= criteria.min_ess) & ~untested
        if test == "dispersion":  # Over-dispersion falls with the mean, so the two are confounded.
            untested |= ~np.isin(columns["mean_result"], ("NoDiff", "ExcludedByUser"))
        unmixed |= low_ess & selected & ~untested
        tested = selected & ~untested & ~low_ess
        own["q_value"] = _q_values(z, tested)
        certain = own["q_value"] <= criteria.max_q_value
        subject = f"the {test} test of {first.label!r} against {second.label!r}"
        calibration = criteria.rule.calibrate(own["probability"][tested], subject, certain[tested])
        called = own["probability"] > calibration["threshold"]
        change = own["difference" if test == "residual" else "log2_fold_change"]
        labels = {
            "ExcludedLowESS": low_ess,
            "ExcludedByUser": ~selected,
            "ExcludedFromTesting": untested,
            "ExcludedSmallDiff": called & (np.abs(change) < tolerance),
            "ExcludedUncertain": called & ~certain,
        }
        higher = np.where(change > 0, f"{first.label}+", f"{second.label}+")
        own["result"] = np.select([*labels.values(), called], [*labels, higher], "NoDiff")
        columns |= {f"{test}_{name}": values for name, values in own.items()}
        calibrations.append({"test": test, "tolerance": tolerance, "offset": scale, **calibration})
    if unmixed.any():
        warn(
            f"{plural(int(unmixed.sum()), 'gene')} had an effective sample size of "
            f"{criteria.min_ess:g} or less in {first.label!r} or {second.label!r}, and missed a "
            "test (ExcludedLowESS). Fit with more `n_draws`."
        )
    return pd.DataFrame(columns), calibrations


def _estimates(
    first: Draws, second: Draws, parameter: str, scale: float, tolerance: float
) -> tuple[dict[str, Array], Array]:
    """Return a test's numeric columns, and each change in standard errors. Blanks give NaN."""
    a, b = getattr(first, parameter), getattr(second, parameter)
    a = a / scale if parameter == "mu" else a
    blanks = np.array([first.blank(parameter), second.blank(parameter)])
    typical = np.where(blanks, np.nan, [medians(a), medians(b)])
    overall = np.average(typical, axis=0, weights=[len(first.cells), len(second.cells)])
    if parameter != "epsilon":
        a, b = np.log2(a), np.log2(b)
    differences = a - b
    change, probability = np.where(
        blanks.any(axis=0), np.nan, [medians(differences), _probability(differences, tolerance)]
    )
    variances = np.array([a.var(axis=0), b.var(axis=0)], dtype=float)
    if parameter == "mu":  # Its prior is centred on these same counts, so it is no evidence.
        prior = np.log(2) ** 2 / PRIOR_VARIANCE
        variances /= np.maximum(1 - prior * variances, _LEAST_SHARE_OF_COUNTS)
    changes = {"log2_fold_change": change, "fold_change": 2**change}
    columns = {"overall": overall, "1": typical[0], "2": typical[1]}
    columns |= {"difference": change} if parameter == "epsilon" else changes
    return columns | {"probability": probability}, change / np.sqrt(variances.sum(axis=0))


def _q_values(z: Array, tested: Array) -> Array:
    """Test each change against 0, and adjust as Benjamini and Hochberg do.

    A wide posterior lies beyond the tolerance whether or not the groups differ, so its
    probability alone would call many genes between two halves of one sample.
    """
    p, q = 2 * special.ndtr(-np.abs(z)), np.full(len(z), np.nan)
    falling = np.flatnonzero(tested)[np.argsort(-p[tested])]
    q[falling] = np.minimum.accumulate(p[falling] * len(falling) / np.arange(len(falling), 0, -1))
    return q


def _probability(differences: Array, tolerance: float) -> Array:
    if tolerance:
        return (np.abs(differences) > tolerance).mean(axis=0)
    return np.abs(2 * (differences > 0).mean(axis=0) - 1)
