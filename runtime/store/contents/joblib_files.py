"""What `joblib.dump` writes: a pickle in which each array's bytes follow its description."""

import math
import pickle
from collections.abc import Callable
from typing import IO, Any, ClassVar

from detlint.runtime.store.contents import pickles
from detlint.runtime.store.contents.objects import numpy_dtype
from detlint.runtime.store.contents.spans import Span, Unparsable

_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_BUILD: Callable[[Any], None] = pickle._Unpickler.dispatch[pickle.BUILD[0]]


def load(span: Span) -> tuple[Any, Span]:
    """As `pickles.load`, which is much faster and stops at the first such array."""
    if span.size > pickles.LARGEST:
        raise Unparsable("its pickle is too large")
    stream = span.open()
    return _Unpickler(stream).load(), span.part(stream.tell())


class _Unpickler(pickle._Unpickler):
    """Python's own, since only that lets a step be replaced. It too runs nothing."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        self._stream = stream

    def find_class(self, module: str, name: str) -> type[pickles.Recipe]:
        return pickles.stand_in(module, name)

    def _build(self) -> None:
        _BUILD(self)
        if pickles.name_of(self.stack[-1]) == _WRAPPER:
            self.stack[-1] = self._array(self.stack[-1].state)

    dispatch[pickle.BUILD[0]] = _build

    def _array(self, described: dict[str, Any]) -> Any:
        dtype, shape = numpy_dtype(described["dtype"]), described["shape"]
        if dtype is None:
            raise Unparsable("it holds an array of an unknown type")
        if dtype.hasobject:
            return _Unpickler(self._stream).load()
        if described.get("numpy_array_alignment_bytes"):
            self._stream.read(self._stream.read(1)[0])
        data = self._stream.read(min(math.prod(shape) * dtype.itemsize, pickles.LARGEST))
        rebuild = pickles.stand_in("numpy._core.numeric", "_frombuffer")
        return rebuild(data, described["dtype"], shape, described["order"])
