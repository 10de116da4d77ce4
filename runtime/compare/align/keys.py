"""Pairing two sequences by content, in n log n whatever was inserted, dropped or moved."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from detlint.runtime.store.trace import Array

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def token(*parts: Any) -> int:
    return xxh3_64_intdigest(ascii(parts).encode())


def mix(first: Array, *columns: Array) -> Array:
    """One 64-bit key for each row of the columns."""
    keys = np.zeros(len(first), np.uint64)
    for column in (first, *columns):
        keys ^= column.astype(np.uint64, copy=False)
        keys *= _ODD
        keys ^= keys >> _HALF
    return keys


def match(first: Array, second: Array) -> tuple[Array, Array]:
    """The positions that pair up: the nth of a key in `first` with its nth in `second`."""
    shortest = min(len(first), len(second))
    unequal = first[:shortest] != second[:shortest]
    common = int(unequal.argmax()) if unequal.any() else shortest
    prefix = np.arange(common)
    if common == shortest:
        return prefix, prefix
    order_a = np.argsort(first[common:], kind="stable") + common
    order_b = np.argsort(second[common:], kind="stable") + common
    sorted_a, sorted_b = first[order_a], second[order_b]
    occurrence = np.arange(len(sorted_a)) - np.searchsorted(sorted_a, sorted_a)
    position = np.searchsorted(sorted_b, sorted_a) + occurrence
    found = position < len(sorted_b)
    found[found] = sorted_b[position[found]] == sorted_a[found]
    paired_a, paired_b = order_a[found], order_b[position[found]]
    return np.concatenate([prefix, paired_a]), np.concatenate([prefix, paired_b])


def rest(count: int, taken: Array) -> Array:
    free = np.ones(count, bool)
    free[taken] = False
    return np.flatnonzero(free)


def unmatched(first: Array, second: Array) -> tuple[Array, Array]:
    paired_a, paired_b = match(first, second)
    return rest(len(first), paired_a), rest(len(second), paired_b)
