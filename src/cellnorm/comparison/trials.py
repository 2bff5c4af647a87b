"""Putting each candidate through the same steps, and setting aside those that can't take them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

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
        cls, candidates: Sequence[Candidate], cells: Cells, if_needed: Mapping[str, object]
    ) -> Trials:
        """Fit each candidate. One that refuses is offered the options `if_needed`, and tried again.

        The fits take turns, because warnings can't be told apart by thread.
        """
        trials = cls({candidate.name: candidate for candidate in candidates})
        for candidate in track(candidates, len(candidates), "Fitting methods"):
            trials._fit(candidate, cells)
            helped = candidate.offered(if_needed)
            if candidate.name in trials.dropped and len(helped.options) > len(candidate.options):
                del trials.dropped[candidate.name]
                trials._fit(helped, cells)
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
    ) -> tuple[dict[str, Array], dict[str, float]]:
        """Return each candidate's splits x cells gains, and the overlap of its halves' neighbours."""
        splits = [
            self.each(partial(self._on_halves, Half.pair(cells, rng)), "On half of the molecules: ")
            for rng in track(streams, len(streams), "Scoring methods")
        ]
        gains = {name: np.array([split[name][0] for split in splits]) for name in self.running}
        return gains, {name: float(np.mean([split[name][1] for split in splits])) for name in gains}

    def _on_halves(self, halves: tuple[Half, Half], name: str) -> tuple[Array, float]:
        fit = self.candidates[name].fit
        first, second = (Embedding.of(half.seen, fit(half.seen)).neighbours for half in halves)
        gains = (halves[0].gains(first) + halves[1].gains(second)) / 2
        return gains, shared_neighbours(first, second)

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
