"""A pickle that is too large for memory because of the arrays in it, such as a replay buffer.

Their bytes stay in the file, and a `Span` stands for them.
"""

import codecs
import io
import pickle
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from detlint.runtime.store.contents import pickles
from detlint.runtime.store.contents.spans import Span, Unparsable

_SMALLEST_SKIPPED = 1 << 12  # bytes
_MOST_LOADED = 1 << 24  # of the rest; Python's unpickler takes some seconds for these

Unpack = Callable[[Iterator[bytes]], Span]  # writes to a temporary file


def load(
    span: Span, unpack: Unpack, storage: Callable[[Any], Any] | None = None
) -> tuple[Any, Span]:
    """As `pickles.load`."""
    if span.size <= pickles.LARGEST:
        return pickles.load(span, storage)
    source = _Source(span)
    try:
        content = _Unpickler(source, unpack, storage).load()
    except (EOFError, KeyError, pickle.UnpicklingError):
        raise Unparsable("it is cut short or damaged") from None
    return content, span.part(source.stream.tell())


class _Source:
    """Counts what is read into memory."""

    def __init__(self, span: Span) -> None:
        self._span, self.stream = span, span.open()
        self._room = _MOST_LOADED

    def read(self, size: int) -> bytes:
        self._room -= size
        if self._room < 0:
            raise Unparsable("its pickle is too large")
        return self.stream.read(size)

    def readline(self) -> bytes:
        line = self.stream.readline(max(0, self._room))
        self._room -= len(line)
        return line

    def skip(self, size: int) -> Span:
        skipped = self._span.part(self.stream.tell(), size)
        self.stream.seek(size, io.SEEK_CUR)
        return skipped


class _Unpickler(pickle._Unpickler):
    """Python's own, since only that lets a step be replaced. It too runs nothing."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]
    _unframer: Any

    def __init__(
        self, source: _Source, unpack: Unpack, storage: Callable[[Any], Any] | None
    ) -> None:
        super().__init__(source, encoding="latin1")
        self._source, self._unpack, self._storage = source, unpack, storage

    def find_class(self, module: str, name: str) -> type[pickles.Recipe]:
        return pickles.stand_in(module, name)

    def persistent_load(self, identity: Any) -> Any:
        return self._storage(identity) if self._storage else pickles.Recipe(identity)

    def _length(self, width: int) -> tuple[int, bool]:
        """With whether to leave that many bytes in the file. A frame has been read already."""
        size = int.from_bytes(self.read(width), "little")
        return size, size >= _SMALLEST_SKIPPED and self._unframer.current_frame is None

    def _bytes(self, width: int) -> None:
        size, is_skipped = self._length(width)
        self.stack.append(self._source.skip(size) if is_skipped else self.read(size))

    def _text(self) -> None:
        """Protocol 2 saves bytes as text, with a call that encodes it."""
        size, is_skipped = self._length(4)
        if is_skipped and self.stack and pickles.name_of(self.stack[-1]) == "_codecs.encode":
            texts = codecs.iterdecode(self._source.skip(size).chunks(), "utf-8")
            self.stack.append(self._unpack(text.encode("latin1") for text in texts))
        else:
            self.stack.append(self.read(size).decode("utf-8", "surrogatepass"))

    dispatch[pickle.BINBYTES[0]] = lambda self: self._bytes(4)
    dispatch[pickle.BINBYTES8[0]] = dispatch[pickle.BYTEARRAY8[0]] = lambda self: self._bytes(8)
    dispatch[pickle.READONLY_BUFFER[0]] = lambda self: None
    dispatch[pickle.BINUNICODE[0]] = _text
