"""Files on disk and in archives, behind one face. No member of an archive is written out."""

from __future__ import annotations

import io
import os
import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from cellnorm.core.config import memory_limit
from cellnorm.core.errors import InputError, warn
from cellnorm.io import limits

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

PathLike: TypeAlias = str | os.PathLike[str]

CHUNK_BYTES = 2**22
_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_READS = re.compile(r"\.(bam|cram|cloupe|f(ast)?q(\.gz)?)$")
_ARCHIVES = (".tar", ".tgz", ".zip")


@dataclass(frozen=True)
class File:
    """A file, a zarr store, or a member of an archive.

    Attributes
    ----------
    path
        Where it is. An archive counts as a folder.
    member
        Opens it, if it is in an archive.
    """

    path: Path
    member: Callable[[], Any] | None = None

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        """The name, less the ending of a compression."""
        return _COMPRESSION.sub("", self.path.name)

    @property
    def suffix(self) -> str:
        """The ending that tells the format, in lower case."""
        return PurePosixPath(self.name).suffix.lower()

    @property
    def is_zarr(self) -> bool:
        """Whether this is a folder that zarr wrote."""
        marks = ("zarr.json", ".zgroup")
        return self.member is None and any((self.path / mark).exists() for mark in marks)

    @property
    def is_collection(self) -> bool:
        """Whether this is a folder or an archive of other files."""
        return not self.is_zarr if self.path.is_dir() else self.suffix in _ARCHIVES

    @property
    def is_plain(self) -> bool:
        """Whether a library can open this by its path."""
        return self.member is None and self.name == self.path.name

    def raw(self) -> IO[bytes]:
        """Open the bytes as they are stored."""
        return self.path.open("rb") if self.member is None else self.member()

    def chunks(self) -> Iterator[bytes]:
        """Yield the decompressed bytes."""
        from xopen import xopen

        size = 0
        with blamed(self), self.raw() as raw, xopen(raw, "rb", threads=0) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                size += len(chunk)
                limits.check_unpacked(size, self)
                yield chunk

    def content(self) -> io.BytesIO:
        """Return all the decompressed bytes."""
        held = io.BytesIO()
        for chunk in self.chunks():
            limits.check_room(held.tell() + len(chunk), self)  # Parsing it takes as much again.
            held.write(chunk)
        held.seek(0)
        return held

    def seekable(self) -> Path | io.BytesIO:
        """Return what a library needs to read the file in any order."""
        return self.path if self.is_plain else self.content()

    def line_chunks(self, *, suspect_end: bool = False) -> Iterator[bytes]:
        """Yield runs of whole lines. `suspect_end` warns of a last line that has no end."""
        rest = b""
        for chunk in self.chunks():
            end = (chunk.rfind(b"\n") + 1) or (chunk.rfind(b"\r", 0, -1) + 1)
            if end:
                yield b"".join((rest, memoryview(chunk)[:end]))
            rest = chunk[end:] if end else rest + chunk
            if len(rest) > limits.MAX_LINE_BYTES:
                raise InputError(
                    f"{self} has a line of over {limits.MAX_LINE_BYTES:,} bytes, which is the "
                    "limit. Check that it is a text file."
                )
        if rest.strip():
            yield rest + b"\n"
            if suspect_end and not rest.endswith(b"\r"):
                warn(f"The last line of {self} has no line end. Check that it was copied whole.")

    def lines(self, *, suspect_end: bool = False) -> Iterator[str]:
        """Yield the lines of UTF-8 text, without their ends."""
        with blamed(self):
            for chunk in self.line_chunks(suspect_end=suspect_end):
                text = io.TextIOWrapper(io.BytesIO(chunk), encoding="utf-8-sig").read()
                if "\0" in text:
                    raise UnicodeError("it holds zero bytes")
                yield from text.split("\n")[:-1]


def files_at(paths: PathLike | Iterable[PathLike]) -> list[File]:
    """Return the files or folders that the user named."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = [File(Path(path).expanduser()) for path in given]
    if not files:
        raise InputError("No file was given.")
    seen = set()
    for file in files:
        if not file.path.exists():
            raise InputError(f"There is no file or folder {file}.")
        if file.path.resolve() in seen:
            raise InputError(f"{file} is given twice. Give each input once.")
        seen.add(file.path.resolve())
    return files


def files_in(collection: File, stack: ExitStack, nesting: int = 0) -> list[File]:
    """List what a folder or archive holds, at any depth. `stack` keeps archives open."""
    if collection.member is None and collection.path.is_dir():
        found = list(_walk(collection))
    else:
        with blamed(collection):
            members = list(_members(collection, stack))
        nesting += 1
        limits.check_unpacked(sum(size for _, size, _ in members), collection)
        found = [
            File(collection.path / re.sub(r"^/+|(?<![^/])\.\./", "", name), opener)
            for name, _, opener in members
            if not any(map(_is_hidden, PurePosixPath(name).parts))
        ]
    files = []
    for file in sorted(found, key=_natural_order):
        if not file.is_collection:
            files.append(file)
        elif nesting < limits.MAX_NESTING:
            files += files_in(file, stack, nesting)
        else:
            raise InputError(f"{file} lies too deep in other archives. Unpack the outer one.")
    return files


@contextmanager
def blamed(file: object) -> Iterator[None]:
    """Turn whatever a library raises on a file's bytes into a message about that file."""
    try:
        yield
    except (InputError, PermissionError, BlockingIOError, ImportError, Warning):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text. Save it with the UTF-8 encoding, or check that it is "
            "undamaged and in a format that cellnorm reads."
        ) from error
    except MemoryError as error:
        raise InputError(f"{file} is damaged, or too large for memory. {limits.CURE}") from error
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise damaged(file, str(error)[:200] or type(error).__name__) from error


def damaged(file: object, reason: str) -> InputError:
    """Return the error for a file that breaks the rules of its format."""
    return InputError(
        f"{file} is damaged, cut short, or not what its name says ({reason}). Copy it again."
    )


def _walk(folder: File) -> Iterator[File]:
    pending, seen, count = [folder.path], set(), 0
    while pending:
        parent = pending.pop()
        if parent.resolve() in seen:
            continue
        seen.add(parent.resolve())
        for path in parent.iterdir():
            _check_count(count := count + 1, folder)
            if _is_hidden(path.name):
                continue
            if path.is_dir() and not File(path).is_zarr:
                pending.append(path)
            elif path.is_file() or path.is_dir():
                yield File(path)


def _members(archive: File, stack: ExitStack) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    import tarfile
    import zipfile

    raw = stack.enter_context(archive.raw())
    if archive.suffix == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(raw))
        _check_count(len(zipped.infolist()), archive)
        for entry in zipped.infolist():
            if not entry.is_dir():
                yield entry.filename, entry.file_size, partial(zipped.open, entry)
        return
    tar = stack.enter_context(tarfile.open(fileobj=raw))  # noqa: SIM115
    # Each step back in a compressed archive unpacks it from the start, so keep what fits.
    spare = 0 if tar.fileobj is raw else memory_limit() / 4
    for count, member in enumerate(tar):
        _check_count(count, archive)
        limits.check_unpacked(member.offset_data + member.size, archive)
        if member.isfile() and member.size < spare and not _READS.search(member.name):
            spare -= member.size
            opened: Any = tar.extractfile(member)
            yield member.name, member.size, partial(io.BytesIO, opened.read())
        elif member.isfile() or member.islnk():
            yield member.name, member.size, partial(tar.extractfile, member)
    # tarfile takes a missing or broken header for the end, which would drop the later samples.
    stream: Any = tar.fileobj
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise damaged(archive, "the archive has no end mark")
    while stream.read(CHUNK_BYTES):  # A compressed archive's checksum comes last.
        limits.check_unpacked(stream.tell(), archive)


def _check_count(count: int, collection: File) -> None:
    if count > limits.MAX_MEMBERS:
        raise InputError(
            f"{collection} holds over {limits.MAX_MEMBERS:,} files, which is the limit. Give the "
            "files of counts themselves."
        )


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) and name != ".."


def _natural_order(file: File) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))]
