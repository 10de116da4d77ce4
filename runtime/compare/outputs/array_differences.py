"""How two arrays in files differ, in words."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from detlint.runtime.compare.dumps.distance import Distance
from detlint.runtime.compare.settings import Tolerance
from detlint.runtime.store.contents.entries import BYTES, Hashed, digest
from detlint.runtime.store.dumps import Values
from detlint.runtime.store.events import Array

_NUMERIC = ("bool", "int", "uint", "float", "bfloat")
_MOST_LISTED = 100_000  # elements that are turned into Python's numbers


class ArrayDifference(NamedTuple):
    """`values` are those at `at`, the first place that differs, if the trace holds them."""

    at: tuple[int, ...] | None = None
    values: tuple[Any, Any] | None = None
    unequal: int = 0  # how many differ; 0 if that is not known


def describe(array: Values | Hashed) -> str:
    if array.dtype == BYTES:
        return f"{array.shape[0]:,} bytes"
    return shape_text(array.dtype, array.shape)


def shape_text(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def difference(a: Values | Hashed, b: Values | Hashed) -> ArrayDifference | None:
    """Of two arrays with one shape and dtype, bit for bit."""
    if isinstance(a, Hashed) or isinstance(b, Hashed):
        return None if digest(a) == digest(b) else _among_first_values(a, b)
    first, values, count, start = 0, None, 0, 0
    for x, y in zip(a.pieces(), b.pieces(), strict=True):
        unequal = (_bits(x) != _bits(y)).any(axis=1)
        if values is None and unequal.any():
            at = int(unequal.argmax())
            first, values = start + at, (x[at], y[at])
        count, start = count + int(unequal.sum()), start + len(x)
    if values is None:
        return None
    return ArrayDifference(tuple(map(int, np.unravel_index(first, a.shape))), values, count)


def _among_first_values(a: Values | Hashed, b: Values | Hashed) -> ArrayDifference:
    x, y = (array.first if isinstance(array, Hashed) else next(array.pieces()) for array in (a, b))
    if x is None or y is None:
        return ArrayDifference()
    shared = min(len(x), len(y))
    for at in np.flatnonzero((_bits(x[:shared]) != _bits(y[:shared])).any(axis=1))[:1]:
        return ArrayDifference(tuple(map(int, np.unravel_index(at, a.shape))), (x[at], y[at]))
    return ArrayDifference()


def _bits(piece: Array) -> Array:
    bits = np.frombuffer(piece.tobytes(), np.uint8).reshape(len(piece), -1)
    is_extended = piece.dtype.char == "g" and np.finfo(piece.dtype).nmant == 63
    return bits[:, :10] if is_extended else bits  # x86 pads its 80-bit floats


def is_measurable(array: Values | Hashed) -> bool:
    return isinstance(array, Values) and array.dtype.startswith(_NUMERIC)


def are_close(pieces: Iterator[tuple[Array, Array]], tolerance: Tolerance) -> bool:
    distance = Distance(tolerance)
    for x, y in pieces:
        distance.add(x, y)
    return distance.is_close


def as_list(array: Values | Hashed) -> list[Any] | None:
    """Its numbers or strings, if there are few enough."""
    if not isinstance(array, Values) or math.prod(array.shape) > _MOST_LISTED:
        return None
    if not array.dtype.startswith((*_NUMERIC, "<U")):
        return None
    return [item for piece in array.pieces() for item in piece.tolist()]
