"""A few kilobytes that stand for a large tensor, made on its device in two reads of it.

The tensor's 64-bit words are laid out in rows, twice, at two prime widths, and each column is
summed. Integer sums are exact in any order, and a reduction needs no temporary. The product of the
widths exceeds the number of words, so no two words share both columns: a change to one, two or
three words always shows. torch.hash_tensor would not do: it is an XOR, which any order passes.
"""

import functools
import itertools
import math
from typing import Any

from detlint.runtime.record import tensors

_WORD = 8  # bytes


def parts(tensor: Any) -> list[Any]:
    """New tensors of bytes, on the same device. Call it within `Unobserved`."""
    torch = tensors.torch
    dense = tensors.resolved(tensor)
    is_aligned = not (dense.data_ptr() % _WORD or dense.storage_offset() * dense.itemsize % _WORD)
    if not (is_aligned and dense.is_contiguous()):
        dense = dense.clone(memory_format=torch.contiguous_format)
    raw = as_bytes(dense)
    count = raw.numel() // _WORD
    words, grids = raw[: count * _WORD].view(torch.int64), _grids(count)
    sums = [words.as_strided(grid, (grid[1], 1)).sum(0).view(torch.uint8) for grid in grids]
    return [*sums, raw[min(map(math.prod, grids)) * _WORD :].clone()]


def as_bytes(contiguous: Any) -> Any:
    # Not `view(-1)`, which leaves any stride on a tensor of one element.
    return contiguous.as_strided((contiguous.numel(),), (1,)).view(tensors.torch.uint8)


@functools.lru_cache(maxsize=4096)
def _grids(words: int) -> list[tuple[int, int]]:
    """Rows and widths. The rows are odd in number, or a column's flipped top bits would cancel."""
    primes = filter(_is_prime, itertools.count(math.isqrt(words) + 1))
    return [((words // width - 1) | 1, width) for width in itertools.islice(primes, 2)]


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))
