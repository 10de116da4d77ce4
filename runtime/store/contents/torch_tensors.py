"""The tensors in what torch.save wrote, read without torch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detlint.runtime.store.contents import pickles
from detlint.runtime.store.contents.entries import known_dtype, pieces_of, stored_array
from detlint.runtime.store.contents.pickles import Recipe, name_of
from detlint.runtime.store.contents.spans import Span, Unparsable
from detlint.runtime.store.dumps import Values
from detlint.runtime.store.events import Array

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
REBUILDERS = tuple(f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3"))
_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "QInt8": "int8",
    "QInt32": "int32",
}
_MOST_EXPANDED = 1 << 32  # elements; a stride of 0 lets a few bytes stand for any number


@dataclass(eq=False)
class Storage:
    """A block of memory that tensors are views of. The old format gives its place last."""

    dtype: str
    span: Span | None = None

    @classmethod
    def named_by(cls, identity: Any) -> "Storage":
        kind = name_of(identity[1]).rpartition(".")[2].removesuffix("Storage")
        return cls(_STORAGE_DTYPES.get(kind, "uint8"))

    @property
    def data(self) -> Span:
        if self.span is None:
            raise Unparsable("a tensor's data is missing")
        return self.span


def load_legacy(span: Span) -> tuple[Any, Span]:
    """The format of before torch 1.6, in which `pickle` still saves a tensor's storage."""
    for _ in ("magic number", "protocol", "system"):
        _, span = pickles.load(span)
    storages: dict[str, Storage] = {}

    def storage(identity: Any) -> Any:
        if identity[0] == "module":
            return identity[1]
        return storages.setdefault(identity[2], Storage.named_by(identity))

    content, span = pickles.load(span, storage)
    keys, span = pickles.load(span)
    for key in keys:
        dtype = known_dtype(storages[key].dtype)
        size = int.from_bytes(span.part(0, 8).read(), "little") * (dtype.itemsize if dtype else 1)
        storages[key].span, span = span.part(8, size), span.part(8 + size)
    return content, span


def storage_of(value: Any) -> Storage | None:
    if name_of(value) == "torch.storage._load_from_bytes":
        value = load_legacy(as_span(value.arguments[0]))[0]
    return value if isinstance(value, Storage) else None


def as_span(value: Any) -> Span:
    """Protocol 2, which torch.save uses, has no opcode for bytes."""
    if name_of(value) in ("_codecs.encode", "builtins.bytes", "builtins.bytearray"):
        return as_span(value.arguments[0] if value.arguments else b"")
    if isinstance(value, Span):
        return value
    return Span.of_bytes(
        value.encode("latin1") if isinstance(value, str) else bytes(memoryview(value))
    )


def tensor_values(tensor: Recipe) -> Values | None:
    """None for a dtype that NumPy lacks; the storage then stands for the tensor."""
    source, offset, shape, strides, *rest = tensor.arguments
    storage = storage_of(source)
    if storage is None:
        return None
    named = name_of(rest.pop(2)).removeprefix("torch.") if tensor.name.endswith("v3") else ""
    dtype = known_dtype(named or storage.dtype)
    if dtype is None:
        return None
    shape = tuple(map(int, shape))
    data = storage.data.part(offset * dtype.itemsize if all(shape) else 0)
    if _is_row_major(shape, strides):
        values = stored_array(data, dtype, shape)
    else:
        values = strided_array(data, dtype, shape, strides)
    lazily = rest[2] if len(rest) > 2 and rest[2] else {}
    if lazily:
        return _resolved(values, bool(lazily.get("conj")), bool(lazily.get("neg")))
    return replace(values, memory=(data, dtype, shape, tuple(strides)))


def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    expected = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return not all(shape) or all(
        size == 1 or stride == wanted
        for size, stride, wanted in zip(shape, strides, expected, strict=True)
    )


def strided_array(
    span: Span, dtype: "np.dtype[Any]", shape: tuple[int, ...], strides: tuple[int, ...]
) -> Values:
    """It is held in memory while it is read. The strides count elements."""
    if min(*shape, *strides) < 0 or math.prod(shape) > _MOST_EXPANDED:
        raise Unparsable("it describes an array in a way that makes no sense")
    reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    data = span.part(0, reach * dtype.itemsize)

    def pieces() -> Iterator[Array]:
        in_bytes = [stride * dtype.itemsize for stride in strides]
        return pieces_of(np.ndarray(shape, dtype, data.read(), strides=in_bytes))

    return Values(str(dtype), shape, pieces)


def _resolved(values: Values, conjugate: bool, negative: bool) -> Values:
    """torch saves the memory of `x` for `x.conj()`, with a flag."""

    def pieces() -> Iterator[Array]:
        for piece in values.pieces():
            piece = piece.conj() if conjugate else piece
            yield -piece if negative else piece

    return Values(values.dtype, values.shape, pieces)
