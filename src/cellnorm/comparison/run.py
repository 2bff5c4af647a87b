"""A comparison from start to finish."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellnorm.comparison import measures as measuring
from cellnorm.comparison.candidates import CONTROLS, Methods, candidates
from cellnorm.comparison.cells import MIN_CELLS, Cells, grouping
from cellnorm.comparison.checks import checks
from cellnorm.comparison.design import Design
from cellnorm.comparison.genes import Panel
from cellnorm.comparison.holdout import Embedding
from cellnorm.comparison.purposes import by_purpose
from cellnorm.comparison.ranking import ranking
from cellnorm.comparison.result import Comparison
from cellnorm.comparison.thinning import Thinning
from cellnorm.comparison.trials import FAILED, Trials
from cellnorm.core.errors import CellnormWarning, InputError, warn
from cellnorm.core.parallel import serial_blas
from cellnorm.reduction.neighbours import graph_clusters

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cellnorm.core.block import Array
    from cellnorm.core.dataset import Dataset
    from cellnorm.core.options import Column, Seed


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keywords of `cn.tl.compare`."""

    label_key: Column | None
    sample_key: Column | None
    spike_ins: Column | None
    layer: str | None
    assume_counts: bool
    max_cells: int
    n_splits: int
    rng: Seed

    def __post_init__(self) -> None:
        for name, least in (("max_cells", MIN_CELLS), ("n_splits", 2)):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise InputError(f"`{name}` must be a whole number from {least}, not {value!r}.")

    def offers(self, *, labelled: bool) -> list[dict[str, Any]]:
        """Return the options to fill in by name, in the order of trying.

        Samples go only to a method that refuses without them, as they would change the others.
        """
        base = {"inference": "approximate", "cell_type_key": self.label_key if labelled else None}
        samples = {"sample_key": self.sample_key, "batch_key": self.sample_key}
        spiked = {**base, "spike_ins": self.spike_ins}
        return [spiked, {**spiked, **samples}, base, {**base, **samples}]

    def described(self) -> dict[str, Any]:
        """Return the keywords that were given, with values per cell only noted."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {
            name: value if isinstance(value, str | Integral) else "<values>"
            for name, value in given.items()
        }


def run(data: Dataset, methods: Methods | None, request: Request) -> Comparison:
    """Compare the methods on checked counts."""
    sampling, thinning, seeding, *splitting = np.random.default_rng(request.rng).spawn(
        3 + request.n_splits
    )
    seed = int(seeding.integers(2**31))
    wanted = candidates(methods, seed)
    keys = {"label": request.label_key, "sample": request.sample_key}
    found = {kind: grouping(data, key, f"{kind}_key") for kind, key in keys.items()}
    groupings = {kind: groups for kind, groups in found.items() if groups is not None}
    if isinstance(request.spike_ins, str):
        data.column(request.spike_ins, "spike_ins", "var")
    cells = Cells.draw(data, request.max_cells, sampling)
    design = Design.of(data.counts.totals, data.obs.index, groupings)
    own = {
        kind: groups[cells.rows].remove_unused_categories() for kind, groups in groupings.items()
    }

    offers = request.offers(labelled="label" in own and not own["label"].isna().any())
    with serial_blas(), warnings.catch_warnings(action="ignore", category=CellnormWarning):
        trials = Trials.start(wanted, cells, offers)
        embeddings = trials.each(lambda name: Embedding.of(cells, trials.models[name]))
        scores, on_halves = trials.score(cells, splitting)
        _require_a_method(trials)
        panel = Panel.of(cells)
        p_values = _after_thinning(trials, Thinning.of(cells, thinning), panel)
        clusters = pd.DataFrame(
            {name: graph_clusters(embeddings[name].neighbours, seed) for name in trials.running},
            index=cells.obs.index,
        )
        best = ranking({name: scores[name] for name in trials.running}).index[0]
        groups = own.get("label", _named(clusters[best].to_numpy()))
        common = measuring.Yardstick(cells, panel, groups, "label" in own, own.get("sample"))
        measure = partial(measuring.Measures.of, common)
        measures = trials.each(
            lambda name: measure(
                trials.models[name], embeddings[name], scores[name], p_values[name]
            )
        )
        _require_a_method(trials)
        table = ranking({name: scores[name] for name in measures})
        measures = {name: measures[name] for name in table.index}
        checked = checks(common, trials, list(table.index))

    rows = {name: {**on_halves.loc[name], **own.row} for name, own in measures.items()}
    table = _with_all_candidates(
        table.join(pd.DataFrame(rows).T), trials, request, len(data.obs) * len(data.var)
    )
    comparison = Comparison(
        table=table,
        by_purpose=by_purpose(table, trials, scores, common, checked.per_sample),
        design=design,
        groups=pd.Series(groups, index=cells.obs.index),
        samples=pd.Series(own["sample"], index=cells.obs.index) if "sample" in own else None,
        embeddings={name: embeddings[name].scores for name in measures},
        clusters=clusters[list(measures)],
        agreement=measuring.agreement(embeddings, clusters, measures),
        checks=checked,
        models={name: trials.models[name] for name in measures},
        notes={name: trials.notes[name] for name in measures if trials.notes[name]},
        params=request.described(),
        candidates=trials.candidates,
        cells=cells,
        **measuring.tables(common, measures),
    )
    for message in [comparison.sampling, *design.warnings(), *_failures(trials)]:
        if message:
            warn(message)
    return comparison


def _after_thinning(
    trials: Trials, thinning: Thinning, panel: Panel
) -> dict[str, tuple[Array, Array]]:
    def test(name: str) -> tuple[Array, Array]:
        model = trials.candidates[name].fit(thinning.cells)
        return thinning.rank_test(model, panel.genes), thinning.t_test(model, panel.genes)

    p_values = trials.each(test, "With half of the cells thinned: ")
    _require_a_method(trials)
    return p_values


def _named(clusters: Array) -> pd.Categorical:
    names = pd.Index([f"cluster {i}" for i in range(clusters.max() + 1)])
    return pd.Categorical.from_codes(clusters, names)


def _require_a_method(trials: Trials) -> None:
    if not set(CONTROLS) < set(trials.running):
        reasons = " ".join(f"{name}: {reason}" for name, (_, reason) in trials.dropped.items())
        raise InputError(f"No method could be compared on this data. {reasons}")


def _failures(trials: Trials) -> list[str]:
    dropped = trials.dropped.items()
    return [
        f"{name} failed, and was left out. {why}" for name, (how, why) in dropped if how == FAILED
    ]


def _with_all_candidates(
    table: pd.DataFrame, trials: Trials, request: Request, n_values: int
) -> pd.DataFrame:
    """Add those that dropped out, and what is known of every candidate."""
    left_out = [name for name in trials.candidates if name in trials.dropped]
    table = table.reindex([*table.index, *left_out]).rename_axis("method")
    table["flagged"] = table["flagged"].eq(True)
    table["reason"] = ""
    for name, outcome in trials.dropped.items():
        table.loc[name, ["status", "reason"]] = outcome
    reading = {
        name: value for name in ("layer", "assume_counts") if (value := getattr(request, name))
    }
    ordered = [trials.candidates[name] for name in table.index]
    return table.assign(
        used_labels=[
            c.name not in left_out and _holds(c.options, request.label_key) for c in ordered
        ],
        code=["" if c.name in left_out else c.call(n_values, **reading) for c in ordered],
    )


def _holds(options: Mapping[str, Any], key: Column | None) -> bool:
    return key is not None and any(np.array_equal(value, key) for value in options.values())
