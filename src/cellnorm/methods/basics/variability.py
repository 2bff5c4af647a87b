"""Variance decomposition and variable genes, from one group's draws."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing
from cellnorm.numerics.chains import medians

if TYPE_CHECKING:
    from cellnorm.core.block import Array
    from cellnorm.methods.basics.calls import Rule
    from cellnorm.methods.basics.posterior import Draws

CAVEAT = (
    "The technical share rests on theta, which the prior on capture efficiency decides more than "
    "the data do: scaling the spike-in amounts by 3 can triple it, and without spike-ins it sinks "
    "to 0. Compare genes within one fit, and prefer the residual over-dispersion."
)

_CUTS = {"quantile": (0.9, 0.1), "epsilon": (np.log(1.5), -np.log(1.5)), "share": (0.6, 0.4)}


def decompose(draws: Draws, batch: int | None = None) -> pd.DataFrame:
    """Return each gene's median shares of variance, over all cells or in one batch."""
    biological, technical = map(medians, _shares(draws, batch))
    shares = {"biological": biological, "technical": technical}
    table = pd.DataFrame({**shares, "shot_noise": 1 - biological - technical})
    table.loc[draws.blank("delta")] = np.nan
    return table


def variable_genes(
    draws: Draws, by: str, high: float | None, low: float | None, rule: Rule
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Return each gene's probabilities and calls, and the calibration of each kind of call."""
    cuts = np.array(_cuts(by, high, low))
    if by == "share":
        values = _shares(draws, None)[0]
    elif draws.epsilon is None:
        raise InputError(f'by="{by}" needs the regression. Fit with it, or pass by="share".')
    else:
        values = draws.epsilon
    blank = draws.blank("epsilon")
    typical = np.where(blank, np.nan, medians(values))
    if by == "quantile" and not blank.all():
        cuts = np.nanquantile(typical, cuts)
    table = pd.DataFrame({"biological_share" if by == "share" else "epsilon": typical})
    calibrations = []
    for side, beyond, cut in zip(("high", "low"), (np.greater, np.less), cuts, strict=True):
        probability = np.where(blank, np.nan, beyond(values, cut).mean(axis=0))
        calibration = rule.calibrate(probability, f"{side}ly variable genes")
        table[f"{side}_probability"] = probability
        table[f"{side}ly_variable"] = probability > calibration["threshold"]
        calibrations.append({"test": f"{side}ly_variable", "cut": float(cut), **calibration})
    return table, calibrations


def _cuts(by: str, *given: float | None) -> list[float]:
    if by not in _CUTS:
        raise InputError(f"`by` must be one of {listing(_CUTS)}, not {by!r}.")
    cuts = [default if cut is None else cut for cut, default in zip(given, _CUTS[by], strict=True)]
    if not all(np.isfinite(cut) and (by == "epsilon" or 0 <= cut <= 1) for cut in cuts):
        wanted = "be finite" if by == "epsilon" else "lie between 0 and 1"
        raise InputError(f'With by="{by}", `high` and `low` must {wanted}, not {cuts}.')
    if cuts[0] < cuts[1]:
        raise InputError(f"`high` ({cuts[0]:g}) must be at least `low` ({cuts[1]:g}). Give both.")
    return cuts


def _shares(draws: Draws, batch: int | None) -> tuple[Array, Array]:
    """Return draws of the biological and the technical share."""
    if draws.theta is None or draws.s is None:
        raise InputError(
            "Shares of variance need the technical over-dispersion, which the approximate mode "
            'does not give. Fit with inference="mcmc".'
        )
    expected, theta = draws.s if draws.phi is None else draws.phi * draws.s, draws.theta
    if batch is not None:
        expected, theta = expected[:, draws.batches == batch], theta[:, [batch]]
    capture, theta = (np.median(values, axis=1, keepdims=True) for values in (expected, theta))
    biological = draws.delta * (1 + theta)
    total = 1 / (capture * draws.mu) + theta + biological
    return biological / total, theta / total
