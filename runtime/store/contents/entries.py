"""What every reader yields: a flat list of keys, each with a plain value or an array."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xxhash

from detlint.runtime.store.contents.spans import Span, Unparsable
from detlint.runtime.store.dumps import PIECE, Values, numpy_dtype
from detlint.runtime.store.events import Array

Key = tuple[str | int, ...]
Plain = bool | int | float | str | None
BYTES = "bytes"  # in place of a dtype: data whose meaning is not known


@dataclass(frozen=True)
class Hashed:
    """An array in a file that was too large for the trace to keep."""

    dtype: str
    shape: tuple[int, ...]
    digest: str
    first: Array | None = field(default=None, compare=False)  # a few values, in row-major order


@dataclass(frozen=True)
class GeneratorState:
    """The saved state of a random generator."""

    digest: str
    array: Values | None = field(default=None, compare=False, repr=False)  # if it was saved as one


Value = Plain | Values | Hashed | GeneratorState


class Entry(NamedTuple):
    """One value in a file, and the keys that lead to it."""

    key: Key
    value: Value


def digest(array: Values | Hashed) -> str:
    if isinstance(array, Hashed):
        return array.digest
    hasher = xxhash.xxh3_64()
    for piece in array.pieces():
        hasher.update(piece.tobytes())
    return hasher.hexdigest()


def opaque(span: Span) -> Values:
    return Values(BYTES, (span.size,), lambda: _stored_pieces(span, np.dtype("uint8")))


def from_array(array: Array) -> Values:
    return Values(str(array.dtype), array.shape, lambda: pieces_of(array))


def pieces_of(array: Array) -> Iterator[Array]:
    """Never a whole copy: a transposed tensor is saved as it is, and an expanded one is tiny."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[at : at + PIECE] for at in range(0, array.size, PIECE))


def whole(values: Values, into: Array) -> Array:
    """Fill `into`, which has as many elements, with no copy in between."""
    flat = into.reshape(-1) if into.flags.c_contiguous else into.flat
    start = 0
    for piece in values.pieces():
        flat[start : start + len(piece)] = piece
        start += len(piece)
    return into


def stored_array(span: Span, dtype: "np.dtype[np.generic]", shape: tuple[int, ...]) -> Values:
    """An array that lies in row-major order at the start of `span`."""
    if min(shape, default=0) < 0 or not dtype.itemsize:
        raise Unparsable("it describes an array in a way that makes no sense")
    data = span.part(0, math.prod(shape) * dtype.itemsize)
    return Values(str(dtype), shape, lambda: _stored_pieces(data, dtype))


def _stored_pieces(span: Span, dtype: "np.dtype[np.generic]") -> Iterator[Array]:
    return (np.frombuffer(chunk, dtype) for chunk in span.chunks(PIECE * dtype.itemsize))


def known_dtype(name: str) -> "np.dtype[np.generic] | None":
    try:
        return numpy_dtype(name)
    except (AttributeError, TypeError):
        return None
