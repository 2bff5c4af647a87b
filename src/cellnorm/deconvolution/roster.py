"""Which of the reference's types can be estimated, and why the others can't."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.core.block import Array
    from cellnorm.deconvolution.profiles import Profiles

_NOISY_CELLS = 10
_RARE_CELLS = 30


class Roster:
    """The mask of types still `kept`, and the reason for each one `left_out`."""

    def __init__(self, names: pd.Index[str]) -> None:
        self.names, self.kept = names, np.ones(len(names), dtype=bool)
        self.left_out: dict[str, str] = {}

    def drop(self, types: Array, reason: str) -> None:
        """Leave out the types of a mask, unless too few would remain."""
        self.left_out |= dict.fromkeys(self.names[types & self.kept], reason)
        self.kept = self.kept & ~types
        if self.kept.sum() < 2:
            raise InputError(
                f"Fewer than two cell types can be estimated. Left out: {self._reasons()}. Lower "
                "`min_cells` (--min-cells), merge types that can't be told apart, or use a larger "
                "reference."
            )

    def drop_blurred(self, profiles: Profiles) -> None:
        """Of two types that can't be told apart, leave out a rare one; refuse common ones."""
        names, sizes, twins = profiles.types, profiles.n_cells, []
        pairs = [(a, b) if sizes[a] < sizes[b] else (b, a) for a, b in profiles.alike()]
        for small, large in sorted(pairs, key=lambda pair: sizes[pair[0]]):
            if names[small] in self.left_out or names[large] in self.left_out:
                continue
            if sizes[small] < _RARE_CELLS:
                reason = f"its {sizes[small]:.0f} cells can't be told apart from {names[large]!r}"
                self.drop(np.asarray(self.names == names[small]), reason)
            else:
                twins.append(" and ".join(sorted(names[[small, large]])))
        if twins:
            raise InputError(
                f"The cell types {listing(twins)} can't be told apart: on the genes shared with "
                "the bulk, their profiles differ by no more than noise. Give them one label."
            )

    def notes(self, n_cells: Array) -> list[str]:
        """Name the types that were left out, and those that rest on few cells."""
        notes = []
        if self.left_out:
            notes.append(f"Not estimated: {self._reasons()}. Such cells count towards other types.")
        if len(few := self.names[self.kept & (n_cells < _NOISY_CELLS)]):
            notes.append(f"The types {listing(few)} have under {_NOISY_CELLS} cells: expect noise.")
        return notes

    def _reasons(self) -> str:
        return ", ".join(f"{name!r} ({reason})" for name, reason in self.left_out.items())
