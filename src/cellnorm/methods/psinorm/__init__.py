"""PsiNorm."""

from __future__ import annotations

from dataclasses import dataclass

from cellnorm.core.options import ScalingOptions


@dataclass(frozen=True, kw_only=True)
class PsiNorm(ScalingOptions):
    """Scale each cell by the shape of a Pareto law fitted to its counts.

    A cell's factor depends on no other cell. It removes only part of the depth.

    Parameters
    ----------
    center
        Divide the factors by their mean, which keeps the values on the scale of the counts.
    """

    name = "psinorm"
    title = "PsiNorm"
    citation = "Borella et al. 2022, Bioinformatics 38:164"

    center: bool = True
