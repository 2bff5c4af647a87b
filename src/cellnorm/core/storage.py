"""Writing files whole or not at all, and cellnorm's own versioned files."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellnorm._version import __version__
from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from os import PathLike

FORMAT_VERSION = 1
"""Of saved files and of the records in `uns`. A change needs a migration from each older one."""


def check_output(
    path: str | PathLike[str], *, force: bool, inputs: Iterable[str | PathLike[str]] = ()
) -> Path:
    """Refuse an output that would destroy an input, or an existing file without `force`."""
    path = Path(path)
    for source in map(Path, inputs):
        if (
            path.exists()
            and source.exists()
            and (path.samefile(source) or source.resolve().is_relative_to(path.resolve()))
        ):
            raise InputError(f"The output {path} would replace the input. Choose another name.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it first.")
    return path


@contextmanager
def atomic(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a name to write a file or folder under; it becomes `path` only on success."""
    path = check_output(path, force=True).resolve()
    staging = Path(tempfile.mkdtemp(prefix=f".{path.name}.", suffix=".partial", dir=path.parent))
    try:
        draft = staging / path.name
        yield draft
        if draft.is_file():
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give the name of a file.")
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        elif path.exists():
            path.rename(staging / f"{path.name}.old")  # A folder can't replace another.
        draft.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def save_record(path: str | PathLike[str], kind: str, content: dict[str, Any]) -> None:
    """Write tables, arrays and text to HDF5 in anndata's encoding. Nothing is pickled."""
    import anndata
    import h5py

    with (
        atomic(path) as draft,
        h5py.File(draft, "w") as file,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        file.attrs.update(cellnorm=kind, format_version=FORMAT_VERSION, version=__version__)
        anndata.io.write_elem(file, "content", content)


def load_record(path: str | PathLike[str], kind: str) -> dict[str, Any]:
    """Read what `save_record` wrote."""
    import anndata
    import h5py

    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with h5py.File(path, "r") as file:
            if file.attrs.get("cellnorm") != kind:
                raise InputError(f"{path} is not a saved cellnorm {kind}.")
            check_format(file.attrs["format_version"], str(path))
            return dict(anndata.io.read_elem(file["content"]))
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or is not a saved cellnorm {kind}: {error}"
        ) from error


def check_format(version: int, what: str) -> None:
    """Refuse what a later release wrote in a format that this one doesn't know."""
    if version > FORMAT_VERSION:
        raise InputError(f"{what} was written by a newer cellnorm. Upgrade cellnorm to read it.")
