"""A stretch of an open file: all of it, a member of an archive, or one tensor's bytes."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

CHUNK = 1 << 20


class Unparsable(Exception):
    """The bytes are not what their format requires. The message says how."""


@dataclass(frozen=True)
class Span:
    """Many spans share one stream, so each read says where it begins."""

    stream: IO[bytes]
    start: int
    size: int

    @classmethod
    def whole(cls, stream: IO[bytes]) -> "Span":
        return cls(stream, 0, stream.seek(0, io.SEEK_END))

    @classmethod
    def of_bytes(cls, data: bytes) -> "Span":
        return cls(io.BytesIO(data), 0, len(data))

    def part(self, offset: int, size: int | None = None) -> "Span":
        size = self.size - offset if size is None else size
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Unparsable("it is cut short")
        return Span(self.stream, self.start + offset, size)

    def head(self, size: int) -> bytes:
        return self.part(0, min(size, self.size)).read()

    def read(self) -> bytes:
        self.stream.seek(self.start)
        data = self.stream.read(self.size)
        if len(data) < self.size:
            raise Unparsable("it is cut short")
        return data

    def chunks(self, size: int = CHUNK) -> Iterator[bytes]:
        for offset in range(0, self.size, size):
            yield self.part(offset, min(size, self.size - offset)).read()

    def open(self) -> "io.BufferedReader[Any]":
        return io.BufferedReader(_Reader(self))


class _Reader(io.RawIOBase):
    """A span as a file with a position of its own, for the standard library's parsers."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._span.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._span.size - self._position, CHUNK)
        if size <= 0:
            return 0
        buffer[:size] = self._span.part(self._position, size).read()
        self._position += size
        return size
