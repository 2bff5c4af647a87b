"""From held-out scores to an order, ties and flags."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.comparison.candidates import CONTROLS
from cellnorm.comparison.holdout import beats, margin, standard_error

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array

BEST, TIED, BEHIND, CONTROL = "best", "tied", "behind", "control"
_TRIFLE = 0.005  # A gap under this share of the score is a tie, however many cells make it sure.
_RARE_SHARE = 0.1


def ranking(scores: Mapping[str, Array]) -> pd.DataFrame:
    """Order the candidates by score. The first is always a method, as a control is no choice."""
    order = sorted(scores, key=lambda name: -scores[name].mean())
    best = next(name for name in order if name not in CONTROLS)

    def row(name: str) -> dict[str, object]:
        own = scores[name]
        gap = (scores[best] - own).mean()
        tie = 0.0 if name == best else max(margin(scores[best], own), _TRIFLE * scores[best].mean())
        status = BEST if name == best else BEHIND if gap > tie else TIED
        return {
            "score": own.mean(),
            "score_error": standard_error(own),
            "gap": gap,
            "margin": tie,
            "status": CONTROL if name in CONTROLS else status,
            "flagged": name not in CONTROLS and not all(beats(own, scores[c]) for c in CONTROLS),
        }

    return pd.DataFrame.from_dict({name: row(name) for name in [best, *order]}, orient="index")


def rare_cells(groups: Array) -> Array:
    """Mark the smallest groups, up to a tenth of the cells, or else the single smallest."""
    present, sizes = np.unique(groups[groups >= 0], return_counts=True)
    order = np.argsort(sizes, kind="stable")
    n_rare = max(np.count_nonzero(np.cumsum(sizes[order]) <= _RARE_SHARE * len(groups)), 1)
    return np.isin(groups, present[order[:n_rare]])
