"""One file of a checkpoint."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from detlint.runtime.store.contents.entries import Entry
from detlint.runtime.store.contents.formats import HEAD, Format, detect
from detlint.runtime.store.contents.reading import saved_entries
from detlint.runtime.store.contents.spans import Span, Unparsable

# An archive or a compressed file may hold anything, so it is read as these are.
TENSOR_FORMATS = (
    Format.ZIP,
    Format.PICKLE,
    Format.SAFETENSORS,
    Format.NPY,
    Format.TAR,
    Format.COMPRESSED,
)


class _OpenedOnDemand:
    """Holds no descriptor, since a checkpoint may have more files than a process can open."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                return file.read(size)
        except OSError as error:
            raise Unparsable(f"{self._path.name} cannot be opened ({error.strerror})") from None


def span_of(path: Path) -> Span:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        raise Unparsable(f"{path.name} is missing") from None
    if not stat.S_ISREG(status.st_mode):  # to open a pipe would wait for ever
        raise Unparsable(f"{path.name} is not a file")
    return Span(cast(IO[bytes], _OpenedOnDemand(path)), 0, status.st_size)


def format_of(path: Path) -> Format | None:
    """None if it cannot be opened."""
    try:
        return detect(span_of(path).head(HEAD), path.name)
    except Unparsable:
        return None


def file_entries(path: Path) -> Iterator[Entry]:
    return saved_entries(span_of(path), path.name)


def tensor_file_entries(path: Path) -> Iterator[Entry]:
    """For a file that must hold tensors. Two failed downloads are equal, and prove nothing."""
    head = span_of(path).head(HEAD)
    if head.startswith(b"version https://git-lfs"):
        raise Unparsable("it is a Git LFS pointer, and not the file itself")
    if detect(head, path.name) not in TENSOR_FORMATS:
        raise Unparsable("it is in no format that holds tensors" if head else "it is empty")
    yield from file_entries(path)
