"""Streaming matrices into a zarr store, which threads or a cluster's workers write side by side.

Slabs don't end where chunks do. So each task writes the chunks that it fills alone, and leaves
its two ragged ends in scratch files, from which a second round makes the chunks in between.
"""

from __future__ import annotations

import os
import shutil
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from cellnorm.core.config import settings
from cellnorm.core.errors import InputError
from cellnorm.core.lazy.engine import run
from cellnorm.core.lazy.scratch import Scratch
from cellnorm.io.lazy_plan import CHUNK_VALUES, Family, Output, offsets_from, pieces

if TYPE_CHECKING:
    from pathlib import Path

    from cellnorm.core.block import Array


@dataclass(frozen=True)
class _End:
    """Rows of the array at `path`, from `first` on, that wait in a scratch file."""

    path: str
    first: int
    name: str


def codecs(zarr_format: int) -> dict[str, Any]:
    """Return the keywords that give an array the compression of the settings."""
    if settings.compression == "none":
        return {"compressors": None}
    if zarr_format == 2:
        import numcodecs

        fast, gzip = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE), numcodecs.GZip(1)
    else:
        fast = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
        gzip = zarr.codecs.GzipCodec(level=1)
    return {"compressors": gzip if settings.compression == "gzip" else fast}


def write_family(store: Path, family: Family) -> None:
    """Write each of a family's outputs. Sizes that are not yet known cost a pass of their own."""
    root = zarr.open_group(store, mode="r+", use_consolidated=False)
    options = codecs(root.metadata.zarr_format)
    bounds, places = _bounds(family), {}
    for output in family.outputs:
        del root[output.path]
        row = output.shape[1:] if output.format == "dense" else ()
        length = int(bounds[output.path][-1])
        rows = max(min(CHUNK_VALUES // int(np.prod(row)), length), 1)
        for path, dtype in output.arrays.items():
            root.create_array(
                path, shape=(length, *row), chunks=(rows, *row), dtype=dtype, **options
            )
            places[path] = bounds[output.path]
        root[output.path].attrs.update(output.attributes)

    scratch = Scratch(parent=store.parent)
    tasks = [([span], (i, span[0])) for i, span in enumerate(family.base.spans)]
    write = partial(_write_slab, store, scratch, family.outputs, places)
    lengths: dict[str, list[Array]] = defaultdict(list)
    ragged: dict[tuple[str, int], list[_End]] = defaultdict(list)
    for own_lengths, ends in family.base.map(write, tasks, "Writing"):
        for path, values in own_lengths.items():
            lengths[path].append(values)
        for chunk, end in ends:
            ragged[end.path, chunk].append(end)
    list(
        run(partial(_write_ends, store, scratch), [(ends,) for ends in ragged.values()], "Writing")
    )
    for path, parts in lengths.items():
        root.create_array(path, data=offsets_from(parts), **options)
    for leftover in store.rglob("*.partial"):  # Of a worker that was lost as it wrote a chunk.
        if leftover.is_file():
            leftover.unlink()
    for output in family.outputs:
        if output.twin:  # Safe to share: zarr changes a chunk by replacing its file.
            folders = store / output.twin / "indices", store / output.path / "indices"
            shutil.copytree(*folders, copy_function=_link)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _bounds(family: Family) -> dict[str, Array]:
    """Return, for each output, where each slab starts in its arrays, and where the last ends."""
    rows = np.array([0, *(stop for _, stop in family.base.spans)])
    bounds = {out.path: rows for out in family.outputs if out.format == "dense"}
    bounds |= {out.path: out.offsets[rows] for out in family.outputs if out.offsets is not None}
    if unknown := [out for out in family.outputs if out.path not in bounds]:
        sizes = np.array(list(family.base.each(partial(_sizes, unknown), "Counting values")))
        for output, own in zip(unknown, sizes.T, strict=True):
            bounds[output.path] = np.r_[0, np.cumsum(own)]
    return bounds


def _sizes(outputs: list[Output], slab: Any, first: int) -> list[int]:
    return [len(part) for path, part in pieces(outputs, slab, first) if path.endswith("/data")]


def _write_slab(
    store: Path,
    scratch: Scratch,
    outputs: list[Output],
    places: dict[str, Array],
    slabs: Any,
    task: tuple[int, int],
) -> tuple[dict[str, Array], list[tuple[int, _End]]]:
    (slab,), (i, first_row) = slabs, task
    lengths, ends = {}, []
    for number, (path, values) in enumerate(pieces(outputs, slab, first_row)):
        if path not in places:
            lengths[path] = values
            continue
        first, stop = places[path][i : i + 2].tolist()
        if len(values) != stop - first:
            raise InputError(f"The Dask array for {path} changes each time that it is computed.")
        array = _open(store, path)
        rows = array.chunks[0]
        low = min(-(-first // rows) * rows, stop)
        high = max(stop // rows * rows, low)
        if low < high:
            array[low:high] = values[low - first : high - first]
        for a, b in ((first, low), (high, stop)):
            if a < b:
                scratch.save(name := f"{number}-{a}", [values[a - first : b - first]])
                ends.append((a // rows, _End(path, a, name)))
    return lengths, ends


def _write_ends(store: Path, scratch: Scratch, ends: list[_End]) -> None:
    values = np.concatenate([scratch.load(end.name) for end in ends])
    _open(store, ends[0].path)[ends[0].first : ends[0].first + len(values)] = values


def _open(store: Path, path: str) -> zarr.Array:
    if not (store / path).is_dir():
        raise InputError(
            f"A worker can't see {store.parents[1]}. Write to a folder that the cluster shares."
        )
    return zarr.open_array(store / path, mode="r+")
