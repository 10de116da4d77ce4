"""Hashes of Python values that are equal across processes.

Nothing here calls a method that the program defines: a lazy mapping might load data or draw.
"""

import os
import sys
from collections import UserDict, deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any

from detlint.runtime.record import pieces, tensors
from detlint.runtime.record.hashing import hash_bytes, hash_pieces
from detlint.runtime.store.layout import MASK, UNKNOWN, float_to_bits

_DEEPEST = 8
_ODD = 0x9E3779B97F4A7C15


def digest(
    value: Any, longest: int | None = None, depth: int = 0, passed_over: list[Any] | None = None
) -> int:
    """UNKNOWN if no part of `value` can be hashed. Sequences are cut at `longest` items.

    The parts that the hash does not cover in full are added to `passed_over`.
    """
    kind = type(value)
    if kind is float:
        return hash_bytes(float_to_bits(value).to_bytes(8, "little"))
    if kind is int or kind is bool or value is None:
        return hash_bytes(hex(value or 0).encode())
    if issubclass(kind, str):
        # A temporary folder has another name on every run, and a data set on every machine.
        text = os.path.basename(value) if os.path.isabs(value) else value
        if passed_over is not None and text is not value:
            passed_over.append(value)
        return hash_bytes(str.encode(text, "utf-8", "surrogatepass"))
    if kind is bytes or kind is bytearray:
        return hash_bytes(value)
    if tensors.is_tensor(value):
        hashed = tensors.digest(value)
    elif is_array(value):
        if value.dtype.kind in "OTU":
            return digest(value.ravel()[:longest].tolist(), longest, depth + 1, passed_over)
        hashed = UNKNOWN if value.dtype.hasobject else _digest_array(value)
    elif kind.__module__.startswith("pathlib"):
        return digest(str(value), passed_over=passed_over)
    elif depth < _DEEPEST and _is_container(value):
        return _digest_container(value, longest, depth + 1, passed_over)
    else:
        hashed = UNKNOWN
    if passed_over is not None and hashed == UNKNOWN:
        passed_over.append(value)
    return hashed


def _digest_array(array: Any) -> int:
    if array.nbytes <= pieces.PIECE_BYTES or not array.ndim:
        return hash_bytes(_without_padding(array))
    indexes = pieces.row_major(array.shape, array.itemsize)
    if type(array).__module__.partition(".")[0] != "numpy":  # its indexing is the program's
        array = sys.modules["numpy"].asarray(array)
    return hash_pieces(_without_padding(array[index]) for index in indexes)


def _without_padding(array: Any) -> bytes:
    """The gaps between a record's fields hold whatever was in memory. They count as zeros."""
    if array.dtype.names is None:
        return array.tobytes()  # type: ignore[no-any-return]
    cleared = sys.modules["numpy"].zeros(array.shape, array.dtype)
    _copy_fields(array, cleared)
    return bytes(cleared.tobytes())


def _copy_fields(source: Any, target: Any) -> None:
    for name in source.dtype.names:
        if source.dtype[name].base.names:
            _copy_fields(source[name], target[name])
        else:
            target[name] = source[name]


def _is_container(value: Any) -> bool:
    kind = type(value)
    plain = (list, tuple, deque, dict, UserDict)
    return issubclass(kind, plain) or kind in (set, frozenset) or any(True for _ in members(value))


def _digest_container(
    value: Any, longest: int | None, depth: int, passed_over: list[Any] | None
) -> int:
    if type(value) in (set, frozenset):  # whose parts would be passed over in any order
        return sum(digest(item, longest, depth) for item in value) & MASK
    total = UNKNOWN
    ordered = _sequence_type(value) is not None
    for name, item in islice(members(value), longest if ordered else None):
        part = digest(item, longest, depth, passed_over)
        total = (total * _ODD + part if ordered else total + part * (digest(name) | 1)) & MASK
    return total


def members(value: Any) -> Iterator[tuple[Any, Any]]:
    """The named parts of a sequence, mapping or dataclass; nothing for any other value."""
    kind = type(value)
    if (base := _sequence_type(value)) is not None:
        yield from enumerate(base.__iter__(value))
    elif issubclass(kind, dict):
        yield from list(dict.items(value))
    elif issubclass(kind, UserDict):
        yield from members(attributes(value).get("data"))
    elif kind is MappingProxyType:
        yield from value.items()
    elif hasattr(kind, "__dataclass_fields__"):
        yield from attributes(value).items()
    elif issubclass(kind, Mapping):
        for name, held in attributes(value).items():
            if type(held) is dict:
                yield from members(held)
            elif tensors.is_tensor(held) or is_array(held):
                yield name, held


def _sequence_type(value: Any) -> Any:
    return next((base for base in (list, tuple, deque) if issubclass(type(value), base)), None)


def attributes(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    slots = [vars(base).get("__slots__", ()) for base in type(value).__mro__]
    for name in ("__dict__", *(n for s in slots if isinstance(s, (tuple, list)) for n in s)):
        try:
            held = object.__getattribute__(value, name)
        except AttributeError:
            continue
        found.update(held if name == "__dict__" else {name: held})
    return found


def named_tensors(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if tensors.is_tensor(value):
        yield path, value
    elif depth < _DEEPEST and type(value) not in (int, float, str):
        for name, item in members(value):
            label = name if type(name) in (str, int) else "?"
            yield from named_tensors(item, f"{path}.{label}" if path else str(label), depth + 1)


def is_array(value: Any) -> bool:
    numpy: Any = sys.modules.get("numpy")
    ndarray = getattr(numpy, "ndarray", None)
    return ndarray is not None and issubclass(type(value), (ndarray, numpy.generic))


def first_numbers(value: Any, count: int) -> list[float]:
    if tensors.is_tensor(value):
        return tensors.first_numbers(value, count)
    if is_array(value):
        items = sys.modules["numpy"].asarray(value).flat[:count].tolist()
    else:
        items = value[:count] if type(value) is list else [value]
    return [float(x) for x in items if type(x) in (int, float, bool) and abs(x) < 1e300]
