"""Two files whose bytes differ, compared entry by entry."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from detlint.runtime.compare.outputs import array_differences as arrays
from detlint.runtime.compare.outputs.file_names import FileNames
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.store.contents.entries import (
    BYTES,
    Entry,
    GeneratorState,
    Hashed,
    Key,
    Value,
    digest,
)
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.dumps import Values

IGNORED = "it matches ignore-output"
ONLY_HASHED = "only hashed, so the tolerance cannot apply"
_GENERATOR = "a generator's state, which shows in its draws"
_STEP_COLUMNS = ("step", "global_step", "iter", "iteration", "epoch")
_WIDEST = 80
_MOST_AT_ONCE = 20_000  # differing entries; a large file is judged a part at a time


class Slot(NamedTuple):
    """A key, and which of the entries under it: a tag may be logged twice at one step."""

    key: Key
    occurrence: int


Table = dict[Slot, Value]


@dataclass
class ContentComparison:
    """`difference` says what the first one is, with both values."""

    difference: str | None = None
    set_aside: dict[str, str] = field(default_factory=dict)  # a field's name, and the reason
    lone: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    close: int = 0
    reordered: bool = False


class Contents:
    """Compares the entries of one pair of files."""

    def __init__(self, kind: Format, judge: Judge, names: FileNames, one_program: bool) -> None:
        self._names = names
        self._format = kind
        self._judge = judge
        self._settings = judge.settings
        self._one_program = one_program
        self._found = ContentComparison()

    def compare(self, first: Iterable[Entry], second: Iterable[Entry]) -> ContentComparison:
        if not self._one_program and self._format in (Format.CSV, Format.JSON):
            first, second = _by_step(list(first)), _by_step(list(second))
        for a, b in _unequal_parts(first, second):
            self._compare_tables(_table(a), _table(b))
            if self._found.difference:
                break
        return self._found

    def _compare_tables(self, a: Table, b: Table) -> None:
        b = self._with_names_of(a, b)
        self._found.reordered = a.keys() == b.keys() and list(a) != list(b)
        lone = [slot for slot in a if slot not in b], [slot for slot in b if slot not in a]
        unequal = [slot for slot in a if slot in b and not _equal(a[slot], b[slot])]
        if not self._one_program and all(lone) and _hold_the_same_arrays(a, b):
            unequal = [slot for slot in unequal if not _is_array(a[slot])]  # layers were renamed
        for slots in _by_field(unequal, a, b):
            if not self._is_excused(slots, a, b):
                self._found.difference = self._describe(slots[0], a[slots[0]], b[slots[0]])
                return
        self._account_for(lone, (a, b))

    def _with_names_of(self, a: Table, b: Table) -> Table:
        """`b`, with `a`'s spelling of the keys that hold a date or a temporary path."""
        lone_a, lone_b = [s for s in a if s not in b], [s for s in b if s not in a]
        renamed = {}
        for x, y in zip(lone_a, lone_b, strict=False):
            parts = list(zip(x.key, y.key, strict=False))
            if len(x.key) != len(y.key) or not all(self._same_name(*part) for part in parts):
                break
            renamed[y] = x
            self._found.set_aside[f"the name of {_field(x.key)}"] = "a date or a temporary name"
        return {renamed.get(slot, slot): value for slot, value in b.items()} if renamed else b

    def _same_name(self, x: str | int, y: str | int) -> bool:
        if x == y or self._settings.strict or isinstance(x, int) or isinstance(y, int):
            return x == y
        return self._judge.same_name(x, self._names.as_in_first_run(y))

    def _is_excused(self, slots: list[Slot], a: Table, b: Table) -> bool:
        """If not, `slots` is left beginning with one that counts."""
        name, x, y = _field(slots[0].key), a[slots[0]], b[slots[0]]
        reason: str | None
        if name and self._format.is_text and self._judge.ignores(name):
            reason = IGNORED
        elif isinstance(x, str) and isinstance(y, str):
            y = self._names.as_in_first_run(y)
            reason = "the name of one of its files" if x == y else self._judge.field(name, x, y)
        elif isinstance(x, GeneratorState) and isinstance(y, GeneratorState):
            reason = None if self._settings.strict else _GENERATOR
        elif isinstance(x, (Values, Hashed)) and isinstance(y, (Values, Hashed)):
            if self._are_close_arrays(x, y):
                self._found.close += 1
                return True
            reason = self._excuse_for_arrays(name, x, y)
        elif len(slots) > 1:
            reason = self._judge.field(name, [a[s] for s in slots], [b[s] for s in slots])
        else:
            reason = self._judge.field(name, x, y) if _is_plain(x) and _is_plain(y) else None
        if reason:
            self._found.set_aside[name] = reason
        elif self._settings.tolerance and _is_number(x) and _is_number(y):
            self._found.close += 1
            slots[:] = [slot for slot in slots if not self._are_close(a[slot], b[slot])]
            return not slots
        return reason is not None

    def _excuse_for_arrays(self, name: str, x: Values | Hashed, y: Values | Hashed) -> str | None:
        measurable = arrays.is_measurable(x) and arrays.is_measurable(y)
        if self._settings.tolerance and not measurable and (x.shape == y.shape or x.dtype == BYTES):
            return ONLY_HASHED
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            return None
        states = [trace.facts("generator-state") for trace in self._judge.traces]
        if all(states) and digest(x) in states[0] and digest(y) in states[1]:
            return None if self._settings.strict else _GENERATOR
        first, second = arrays.as_list(x), arrays.as_list(y)
        if first is None or second is None or first == second:
            return None
        if len(first) == 1:
            return self._judge.field(name, first[0], second[0])
        return self._judge.field(name, first, second)

    def _are_close_arrays(self, x: Values | Hashed, y: Values | Hashed) -> bool:
        tolerance = self._settings.tolerance
        if not tolerance or not isinstance(x, Values) or not isinstance(y, Values):
            return False
        comparable = x.shape == y.shape and arrays.is_measurable(x) and arrays.is_measurable(y)
        return comparable and arrays.are_close(zip(x.pieces(), y.pieces(), strict=True), tolerance)

    def _are_close(self, x: Any, y: Any) -> bool:
        tolerance = self._settings.tolerance
        if tolerance is None or max(abs(x), abs(y)) > 1e308:
            return False
        return arrays.are_close(iter([(np.array([x], float), np.array([y], float))]), tolerance)

    def _account_for(
        self, lone: tuple[list[Slot], list[Slot]], tables: tuple[Table, Table]
    ) -> None:
        for side, slots in enumerate(lone):
            if slots and self._one_program and self._found.difference is None:
                number, value = self._settings.numbers[side], _shown(tables[side][slots[0]])
                self._found.difference = (
                    f"only run {number} has {self._where(slots[0].key)}, which is {value}"
                )
            self._found.lone[side].extend(dict.fromkeys(_field(slot.key) for slot in slots))

    def _describe(self, slot: Slot, x: Value, y: Value) -> str:
        where, (first, second) = self._where(slot.key), self._settings.numbers
        shown, more = shown_apart(x, y), ""
        if isinstance(x, (Values, Hashed)) and isinstance(y, (Values, Hashed)):
            found = arrays.difference(x, y) if shown[0] == shown[1] else None
            if found and x.dtype == BYTES and found.at:
                return f"{where} differs from byte {found.at[0]:,}"
            if found and found.values and found.at is not None:
                shown = str(found.values[0]), str(found.values[1])
                if (size := math.prod(x.shape)) > 1:
                    where += f" at {list(found.at)}"
                    more = f"; {found.unequal:,} of its {size:,} values differ" * bool(
                        found.unequal
                    )
        if shown[0] == shown[1]:
            return f"{where} ({shown[0]}) holds other values"
        return f"{where} is {shown[0]} in run {first} and {shown[1]} in run {second}{more}"

    def _where(self, key: Key) -> str:
        if self._format is Format.TENSORBOARD:
            return f"`{key[0]}` at step {key[1]}"
        if self._format is Format.CSV and len(key) == 2 and isinstance(key[0], int):
            column = f"`{key[1]}`" if isinstance(key[1], str) else f"column {key[1]}"
            return f"{column} in row {key[0]}" if key[0] else column
        if self._format is Format.SVG:
            return f"line {key[0]}"
        return f"`{'.'.join(map(str, key))}`" if key else "its content"


def _unequal_parts(
    first: Iterable[Entry], second: Iterable[Entry]
) -> Iterator[tuple[list[Entry], list[Entry]]]:
    """The entries that differ while the keys run in step, and all that follow once they do not."""
    rest = iter(first), iter(second)
    a: list[Entry] = []
    b: list[Entry] = []
    for x, y in zip_longest(*rest):
        if x is None or y is None or x.key != y.key:
            a += [x, *rest[0]] if x else []
            b += [y, *rest[1]] if y else []
            break
        if not _equal(x.value, y.value):
            a.append(x)
            b.append(y)
        if len(a) == _MOST_AT_ONCE:
            yield a, b
            a, b = [], []
    yield a, b


def _table(entries: Iterable[Entry]) -> Table:
    table: Table = {}
    repeats: Counter[Key] = Counter()
    for key, value in entries:
        slot = Slot(key, 0)
        if slot in table:
            repeats[key] += 1
            slot = Slot(key, repeats[key])
        table[slot] = value
    return table


def _by_step(entries: list[Entry]) -> Iterator[Entry]:
    """Two programs may log other metrics, on other rows. A row's step is what they share."""
    steps: dict[int | str, str] = {}
    for column in reversed(_STEP_COLUMNS):
        for key, value in entries:
            if key[1:] == (column,) and isinstance(key[0], int) and _is_number(value):
                steps[key[0]] = f"{column} {value}"
    for key, value in entries:
        if not key or key[0] not in steps:
            yield Entry(key, value)
        elif value != "":
            yield Entry((_Row(steps[key[0]]), *key[1:]), value)


class _Row(str):
    """A row that is known by its step. Like a row's number, it is no part of a field's name."""

    __slots__ = ()


def _field(key: Key) -> str:
    return ".".join(part for part in key if type(part) is str)


def _by_field(slots: list[Slot], a: Table, b: Table) -> list[list[Slot]]:
    """The numbers of one column, tag or list together, and every other value alone."""
    groups: dict[str | Slot, list[Slot]] = {}
    for slot in slots:
        together = _is_number(a[slot]) and _is_number(b[slot])
        groups.setdefault(_field(slot.key) if together else slot, []).append(slot)
    return list(groups.values())


def _is_number(value: Value) -> bool:
    return type(value) in (int, float)


def _is_plain(value: Value) -> bool:
    return not _is_array(value) and not isinstance(value, GeneratorState)


def _is_array(value: Value) -> bool:
    return isinstance(value, (Values, Hashed))


def _equal(x: Value, y: Value) -> bool:
    if isinstance(x, (Values, Hashed)) and isinstance(y, (Values, Hashed)):
        return (x.dtype, x.shape) == (y.dtype, y.shape) and arrays.difference(x, y) is None
    if type(x) is float and type(y) is float:
        return repr(x) == repr(y)  # which tells 0.0 from -0.0, and lets NaN equal NaN
    return type(x) is type(y) and x == y


def _hold_the_same_arrays(a: Table, b: Table) -> bool:
    first, second = (
        Counter(digest(value) for value in table.values() if isinstance(value, (Values, Hashed)))
        for table in (a, b)
    )
    return first == second


def _shown(value: Value, start: int = 0) -> str:
    if isinstance(value, (Values, Hashed)):
        return arrays.describe(value)
    if isinstance(value, GeneratorState):
        return "a generator's state"
    if isinstance(value, str):
        rest = "..." if len(value) > start + _WIDEST else ""
        return f"{'...' if start else ''}{value[start : start + _WIDEST]!r}{rest}"
    return hex(value)[:_WIDEST] if type(value) is int and abs(value) > 1e80 else repr(value)


def shown_apart(x: Value, y: Value) -> tuple[str, str]:
    """Long strings are cut around the place where they part."""
    start = 0
    if isinstance(x, str) and isinstance(y, str) and max(len(x), len(y)) > _WIDEST:
        alike = (at for at, (p, q) in enumerate(zip(x, y, strict=False)) if p != q)
        start = max(0, next(alike, min(len(x), len(y))) - _WIDEST // 2)
    return _shown(x, start), _shown(y, start)
