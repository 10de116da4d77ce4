"""What a checkpoint holds, as named items that can be measured as dumps are."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from detlint.runtime.store.checkpoints.reading import Part
from detlint.runtime.store.contents.entries import (
    BYTES,
    Entry,
    GeneratorState,
    Key,
    Plain,
    from_array,
    pieces_of,
)
from detlint.runtime.store.contents.objects import CALLED, CLASS
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dump_layout import TEXT
from detlint.runtime.store.dumps import PIECE, Values
from detlint.runtime.store.events import Array

Numbers = list[int | float]
_DTENSOR = re.compile(r"torch\.distributed\.[\w.]*DTensor")
_EXACT_BELOW = 2**53  # float64 holds every integer up to here


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """A tensor, a plain value, or a list of numbers. It is a `Dump`."""

    part: Part
    name: str  # its keys, joined by dots
    value: Values | GeneratorState | Plain | Numbers
    needs_running: bool = False  # `value` names a function that would have to run

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value, Values) and self.value.dtype != BYTES

    @property
    def memory(self) -> Hashable:
        return self.value.memory if isinstance(self.value, Values) else None

    @property
    def is_exact(self) -> bool:
        """Python's integers count things, so no tolerance applies to them."""
        numbers = self.value if isinstance(self.value, list) else [self.value]
        return all(isinstance(number, int) for number in numbers)

    def is_plainly(self, other: "Item") -> bool:
        """Whether both are the same plain value under the same key."""
        x, y = self.value, other.value
        is_plain = isinstance(x, (str, int, float, type(None))) and not self.needs_running
        is_same = is_plain and type(x) is type(y) and x == y and not other.needs_running
        return is_same and self.name == other.name and (bool(x) or repr(x) == repr(y))  # -0.0

    def open(self) -> Values:
        value = self.value
        if isinstance(value, Values):
            return _measurable(value)
        if isinstance(value, GeneratorState):
            return _text(value.digest)
        if isinstance(value, (bool, list)) or _is_number(value):
            return from_array(np.array(value, None if self.is_exact else np.float64))
        return _text(hex(value) if isinstance(value, int) else ascii(value))


def read_items(part: Part, faults: dict[Part, str]) -> Iterator[Item]:
    """What can be read. `faults` is told why the rest cannot."""

    def entries() -> Iterator[Entry]:
        try:
            yield from part.entries()
        except Unparsable as error:
            faults[part] = str(error)

    return _items(part, _without_dtensor_wrappers(entries()))


def _without_dtensor_wrappers(entries: Iterable[Entry]) -> Iterator[Entry]:
    """`torch.save` keeps a rank's part of a DTensor. The mesh around it is no result."""
    holder: Key | None = None
    for key, value in entries:
        if key[-1:] == (CLASS,) and isinstance(value, str) and _DTENSOR.fullmatch(value):
            holder = key[:-1]
        elif holder is None or key[: len(holder)] != holder:
            yield Entry(key, value)
        elif key[-1] == "_local_tensor":
            yield Entry(holder, value)
        elif value is not None and {CLASS, "__args__", "_spec"}.isdisjoint(key[len(holder) :]):
            yield Entry(key, value)


def _items(part: Part, entries: Iterable[Entry]) -> Iterator[Item]:
    """A list of numbers becomes one item, as in a dump, and not a row for each."""
    numbers: Numbers = []
    holder: Key = ()
    for key, value in entries:
        is_number = isinstance(value, (int, float)) and _is_number(value)
        if numbers and not (is_number and key == (*holder, len(numbers))):
            yield Item(part, _name(holder), numbers)
            numbers = []
        if is_number and (numbers or key[-1:] == (0,)):
            holder = key[:-1]
            numbers.append(value)  # type: ignore[arg-type]
        else:
            called = bool(key) and key[-1] is CALLED
            yield Item(part, _name(key[:-1] if called else key), value, called)  # type: ignore[arg-type]
    if numbers:
        yield Item(part, _name(holder), numbers)


def _name(key: Key) -> str:
    return ".".join(map(str, key))


def _is_number(value: object) -> bool:
    """Whether it is one that float64 holds. A larger integer is compared as text."""
    return type(value) is float or (type(value) is int and abs(value) <= _EXACT_BELOW)


def _text(text: str) -> Values:
    data = np.frombuffer(text.encode(), np.uint8)
    return Values(TEXT, (), lambda: pieces_of(data), structure=str(len(data)))


def _measurable(values: Values) -> Values:
    """Real numbers of at most 64 bits; anything else goes by its bytes, as text does."""
    dtype = values.dtype
    if dtype in ("complex64", "complex128"):
        real = "float32" if dtype == "complex64" else "float64"
        return Values(real, (*values.shape, 2), lambda: _halves(values), structure="complex")
    if dtype.startswith(("bool", "int", "uint", "float", "bfloat")) and dtype != "float128":
        return values
    return replace(values, dtype=TEXT, structure=f"{dtype} {math.prod(values.shape)}")


def _halves(values: Values) -> Iterator[Array]:
    for piece in values.pieces():
        real = np.ascontiguousarray(piece).view(piece.real.dtype)
        yield from (real[at : at + PIECE] for at in range(0, len(real), PIECE))
