"""One process's two files. Events go to a shared mapping, so no ending needs a flush."""

import _thread
import json
import mmap
import os
import struct
import time
from typing import Any

from detlint.runtime.record import native
from detlint.runtime.store.layout import (
    EVENT,
    EVENTS_SUFFIX,
    FACTS_SUFFIX,
    FULL_MARKER,
    Kind,
)

_FIRST_CHUNK = 64  # events; a worker that draws four times leaves three kilobytes
_LARGEST_CHUNK = 65536
_BINARY = getattr(os, "O_BINARY", 0)
_scandir = os.scandir  # the real one: ours would record this
_SIZE, _pack, _clock = EVENT.size, EVENT.pack_into, time.monotonic_ns  # looked up once
native.share(clock=_clock)

Slot = tuple[mmap.mmap, int, int]  # a mapping, an offset in it, and the event's number


class SizeLimitReached(Exception):
    pass


class Block:
    """Results of one site that come together again and again, and so are packed in one call."""

    def __init__(self, kind: int, at: tuple[int, int], forms: list[int]) -> None:
        self.kind, self.at, self.forms = kind, at, forms
        # Of each record: its value, its time, and the sixteen bytes after those, which are fixed.
        self.pack_into = struct.Struct("<" + "16xQQ16s" * len(forms)).pack_into
        self.fields: list[int | bytes] = []
        for form in forms:
            self.fields += 0, 0, EVENT.pack(0, 0, 0, 0, at[0], form, 0, 1, at[1], kind)[-16:]


class Log:
    # The native core reads slots in place.
    __slots__ = ("__dict__", "_capacity", "_mapped_from", "_mapping", "count", "lock")

    def __init__(self, folder: str, max_bytes: int) -> None:
        self.started = time.monotonic_ns()
        self.count = 0
        self.lock = _thread.RLock()
        self._folder = folder
        self._max_bytes = max_bytes
        self._stem = os.path.join(folder, f"{os.getpid()}-{self.started}")
        self._mapping: mmap.mmap | None = None
        self._mapped_from = 0
        self._capacity = 0

    def fact(self, name: str, content: Any) -> None:
        # No descriptor is kept: the program may close it, and open its own file under that number.
        line = json.dumps([name, content]).encode() + b"\n"
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | _BINARY
        descriptor = os.open(self._stem + FACTS_SUFFIX, flags, 0o666)
        try:
            if os.write(descriptor, line) < len(line):
                raise OSError("the disk is full")
        finally:
            os.close(descriptor)

    @native.shortcut
    def append(
        self,
        kind: int,
        site: int,
        form: int,
        before: int = 0,
        after: int = 0,
        value: int = 0,
        generator: int = 0,
        flags: int = 0,
        count: int = 1,
    ) -> Slot:
        with self.lock:
            number = self.count
            mapping = self._mapping
            if mapping is None or number + 1 >= self._capacity:  # one slot is kept for STOP
                mapping = self._grow()
            at, now = number * _SIZE - self._mapped_from, _clock()
            _pack(mapping, at, before, after, value, now, site, form, generator, count, flags, kind)
            self.count = number + 1
        return mapping, at, number

    def append_block(self, block: Block, values: list[int]) -> None:
        with self.lock:
            number, mapping = self.count, self._mapping
            if mapping is None or number + len(values) >= self._capacity:
                for form, value in zip(block.forms, values, strict=True):
                    self.append(block.kind, block.at[0], form, value=value, flags=block.at[1])
                return
            fields = block.fields
            fields[0::3], fields[1::3] = values, [_clock()] * len(values)
            block.pack_into(mapping, number * _SIZE - self._mapped_from, *fields)
            self.count = number + len(values)

    def mark_stopped(self) -> None:
        """Needs no new disk space, so it works when a fact cannot be written."""
        with self.lock:
            if self._mapping is not None:
                offset = self.count * _SIZE - self._mapped_from
                EVENT.pack_into(self._mapping, offset, 0, 0, 0, 0, 0, 0, 0, 0, 0, Kind.STOP)

    def _grow(self) -> mmap.mmap:
        room = self._room() // _SIZE
        added = min(max(self._capacity, _FIRST_CHUNK), _LARGEST_CHUNK, room)
        if added < 2:
            open(os.path.join(self._folder, FULL_MARKER), "w").close()
            raise SizeLimitReached
        size = (self._capacity + added) * _SIZE
        start = self.count * _SIZE
        start -= start % mmap.ALLOCATIONGRANULARITY
        with open(self._stem + EVENTS_SUFFIX, "a+b") as file:
            # Real zeros, not a hole: touching a hole on a full disk would be a SIGBUS.
            file.write(bytes(added * _SIZE))
            file.flush()
            self._mapping = mmap.mmap(file.fileno(), size - start, offset=start)
        self._mapped_from = start
        self._capacity += added
        return self._mapping

    def _room(self) -> int:
        if os.path.exists(os.path.join(self._folder, FULL_MARKER)):
            return 0
        if 0 < self._capacity < 1024 or (not self._capacity and self._max_bytes > 10**8):
            return self._max_bytes - self._capacity * _SIZE  # too small to pay for a listing
        with _scandir(self._folder) as entries:
            used = sum(e.stat().st_size for e in entries if e.name.endswith(EVENTS_SUFFIX))
        return self._max_bytes - used


def amend(slot: Slot, **fields: int) -> None:
    """Change `before`, `after`, `value` or `count` of an event that is already written."""
    mapping, offset, _ = slot
    for name, number in fields.items():
        start, size = _AMENDABLE[name]
        mapping[offset + start : offset + start + size] = number.to_bytes(size, "little")


_AMENDABLE = {"before": (0, 8), "after": (8, 8), "value": (16, 8), "count": (44, 2)}
