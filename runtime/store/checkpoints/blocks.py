"""Putting a tensor together from the blocks that ranks saved."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detlint.runtime.store.contents.entries import known_dtype, pieces_of, whole
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values
from detlint.runtime.store.events import Array

Shape = tuple[int, ...]
_MOST_SPLIT_AXES = 12


class Block(NamedTuple):
    offsets: Shape
    shape: Shape
    open: Callable[[], Values]


def assembled(dtype: str, shape: Shape, blocks: Sequence[Block]) -> Values:
    """It is held in memory only while it is read, and that is when any damage shows."""
    blocks = [block for block in blocks if math.prod(block.shape)]

    def opened(block: Block) -> Values:
        values = block.open()
        if (values.dtype, values.shape) != (dtype, block.shape):
            raise Unparsable("a shard is not the tensor that the metadata describes")
        return values

    def pieces() -> Iterator[Array]:
        if (element := known_dtype(dtype)) is None:
            raise Unparsable(f"NumPy has no dtype {dtype}")
        if not _fill_exactly(shape, blocks):
            raise Unparsable("its shards overlap, or leave a part of it out")
        parts = list(map(opened, blocks))  # first, since the metadata alone may claim any size
        if len(parts) == 1:
            return parts[0].pieces()
        array = np.empty(shape, element)
        for block, part in zip(blocks, parts, strict=True):
            place = zip(block.offsets, block.shape, strict=True)
            whole(part, into=array[tuple(slice(start, start + size) for start, size in place)])
        return pieces_of(array)

    return Values(dtype, shape, pieces)


def _fill_exactly(shape: Shape, blocks: Sequence[Block]) -> bool:
    """Blocks tile a box if their corners, signed as in inclusion-exclusion, add up to the box's."""
    if any(not len(block.offsets) == len(block.shape) == len(shape) for block in blocks):
        return False
    if not math.prod(shape):
        return not blocks
    axes = [
        axis
        for axis, size in enumerate(shape)
        if any((block.offsets[axis], block.shape[axis]) != (0, size) for block in blocks)
    ]
    if len(axes) > _MOST_SPLIT_AXES:
        return False
    corners: Counter[Shape] = Counter()
    boxes = [((0,) * len(shape), shape, -1), *((b.offsets, b.shape, 1) for b in blocks)]
    for offsets, sizes, sign in boxes:
        for ends in itertools.product((0, 1), repeat=len(axes)):
            corner = tuple(offsets[a] + end * sizes[a] for a, end in zip(axes, ends, strict=True))
            corners[corner] += sign * (-1) ** sum(ends)
    return not any(corners.values())
