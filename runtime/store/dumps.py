"""Reading a trace's dumps, a piece at a time. Damage is an error, never agreement."""

import hashlib
import json
import math
import os
import stat
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import xxhash

from detlint.errors import DetlintError
from detlint.runtime.store import dump_layout
from detlint.runtime.store.dump_layout import DUMP_FORMAT, HEADER_LENGTH, TENSOR_KEY, VERSION_KEY
from detlint.runtime.store.layout import DUMPS_FOLDER, UNKNOWN
from detlint.runtime.store.trace import Array, Event

PIECE = 1 << 16  # elements; what a comparison holds at once
_LONGEST_HEADER = 1 << 24


@dataclass(frozen=True)
class Values:
    dtype: str
    shape: tuple[int, ...]
    pieces: Callable[[], Iterator[Array]]  # flat, in row-major order, and all but the last of PIECE
    structure: str = ""  # if these are several tensors, all that is not among their values
    memory: Hashable = None  # the same for two names of one saved tensor, as tied weights are


class NoValues(Exception):
    """A dump with nothing to compare. The message ends the sentence "Run 1's dump ..."."""


class Unreadable(NoValues):
    """There may be a tensor, so that to skip it proves nothing."""


class Dump(Protocol):
    @property
    def name(self) -> str: ...

    def open(self) -> Values: ...


def numpy_dtype(name: str) -> "np.dtype[Any]":
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype("uint8" if name == dump_layout.TEXT else name)


@dataclass(frozen=True)
class RecordedDump:
    event: Event

    @property
    def name(self) -> str:
        return self.event.form.name

    @property
    def file(self) -> Path:
        process = self.event.process
        name = dump_layout.file_name(process.pid, process.started, self.event["before"])
        return process.launch.folder / DUMPS_FOLDER / name

    def open(self) -> Values:
        form = self.event.form
        if self.event["value"] == UNKNOWN:
            raise NoValues(f"could not be saved ({form.device})")
        if form.dtype not in dump_layout.DTYPES or min(form.shape, default=0) < 0:
            raise self._damaged("the trace describes it in a way that makes no sense")
        return Values(form.dtype, form.shape, self._pieces)

    def _pieces(self) -> Iterator[Array]:
        form = self.event.form
        dtype = numpy_dtype(form.dtype)
        remaining = math.prod(form.shape) * dtype.itemsize
        hasher = _hasher(self.event.process.hash_name)
        try:
            if not stat.S_ISREG(self.file.stat().st_mode):  # to open a pipe would wait for ever
                raise self._damaged("it is not a file")
            with self.file.open("rb") as stream:
                self._check_header(stream, remaining)
                while remaining:
                    wanted = min(remaining, PIECE * dtype.itemsize)
                    if len(data := stream.read(wanted)) < wanted:
                        raise self._damaged("it is cut short")
                    hasher.update(data)
                    remaining -= wanted
                    yield np.frombuffer(data, dtype)
        except FileNotFoundError:
            raise self._damaged("the file is missing") from None
        except OSError as error:
            raise DetlintError(f"{self.file}: {error.strerror or error}") from None
        if int(hasher.hexdigest(), 16) != self.event["value"]:
            raise self._damaged("it has changed since it was written")

    def _check_header(self, stream: BinaryIO, size: int) -> None:
        total = os.fstat(stream.fileno()).st_size - HEADER_LENGTH.size
        length = HEADER_LENGTH.unpack(stream.read(HEADER_LENGTH.size))[0] if total >= 0 else 0
        if length > total:
            raise self._damaged("it is cut short")
        try:
            header = json.loads(stream.read(min(length, _LONGEST_HEADER)))
            version = int(header["__metadata__"][VERSION_KEY])
            if version > DUMP_FORMAT:
                raise DetlintError(
                    f"{self.file}: the dump has format {version}, and this detlint reads up to "
                    f"{DUMP_FORMAT}; upgrade detlint"
                )
            described = version, header["__metadata__"]["name"], header[TENSOR_KEY]
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise self._damaged("its header cannot be parsed") from None
        if described != (DUMP_FORMAT, self.name, dump_layout.tensor_entry(self.event.form, size)):
            raise self._damaged("its header describes another tensor")
        if total - length != size:
            raise self._damaged("it is cut short" if total - length < size else "it is too long")

    def _damaged(self, how: str) -> DetlintError:
        return DetlintError(f"{self.file}: the dump of `{self.name}` is damaged: {how}")


def _hasher(name: str) -> Any:
    return hashlib.blake2b(digest_size=8) if name == "blake2b" else xxhash.xxh3_64()
