"""Writing files whole or not at all, and cellnorm's own versioned files."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellnorm._version import __version__
from cellnorm.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from os import PathLike

    import h5py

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
        if is_zarr(source) and path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"The output {path} lies inside the input. Choose another folder.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it first.")
    return path


def is_zarr(path: Path) -> bool:
    """Whether a path is the folder of a zarr store."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def require_disk(folder: Path, n_bytes: float, what: str, cure: str) -> None:
    """Refuse `what` before it is written, if the disk can't hold it."""
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} would take at least {n_bytes / 1e9:.3g} GB, and {folder} has "
            f"{free / 1e9:.3g} GB free. {cure}"
        )


@contextmanager
def atomic(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a name to write a file or folder under; it becomes `path` only on success."""
    path = check_output(path, force=True).resolve()
    remove_abandoned(path)
    prefix = f"{_draft_prefix(path)}{os.getpid()}."
    staging = Path(tempfile.mkdtemp(prefix=prefix, suffix=".partial", dir=path.parent))
    try:
        draft = staging / path.name
        yield draft
        if draft.is_file() and path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file.")
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_file() or not path.exists():
            draft.replace(path)
        elif not _exchange(draft, path):
            _replace_in_two_steps(draft, path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def remove_abandoned(path: Path) -> None:
    """Delete the drafts of `path` that killed processes of this machine left behind."""
    pattern = re.compile(rf"{re.escape(_draft_prefix(path))}(\d+)\.\w+\.partial")
    for found in filter(None, (pattern.fullmatch(entry.name) for entry in path.parent.iterdir())):
        import psutil

        if not psutil.pid_exists(int(found[1])):
            shutil.rmtree(path.parent / found[0], ignore_errors=True)


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:100]}.{platform.node()[:32]}."


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can. A folder can't be renamed over another."""
    import ctypes

    names, swap, here = (os.fsencode(first), os.fsencode(second)), 2, -100
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).renamex_np(*names, swap) == 0)
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return bool(libc.renameat2(here, names[0], here, names[1], swap) == 0)
    return False


def _replace_in_two_steps(draft: Path, path: Path) -> None:
    old = path.with_name(f"{path.name}.{os.getpid()}.old")  # In sight, should we be killed now.
    try:
        path.rename(old)
        draft.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
    shutil.rmtree(old, ignore_errors=True)


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Create an HDF5 file on which a full disk is an `OSError`.

    HDF5 crashes later if a dataset fails to empty its buffers as it closes, so it gets none.
    """
    import h5py

    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 1, 0, 1.0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    file = h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))
    try:
        try:
            yield file
            file.flush()
        except BaseException:
            with suppress(Exception):
                file.close()
            raise
        file.close()
    except (OSError, RuntimeError) as error:
        if found := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        raise


def save_record(path: str | PathLike[str], kind: str, content: dict[str, Any]) -> None:
    """Write tables, arrays and text to HDF5 in anndata's encoding. Nothing is pickled."""
    import anndata

    with (
        atomic(path) as draft,
        new_hdf5(draft) as file,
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
