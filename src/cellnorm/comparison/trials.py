"""Putting each candidate through the same steps, and setting aside those that can't take them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from cellnorm.comparison.holdout import Embedding, Half
from cellnorm.comparison.structure import shared_neighbours
from cellnorm.core.errors import CellnormWarning, InputError
from cellnorm.core.parallel import thread_map
from cellnorm.core.progress import track

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from cellnorm.comparison.candidates import Candidate
    from cellnorm.comparison.cells import Cells
    from cellnorm.core.block import Array
    from cellnorm.core.model import Model

T = TypeVar("T")

INAPPLICABLE, FAILED = "does not apply", "failed"


@dataclass
class Trials:
    """The candidates, their fits to all the molecules, and what they said or why they dropped out.

    `dropped` maps a name to a status and a reason.
    """

    candidates: dict[str, Candidate]
    models: dict[str, Model] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    dropped: dict[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def start(
        cls, candidates: Sequence[Candidate], cells: Cells, offers: Sequence[Mapping[str, object]]
    ) -> Trials:
        """Fit each candidate with the first of the offered sets of options that it accepts.

        The fits take turns, because warnings can't be told apart by thread.
        """
        trials = cls({candidate.name: candidate for candidate in candidates})
        for candidate in track(candidates, len(candidates), "Fitting methods"):
            forms = {tuple(form.options): form for form in map(candidate.offered, offers)}
            for form in forms.values():
                trials.dropped.pop(candidate.name, None)
                trials._fit(form, cells)
                if candidate.name not in trials.dropped:
                    break
        return trials

    @property
    def running(self) -> list[str]:
        """The names of those that have not dropped out."""
        return [name for name in self.candidates if name not in self.dropped]

    def each(self, step: Callable[[str], T], context: str = "") -> dict[str, T]:
        """Return `step(name)` for the candidates that get through it."""
        # A user's function may not be safe in a thread, as numba's parallel kernels are not.
        own = [name for name in self.running if self.candidates[name].is_users]
        ours = [name for name in self.running if name not in own]
        attempt = partial(self._attempt, step, context)
        results = dict(
            zip(own + ours, [*map(attempt, own), *thread_map(attempt, ours)], strict=True)
        )
        return {name: results[name][0] for name in self.running}

    def score(
        self, cells: Cells, streams: Sequence[np.random.Generator]
    ) -> tuple[dict[str, Array], pd.DataFrame]:
        """Return each candidate's splits x cells scores, and its other measures of the halves."""
        splits = [
            self.each(partial(self._on_halves, Half.pair(cells, rng)), "On half of the molecules: ")
            for rng in track(streams, len(streams), "Scoring methods")
        ]
        scores = {name: np.array([split[name][0] for split in splits]) for name in self.running}
        others = [np.mean([split[name][1:] for split in splits], axis=0) for name in scores]
        return scores, pd.DataFrame(others, list(scores), ["likelihood_gain", "consistency"])

    def _on_halves(self, halves: tuple[Half, Half], name: str) -> tuple[Array, float, float]:
        fit, (one, other) = self.candidates[name].fit, halves
        first, second = (Embedding.of(half.seen, fit(half.seen)).neighbours for half in halves)
        return (
            (one.scores(first) + other.scores(second)) / 2,
            (one.likelihood_gain(first) + other.likelihood_gain(second)) / 2,
            shared_neighbours(first, second),
        )

    def _fit(self, candidate: Candidate, cells: Cells) -> None:
        self.candidates[candidate.name] = candidate
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", CellnormWarning)
            for model in self._attempt(lambda _: candidate.fit(cells), "", candidate.name):
                self.models[candidate.name] = model
        self.notes[candidate.name] = list(dict.fromkeys(str(note.message) for note in caught))

    def _attempt(self, step: Callable[[str], T], context: str, name: str) -> list[T]:
        try:
            return [step(name)]
        except InputError as error:
            self.dropped[name] = INAPPLICABLE, f"{context}{error}"
        except Exception as error:  # One method's fault must not cost the others' results.
            self.dropped[name] = FAILED, f"{context}{type(error).__name__}: {error}"
        return []
