"""A choice of method for each purpose, with the evidence for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from cellnorm.comparison.holdout import beats
from cellnorm.comparison.ranking import BEHIND, BEST, TIED, rare_cells
from cellnorm.core.errors import plural

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from cellnorm.comparison.measures import Yardstick
    from cellnorm.comparison.trials import Trials
    from cellnorm.core.block import Array

# A method displaces a better-ranked one only where it leads by more than these.
_NEAR_SCORE = 0.05
_NEAR_SHARE = 0.02
_NEAR_FALSE = 0.01
_MANY_FALSE = 0.01

Choice = tuple[str, str]
"""A method's name, or "" for none of those compared, and the reason."""


def by_purpose(
    table: pd.DataFrame,
    trials: Trials,
    scores: Mapping[str, Array],
    common: Yardstick,
    per_sample: Sequence[str],
) -> pd.DataFrame:
    """Return `choice`, `method`, `reason` and `code` for each purpose."""
    ranked = table[table["status"].isin([BEST, TIED, BEHIND])]
    sound = ranked if ranked["flagged"].all() else ranked[~ranked["flagged"]]
    logged = [name for name in ranked.index if trials.models[name].logged]
    choices = {
        "Embedding and clustering": (
            ranked.index[0],
            "It has the highest held-out score: its neighbours are the most alike in molecules "
            "that it never saw.",
        ),
        "Differential expression": _testing(ranked.loc[logged], len(common.panel.genes)),
        "Batch correction": _batches(sound),
        "Variable genes and rare types": _rare(sound, scores, common),
        "Comparing absolute levels": _absolute(per_sample),
        "Deconvolution": (
            "",
            "Give `cn.tl.deconvolve` raw counts. It scales them by CLTS itself, because equal "
            "totals would bias the fractions towards large cells. This is by design, not measured.",
        ),
    }
    found = pd.DataFrame(choices, index=["method", "reason"]).T.rename_axis("purpose")
    titles = {name: candidate.title for name, candidate in trials.candidates.items()}
    fallbacks = {"Comparing absolute levels": "Raw counts, or CLTS", "Deconvolution": "Raw counts"}
    return found.assign(
        choice=[
            titles.get(name) or fallbacks.get(str(purpose), "None of these")
            for purpose, name in found["method"].items()
        ],
        code=[table["code"].get(name, "") for name in found["method"]],
    )[["choice", "method", "reason", "code"]]


def _first_near_lowest(values: pd.Series[float], tolerance: float) -> str:
    values = values.fillna(values.max()).fillna(0)
    return values.index[values <= values.min() + tolerance][0]


def _testing(logged: pd.DataFrame, n_genes: int) -> Choice:
    if logged.empty:
        return "", "No method compared gives log values, which tests and fold changes expect."
    calls = logged[["false_differences", "false_differences_t"]].astype(int)
    name = _first_near_lowest(calls.sum(axis=1), _NEAR_FALSE * n_genes)
    by_rank, by_t = calls.loc[name]
    reason = (
        "Among methods that give log values, halving the depth fools it least, or nearly: the "
        f"t-test calls {by_t:,} of {plural(n_genes, 'gene')} falsely, and Wilcoxon's {by_rank:,}."
    )
    if max(by_rank, by_t) > _MANY_FALSE * n_genes:
        reason += " If your groups differ in depth, test on summed counts."
    return name, reason


def _batches(sound: pd.DataFrame) -> Choice:
    near = sound[
        (sound["gap"] <= _NEAR_SCORE * sound["score"].abs().max())
        | (sound["gap"] <= sound["margin"])
    ]
    near = sound.head(1) if near.empty else near
    if "sample_mixing" in near and near["sample_mixing"].notna().all():
        name = _first_near_lowest(-near["sample_mixing"], _NEAR_SHARE)
        finding = f"mix the samples most ({near['sample_mixing'][name]:.2f}, where 1 is fully)"
    else:
        name = _first_near_lowest(near["depth_in_embedding"], _NEAR_SHARE)
        finding = "leave the least depth in the embedding"
    return name, (
        f"Of the methods that score near the top, it is among those that {finding}. It corrects "
        "no batch effect: pass its components on to a tool that does."
    )


def _rare(sound: pd.DataFrame, scores: Mapping[str, Array], common: Yardstick) -> Choice:
    rare = rare_cells(common.groups.codes)
    if rare.sum() < 2:
        return sound.index[0], "No group is small yet large enough to judge, so the ranking stands."
    top = scores[sound["rare_score"].idxmax()][:, rare]
    name = next(name for name in sound.index if not beats(top, scores[name][:, rare]))
    return name, (
        f"With its own variable genes, no method clearly beats it on the {rare.sum():,} cells of "
        f"the smallest {'labels' if common.labelled else 'clusters'}."
    )


def _absolute(per_sample: Sequence[str]) -> Choice:
    if per_sample:
        return per_sample[0], (
            "It gives all cells of a sample one factor, so a large cell type keeps its higher "
            "counts. This is by design: the score does not reward it."
        )
    return "", (
        "No method compared keeps the differences in size between cell types. Within one sample, "
        "compare the means of raw counts. Across samples, use CLTS, which needs `sample_key`."
    )
