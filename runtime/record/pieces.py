"""Cutting an array into pieces, so that a large one is never copied whole."""

import itertools
import math
from collections.abc import Iterator, Sequence

PIECE_BYTES = 1 << 22


def row_major(
    shape: Sequence[int], item_bytes: int, most: int = PIECE_BYTES
) -> Iterator[tuple[slice, ...]]:
    """Indexes of pieces of up to `most` bytes, whose elements in turn are those of the whole."""
    for axis, length in enumerate(shape):
        row_bytes = math.prod(shape[axis + 1 :]) * item_bytes
        if row_bytes <= most or axis == len(shape) - 1:
            rows = max(1, most // max(1, row_bytes))
            for outer in itertools.product(*map(range, shape[:axis])):
                for start in range(0, length, rows):
                    yield (*(slice(at, at + 1) for at in outer), slice(start, start + rows))
            return
    yield ()


def head(shape: Sequence[int], count: int) -> tuple[slice, ...]:
    """The index of a small piece that begins with the first `count` elements."""
    return tuple(
        slice(-(-count // max(1, math.prod(shape[axis + 1 :])))) for axis in range(len(shape))
    )
