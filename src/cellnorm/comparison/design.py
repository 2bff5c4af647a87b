"""Problems that no method solves: extreme cells, and depth that follows the design."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.comparison.structure import within

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array

_EXTREME_MADS, _EXTREME_FOLD = 3.0, 2.0
_CONFOUNDED_SHARE, _CONFOUNDED_FOLD = 0.1, 1.5
_LEAST_GROUP = 10
_CONSEQUENCES = {
    "label": "Cell types often differ in size, but no method can tell that from depth: check that "
    "their markers are more than a shift in all genes.",
    "sample": "No method can tell a change in all genes from depth: test between samples on "
    "summed counts (pseudobulk), or thin them to equal depth first.",
}


@dataclass(frozen=True)
class Design:
    """Depth in every cell of the input.

    Attributes
    ----------
    cells
        `total_counts`, `extreme` and, where given, `label` and `sample`.
    confounding
        For the label and the sample: the share of the variance of log depth that it explains,
        its shallowest and deepest group, the fold between their medians, and the verdict.
    """

    cells: pd.DataFrame
    confounding: pd.DataFrame

    @classmethod
    def of(
        cls, totals: Array, names: pd.Index[str], groups: Mapping[str, pd.Categorical]
    ) -> Design:
        """Judge the totals against each grouping."""
        logs = np.log(totals, where=totals > 0, out=np.full(len(totals), -np.inf))
        distances = np.abs(logs - np.median(logs[totals > 0]))
        limit = _EXTREME_MADS * 1.4826 * np.median(distances[totals > 0])
        extreme = distances > max(limit, np.log(_EXTREME_FOLD))
        cells = pd.DataFrame({"total_counts": totals, "extreme": extreme, **groups}, index=names)
        rows = {kind: _confounding(logs, labels) for kind, labels in groups.items()}
        columns = ["variance_explained", "shallowest", "deepest", "fold", "confounded"]
        return cls(cells, pd.DataFrame.from_dict(rows, orient="index", columns=columns))

    def warnings(self) -> list[str]:
        """Say where depth follows the labels or the samples."""
        return [
            f"Depth is confounded with the {kind}s: {row['deepest']!r} has {row['fold']:.1f} times "
            f"the median total of {row['shallowest']!r}, and the {kind}s explain "
            f"{row['variance_explained']:.0%} of its variance. {_CONSEQUENCES[str(kind)]}"
            for kind, row in self.confounding.iterrows()
            if row["confounded"]
        ]


def _confounding(logs: Array, labels: pd.Categorical) -> tuple[float, str, str, float, bool]:
    known = np.isfinite(logs) & (labels.codes >= 0)
    logs, labels = logs[known], labels[known]
    if not len(logs):
        return np.nan, "", "", np.nan, False
    share = 1 - within(logs, labels.codes).var() / logs.var() if np.ptp(logs) else 0.0
    groups = pd.Series(logs).groupby(labels, observed=True)
    medians = groups.median()[groups.size() >= min(_LEAST_GROUP, groups.size().max())]
    fold = float(np.exp(medians.max() - medians.min()))
    confounded = bool(share >= _CONFOUNDED_SHARE and fold >= _CONFOUNDED_FOLD)
    return share, medians.idxmin(), medians.idxmax(), fold, confounded
