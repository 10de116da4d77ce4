"""A process's file of events, which may be far larger than the memory that we may take."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from detlint.errors import DetlintError
from detlint.runtime.store.layout import EVENT_FIELDS, Kind

Array = NDArray[Any]
EVENT_DTYPE = np.dtype([(name, "<" + code) for name, code in EVENT_FIELDS])

_BLOCK = 16384  # events; a block and the columns made from it stay in the processor's cache
_MAP_ABOVE = 400_000  # events; a mapping holds a descriptor, and workers leave many files
_KNOWN_KINDS = bytes(Kind)


@dataclass(frozen=True)
class EventFile:
    path: Path
    count: int = 0
    sites: int = 0  # how many sites and forms its events need
    forms: int = 0
    stopped: bool = False
    has_unknown_kinds: bool = False
    hash: str = ""

    def __len__(self) -> int:
        return self.count

    def load(self) -> Array:
        if self.count <= _MAP_ABOVE:
            return self.read(0, self.count)
        try:
            return np.asarray(np.memmap(self.path, EVENT_DTYPE, "r", shape=(self.count,)))
        except (OSError, ValueError):
            raise self._changed() from None

    def read(self, start: int, end: int) -> Array:
        count = min(end, self.count) - start
        if count <= 0:
            return np.empty(0, EVENT_DTYPE)
        try:
            events = np.fromfile(self.path, EVENT_DTYPE, count, offset=start * EVENT_DTYPE.itemsize)
        except OSError:
            raise self._changed() from None
        if len(events) < count:
            raise self._changed()
        return events

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Each block of events, with its first row. A block is overwritten by the next."""
        start = 0
        try:
            for raw in _raw_blocks(self.path) if self.count else ():
                block = _as_events(raw)[: self.count - start]
                if len(block):
                    yield start, block
                start += len(block)
        except OSError:
            raise self._changed() from None
        if start < self.count:
            raise self._changed()

    def _changed(self) -> DetlintError:
        return DetlintError(f"{self.path}: the trace was changed while it was being read")


def scan(path: Path) -> EventFile:
    """Hash the file and take its measure, in one pass."""
    hasher = xxhash.xxh3_64()
    count = sites = forms = 0
    ended = stopped = unknown = False
    for raw in _raw_blocks(path):
        hasher.update(raw.data)
        if ended:
            continue
        block = _as_events(raw)
        kinds, empty, _ = block["kind"].tobytes().partition(b"\0")
        kinds, stop, _ = kinds.partition(bytes([Kind.STOP]))
        ended, stopped = bool(empty or stop), bool(stop)
        if kinds:
            count += len(kinds)
            sites = max(sites, int(block["site"][: len(kinds)].max()) + 1)
            forms = max(forms, int(block["form"][: len(kinds)].max()) + 1)
            unknown = unknown or bool(kinds.translate(None, _KNOWN_KINDS))
    return EventFile(path, count, sites, forms, stopped, unknown, hasher.hexdigest())


def _raw_blocks(path: Path) -> Iterator[Array]:
    buffer = np.empty(_BLOCK * EVENT_DTYPE.itemsize, np.uint8)
    with path.open("rb") as file:
        while size := file.readinto(buffer.data):
            yield buffer[:size]


def _as_events(raw: Array) -> Array:
    return raw[: len(raw) - len(raw) % EVENT_DTYPE.itemsize].view(EVENT_DTYPE)
