"""Joining a table of labels to cells by barcode."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellnorm.core.errors import InputError, listing, plural, warn
from cellnorm.io import names
from cellnorm.io.tables.annotation import read_table

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from cellnorm.core.block import Array
    from cellnorm.io.choices import Decimal
    from cellnorm.io.files import PathLike

_SAMPLE = re.compile(r"sample(id|name)?|origident|library|batch|donor|patient")
_PUNCTUATION = re.compile(r"[\W_]")
# Ever looser spellings of a name: as it is; as R's `make.names` leaves it; without the "-1".
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: _PUNCTUATION.sub(".", re.sub(r"^X(?=\d)", "", name)),
    lambda name: _PUNCTUATION.sub(".", re.sub(r"(?<=[ACGT]{8})[-._]1(?!\d)", "", name)),
)


def join_labels(obs: pd.DataFrame, path: PathLike, decimal: Decimal | None) -> pd.DataFrame:
    """Return `obs` with the table's columns. Cells that it lacks get missing values."""
    table = read_table(path, decimal=decimal)
    keys = [table.index.tolist()]
    if any(names.CELL.fullmatch(names.plain(h)) for h in table) and not names.ROW_NAMES.fullmatch(
        names.plain(table.index.name or "")
    ):
        table = table.reset_index()  # The first column may be a label like the others.
    keys += [table[h].astype(str).tolist() for h in table if names.CELL.fullmatch(names.plain(h))]
    best = np.full(len(obs), -1)
    for found in (found for key in keys for found in _attempts(obs, table, key)):
        best = max(best, found, key=lambda rows: (rows >= 0).sum())
        if (best >= 0).all():
            break
    if (best < 0).all():
        raise InputError(
            f"No row of {path} belongs to exactly one cell: the cells are {listing(obs.index, 3)}, "
            f"and the rows {listing(table.index, 3)}. Put each cell's name once in the first "
            'column and, if barcodes repeat across samples, add a column "sample".'
        )
    if (best < 0).any():
        warn(
            f"{path} has no single row for {plural(int((best < 0).sum()), 'cell')}, whose labels "
            f"are missing: {listing(obs.index[best < 0], 3)}."
        )
    labels = names.storable(table.reset_index(drop=True).reindex(best).set_axis(obs.index))
    obs = obs.copy()
    for name, column in labels.items():
        if name in obs and obs[name].astype(str).tolist() != column.astype(str).tolist():
            kept = names.distinct([*obs.columns, *labels.columns, f"{name}_before"])[-1]
            warn(f"The column {name!r} now comes from {path}. The one that was there is {kept!r}.")
            obs[kept] = obs[name]
        obs[name] = column.array
    return obs


def _attempts(obs: pd.DataFrame, table: pd.DataFrame, key: list[str]) -> Iterator[Array]:
    """Yield the row of each cell, or -1, under each way in which tools name cells."""
    pairs = [(obs.index.tolist(), key)]
    barcodes = obs["barcode"].astype(str).tolist() if "barcode" in obs else pairs[0][0]
    if (own := next((name for name in ("input", "sample") if name in obs), None)) is not None:
        samples = obs[own].astype(str).tolist()
        tagged = _tagged(barcodes, samples)
        if (header := names.column_like(_SAMPLE, table)) is not None:
            given = table[header].astype(str)
            full = {label: _sample_named(label, set(samples)) for label in given.unique()}
            pairs.append((tagged, _tagged(key, given.map(full))))
        short = [re.sub(r"^GSM\d+_", "", sample) for sample in samples]
        for tags in (samples, short):
            pairs += [(_tagged(barcodes, tags), key), (_tagged(tags, barcodes), key)]
    pairs.append((barcodes, key))
    repeats = table.assign(_key=key).duplicated().to_numpy()
    for spell in _SPELLINGS:
        for cells, rows in pairs:
            wanted, among = pd.Index(map(spell, cells)), pd.Index(map(spell, rows))
            single = np.flatnonzero(~repeats)[~among[~repeats].duplicated(keep=False)]
            found = np.append(single, -1)[among[single].get_indexer(wanted)]
            yield np.where(wanted.duplicated(keep=False), -1, found)


def _tagged(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return [f"{one}_{other}" for one, other in zip(first, second, strict=True)]


def _sample_named(label: str, samples: set[str]) -> str:
    """Return the one sample that a label is part of, as "s1" is of "GSM0000001_s1"."""
    word = re.compile(rf"(?<![^\W_]){re.escape(label)}(?![^\W_])")
    fitting = [sample for sample in samples if word.search(sample)]
    return fitting[0] if len(fitting) == 1 else label
