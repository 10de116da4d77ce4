"""The table for two checkpoints, with all that was set aside or could not be read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from detlint.runtime.compare.checkpoints.excuses import Excuses, may_be_measured
from detlint.runtime.compare.checkpoints.items import Item, read_items
from detlint.runtime.compare.checkpoints.pairs import ItemPair, ItemPairs, PartPair, pair_parts
from detlint.runtime.compare.dumps.measure import measure, unmeasured_row
from detlint.runtime.compare.outputs.file_contents import IGNORED, shown_apart
from detlint.runtime.compare.report import SetAside, TensorRow
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.checkpoints.files import span_of
from detlint.runtime.store.checkpoints.reading import Checkpoint, Part
from detlint.runtime.store.contents import texts
from detlint.runtime.store.contents.entries import GeneratorState, opaque
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values

_MOST_EQUAL_ROWS = 10_000  # of one file's plain values

_Items = tuple[list[Item], list[Item]]


class Rows:
    """`doubts` are sentences, each of which keeps the verdict from "identical"."""

    def __init__(self, first: Checkpoint, second: Checkpoint, settings: Settings) -> None:
        self.set_aside = [
            SetAside(name, "a hidden folder, or a trace")
            for name in sorted({*first.hidden, *second.hidden})
        ]
        self.doubts: dict[str, None] = {}
        self._settings = settings
        self._excuses = Excuses(first.path, second.path)
        self.unlisted = 0  # equal plain values that have no row
        self._damaged: dict[Part, str] = {}
        parts, has_model = pair_parts(first, second)
        self._models = set(parts[0]) if has_model else set()
        if has_model and not (first.is_folder and second.is_folder):
            others = (part for pair in parts[1:] for part in pair if part)
            self.set_aside += [SetAside(p.name, "only one file was asked for") for p in others]
            parts = parts[:1]
        self._opposite = {p: pair[1 - side] for pair in parts for side, p in enumerate(pair) if p}
        paired = ItemPairs(list(map(self._read, parts)), None if settings.strict else self._excuses)
        self.notes = list(paired.notes)
        pairs = paired.in_order()
        self._tied = {item.memory: item for a, b in pairs if a and b for item in (a, b)}
        self.rows = list(self._rows(pairs))

    def _read(self, pair: PartPair) -> _Items:
        parts = [part for part in pair if part]
        if any(self._ignores(part.name) for part in parts):
            self.set_aside.append(SetAside(parts[0].name, IGNORED))
            return [], []
        try:
            if not any(part.holds_tensors for part in parts) and (whole := self._whole(pair)):
                return whole
        except Unparsable:  # it is named as it is read
            pass
        return self._items(pair)

    def _whole(self, pair: PartPair) -> _Items | None:
        """One item for a file that need not be parsed, such as a tokeniser's equal vocabulary."""
        a, b = ([Item(p, "", opaque(span_of(p.path)))] if p else [] for p in pair)
        formats = {part.format for part in pair if part}
        if a and b and measure(self._row(a[0], b[0]), self._settings).status == "identical":
            return a, b
        if a and b and Format.TEXT in formats:
            self._compare_text(a[0].part, b[0].part)
            return [], []
        return (a, b) if not (a and b) and formats != {Format.TENSORBOARD} else None

    def _compare_text(self, first: Part, second: Part) -> None:
        """Logs hold times, and nothing here can tell those from results."""
        lines = zip_longest(*(texts.lines(span_of(p.path), newline=None) for p in (first, second)))
        unequal = (
            (number, x or "", y or "")
            for number, (x, y) in enumerate(lines, 1)
            if x != y and not all(self._ignores(line) for line in (x, y) if line)
        )
        if not self._settings.selection.includes(f"{first.name}:", 0):
            return
        for number, x, y in unequal:
            a, b = shown_apart(x.rstrip("\n"), y.rstrip("\n"))
            self.doubts[f"Line {number} of {first.name} is {a} in run 1 and {b} in run 2."] = None
            return
        self.set_aside.append(SetAside(first.name, "only line endings or ignored lines differ"))

    def _items(self, pair: PartPair) -> _Items:
        """A log or a vocabulary may have millions of equal values. Most are only counted."""
        streams = [read_items(part, self._damaged) if part else iter(()) for part in pair]
        kept: _Items = [], []
        plain = 0
        for a, b in zip_longest(*streams):
            if a and b and a.is_plainly(b) and (plain := plain + 1) > _MOST_EQUAL_ROWS:
                name = self._name(a)
                is_wanted = self._settings.selection.includes(name, 0) and not self._ignores(name)
                self.unlisted += is_wanted
                continue
            for items, item in zip(kept, (a, b), strict=True):
                items += [item] if item else []
        for part in (part for part in pair if part and part in self._damaged):
            self.doubts[f"{part.path} cannot be read: {self._damaged[part]}."] = None
        return kept

    def _ignores(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._settings.ignore_output)

    def _name(self, item: Item) -> str:
        if item.part in self._models:
            return item.name or item.part.name
        return ":".join(filter(None, (item.part.name, item.name)))

    def _row(self, a: Item | None, b: Item | None, occurrence: int = 0) -> TensorRow:
        name = self._name(next(filter(None, (a, b))))
        return unmeasured_row(name, 0, "", occurrence, (a, b))

    def _rows(self, pairs: list[ItemPair]) -> Iterator[TensorRow]:
        seen: Counter[str] = Counter()
        for a, b in pairs:
            row = self._row(a, b)
            row = replace(row, occurrence=seen[row.name])
            seen[row.name] += 1
            if not self._settings.selection.includes(row.name, 0):
                continue
            if self._ignores(row.name):
                self.set_aside.append(SetAside(row.name, IGNORED))
                continue
            row = self._measured(row, a, b)
            if reason := None if self._settings.strict else self._excuse(row, a, b):
                self.set_aside.append(SetAside(row.name, reason))
            elif a and b and row.values and row.differs and self._is_in_doubt(a, b):
                x, y = row.values
                why = f"it is {x} in run 1 and {y} in run 2, and by its name may be measured"
                yield self._unreadable(row, f"{why}; --strict counts it")
            else:
                yield row

    def _is_in_doubt(self, a: Item, b: Item) -> bool:
        return not self._settings.strict and may_be_measured(a, b)

    def _measured(self, row: TensorRow, a: Item | None, b: Item | None) -> TensorRow:
        items = [item for item in (a, b) if item]
        if len(items) == 1 and self._opposite[items[0].part] in self._damaged:
            return replace(row, note="the other file cannot be read", unreadable=True)
        exact = all(item.is_exact for item in items)
        try:
            row = measure(row, replace(self._settings, tolerance=None) if exact else self._settings)
        except Unparsable as error:
            where = next((item.part.path for item in items if _fails(item)), items[0].part.path)
            return self._unreadable(row, f"it cannot be read from {where}: {error}")
        if a and b and row.status != "different":
            if a.needs_running or b.needs_running:
                return self._unreadable(row, f"loading it would run {a.value or 'a method'}")
            if row.shapes[0] != row.shapes[1]:  # a dump's leading dimensions of size 1 are ignored
                unmeasured = self._row(a, b, row.occurrence)
                return replace(
                    unmeasured, status="shape-mismatch", shapes=row.shapes, dtypes=row.dtypes
                )
        if a and b and row.status == "different" and row.max_abs_diff is None:
            return replace(row, note=_both(a, b))
        return row

    def _unreadable(self, row: TensorRow, why: str) -> TensorRow:
        self.doubts[f"`{row.name}` was skipped: {why}."] = None
        blank = unmeasured_row(row.name, 0, "", row.occurrence, row.dumps)
        return replace(blank, note=why, unreadable=True)

    def _excuse(self, row: TensorRow, a: Item | None, b: Item | None) -> str | None:
        if a and b:
            return self._excuses.reason(a, b) if row.status in ("different", "close") else None
        lone = next(filter(None, (a, b)))
        other = self._opposite[lone.part]
        if lone.name == "__metadata__.format" and lone.part.format is Format.SAFETENSORS:
            return "the name of the library that wrote the file"
        if row.unreadable or other is None:
            return None
        if lone.value == "{}" and other.format is None:
            return "empty, and a distributed checkpoint keeps no empty dict"
        if lone.name.endswith("requires_grad") and isinstance(lone.value, bool):
            return "only one file holds it as a Parameter" if other.holds_tensors else None
        if other.format is Format.SAFETENSORS and lone.memory and lone.memory in self._tied:
            return f"tied to `{self._tied[lone.memory].name}`, and safetensors keeps one name"
        return None


def _fails(item: Item) -> bool:
    try:
        for _ in item.open().pieces():
            pass
    except Unparsable:
        return True
    return False


def _both(a: Item, b: Item) -> str:
    x, y = a.value, b.value
    if isinstance(x, GeneratorState) and isinstance(y, GeneratorState):
        return "a generator's state"
    if isinstance(x, Values) and isinstance(y, Values):
        return "other bytes" if x.dtype == y.dtype else f"{x.dtype} / {y.dtype}"
    first, second = ("a list" if isinstance(value, list) else value for value in (x, y))
    return " / ".join(shown_apart(first, second))
