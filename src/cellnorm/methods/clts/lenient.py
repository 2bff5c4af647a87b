"""CLTS inside other tools, where one sample, or samples that share no type, must work too."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cellnorm.core.errors import listing
from cellnorm.methods.clts import Clts
from cellnorm.methods.clts.lines import TypeSizes, fit_lines

if TYPE_CHECKING:
    import pandas as pd

    from cellnorm.core.block import Array
    from cellnorm.core.dataset import Dataset
    from cellnorm.core.options import Column


def lenient_factors(
    data: Dataset, types: pd.Categorical, sample_key: Column | None
) -> tuple[Array, list[str]]:
    """Return each cell's size factor, and notes of what had to be assumed."""
    notes = []
    if sample_key is None and "sample" in data.obs:
        sample_key = "sample"
        notes.append('The cells\' samples were taken from obs["sample"].')
    given = np.full(data.counts.n_cells, "all") if sample_key is None else sample_key
    samples = data.labels(given, "sample_key")
    sizes, options = TypeSizes.of(data.counts.totals, samples, types), Clts(sample_key=given)
    if len(sizes.samples) == 1 or sizes.n_cells.max() < options.min_cells:
        note = (
            "The cells were taken as one sample, so their totals count as their sizes. If they "
            "pool samples of unequal depth, pass `sample_key` (--sample-key); CLTS needs a sample "
            f"with {options.min_cells} cells of one type."
        )
        return np.ones(len(samples)), [note]
    lines = fit_lines(sizes, options)
    if len(apart := lines.linked("none")):
        notes.append(
            f"The cells of the samples {listing(apart)} share no type with {lines.baseline!r}, and "
            "were assumed to be as deep. If they are not, their types' sizes, and so cell "
            "fractions, are off by that ratio."
        )
    return lines.samples["slope"].to_numpy()[samples.codes], notes + lines.notes()
