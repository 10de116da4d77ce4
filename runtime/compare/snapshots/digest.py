"""A trace, reduced to a few values a step.

Hashes are summed, and hold no name and no line, so that a rename or a move leaves them as they are.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detlint.runtime.compare import observation
from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.outputs.circumstances import Circumstances
from detlint.runtime.compare.outputs.left_files import LeftFile, left_files
from detlint.runtime.compare.report import SetAside
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.snapshots.reported import Reported, reported_numbers
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.snapshot import Entry, Item, Rows, storable
from detlint.runtime.store.trace import Array, Event, Process, Trace

HASH_DIGITS = 12
VARIES = "varies"  # stands for an item that differed between two runs that are identical
BESIDE = "threads and pools"  # stands for a process; its results come in any order

# One item for each step; in the order in which a step makes them.
SUMMED = {
    "draws": Kind.DRAW,
    "batches": Kind.BATCH,
    "initial": Kind.INITIAL,
    "weights": Kind.WEIGHT,
}
# One item for each line or model, since another version may log or save more.
LISTED = {
    "loaded": Kind.LOADED,
    "dumps": Kind.DUMP,
    "read": Kind.READBACK,
    "saved": Kind.SAVED,
    "final": Kind.FINAL,
}
_PLATFORM = ("torch", "device", "cpu capability")
_NOT_KEPT = (*_PLATFORM, "commit", "PYTHONHASHSEED", "CUDA_VISIBLE_DEVICES")
_SINGLE_STEPS = 256  # later ones share rows: 32 for each doubling
_MOST_LOSSES = 8  # in one row
_MOST_OF_A_LINE = 6  # values that it reads back in one step, and that are kept apart
_MOST_FILES = 100


class Spot(NamedTuple):
    """Where in an entry an item stands."""

    process: str
    span: str
    kind: str


@dataclass
class Digest:
    platform: str
    entry: Entry
    events: dict[Spot, list[Event]] = field(default_factory=dict)  # one behind each item
    reported: dict[str, Reported] = field(default_factory=dict)  # behind the entry's numbers
    set_aside: list[SetAside] = field(default_factory=list)


def digest(trace: Trace, settings: Settings) -> Digest:
    environment = observation.environment(trace)
    torch, device, capability = (environment.get(name) for name in _PLATFORM)
    platform = f"torch {torch}, {device}, {capability}" if torch else "without torch"
    kept = {name: storable(value) for name, value in environment.items() if name not in _NOT_KEPT}
    kept["hash"] = ", ".join(sorted({process.hash_name for process in trace.processes}))
    found = Digest(storable(platform), Entry(environment=kept))
    for process in _in_order(trace):
        for kind, span, item, event in _items(process):
            rows: Rows = found.entry.steps.setdefault(process.key, {})
            rows.setdefault(span, {}).setdefault(kind, []).append(item)
            found.events.setdefault(Spot(process.key, span, kind), []).append(event)
    _add_unordered(found, trace)
    _add_files(found, trace, settings)
    found.reported = reported_numbers(trace, settings)
    found.entry.numbers = {label: each.item for label, each in found.reported.items()}
    return found


def _in_order(trace: Trace) -> list[Process]:
    return [p for p in trace.processes if p is p.leader or (p.role != "pool" and len(p.step_ends))]


def _items(process: Process) -> Iterator[tuple[str, str, Item, Event]]:
    for span, rows in _by_span(process, Kind.LOSS):
        apart = [rows[n : n + 1] for n in range(len(rows))] if len(rows) <= _MOST_LOSSES else []
        for group in apart if apart and "-" not in span else (rows, rows[-1:]):
            yield "loss", span, _item(process, group), Event(process, int(group[0]))
    for name, kind in SUMMED.items():
        for span, rows in _by_span(process, kind):
            yield name, span, _hash(process.events["value"][rows]), Event(process, int(rows[0]))
    losses = process.events["value"][process.rows(Kind.LOSS)]
    for name, kind in LISTED.items():
        for span, rows in _by_span(
            process, kind, without=losses if kind == Kind.READBACK else None
        ):
            for group in _by_source(process, rows):
                # So that a line that reads two values may be split in two.
                is_few = kind == Kind.READBACK and len(group) <= _MOST_OF_A_LINE and "-" not in span
                for part in np.split(group, len(group) if is_few else 1):
                    yield name, span, _item(process, part), Event(process, int(part[0]))


def _by_span(
    process: Process, kind: Kind, without: Array | None = None
) -> Iterator[tuple[str, Array]]:
    rows = process.rows(kind)
    rows = rows[process.on_lead_thread(rows)] if len(rows) else rows
    if without is not None:
        rows = rows[~np.isin(process.events["value"][rows], without)]
    steps = process.steps(rows)
    start = 0
    while start < len(rows):
        step = int(steps[start])
        size = 1 if step < _SINGLE_STEPS else 2 ** (step.bit_length() - 6)
        first = step - step % size
        end = int(np.searchsorted(steps, first + size))
        yield f"{first}-{first + size - 1}" if size > 1 else str(first), rows[start:end]
        start = end


def _by_source(process: Process, rows: Array) -> list[Array]:
    """By the line that made them, or at exit by the model's class."""
    groups = defaultdict(list)
    for row, site, form in zip(
        rows, *(process.events[c][rows] for c in ("site", "form")), strict=True
    ):
        place = process.sites[site]
        groups[place.user, place.library, process.forms[form].operator].append(row)
    return [np.array(group) for group in groups.values()]


def _item(process: Process, rows: Array) -> Item:
    event = Event(process, int(rows[0]))
    if len(rows) == 1 and event.kind in (Kind.LOSS, Kind.READBACK) and event.numbers:
        return event.numbers[0]
    return _hash(process.events["value"][rows])


def _hash(values: Array) -> str:
    return f"{int(values.sum()):016x}"[-HASH_DIGITS:]


def _add_unordered(found: Digest, trace: Trace) -> None:
    """A loader's workers count by their batches, and a daemon may be stopped at any point."""
    ordered, values, first = _in_order(trace), [], None
    for process in (process for process in trace.processes if process.role != "worker"):
        rows = process.rows(Kind.LOSS, Kind.WEIGHT, Kind.READBACK, Kind.SAVED, Kind.DUMP)
        if len(rows) and process in ordered:
            rows = rows[~process.on_lead_thread(rows)]
        if len(rows := rows[~process.flagged(rows, Flag.DAEMON)]):
            values.append(mix(process.events["value"][rows]))
            first = first or Event(process, int(rows[0]))
    if first:
        found.entry.steps[BESIDE] = {"0": {"results": [_hash(np.concatenate(values))]}}
        found.events[Spot(BESIDE, "0", "results")] = [first]


def _add_files(found: Digest, trace: Trace, settings: Settings) -> None:
    run = Circumstances(trace)
    own = [*run.temporary, *(day.strftime(f) for day in run.days() for f in ("%Y-%m-%d", "%Y%m%d"))]
    for file in left_files(trace):
        ignored = any(pattern.search(file.path) for pattern in settings.ignore_output)
        reason = "excused by --ignore-output" if ignored else _why_not_kept(file, own)
        if reason or len(found.entry.files) >= _MOST_FILES:
            reason = reason or f"a snapshot holds {_MOST_FILES} files at most"
            found.set_aside.append(SetAside(file.path, reason, file.place))
        else:
            found.entry.files[storable(file.path)] = file.stored.hash[-HASH_DIGITS:]
    if trace.facts("printed"):
        found.set_aside.append(
            SetAside("the printed text", "a snapshot holds only its steady numbers")
        )


def _why_not_kept(file: LeftFile, own: list[str]) -> str | None:
    """Two runs of one day and folder agree in much that another run would not repeat."""
    stored = file.stored
    if stored.is_log or not stored.format.is_text or not stored.has_copy:
        return "a snapshot holds only the tensors of a binary file, and the steady numbers of a log"
    text = f"{file.path}\n{file.text()}"
    if os.path.isabs(file.path) or any(mark in text for mark in own):
        return "it names the day or a folder of the run, so only its steady numbers count"
    return None


def agree(now: Item, then: Item, settings: Settings) -> bool:
    if repr(now) == repr(then):  # as NaN does NaN
        return True
    if settings.tolerance and isinstance(now, float) and isinstance(then, float):
        return settings.tolerance.allows(now, then, 0)
    return False


def steady(entry: Entry, again: Entry, settings: Settings) -> Entry:
    """Of two runs that are identical, what differs is a time or a draw that has no effect."""

    def kept(item: Item, others: list[Item]) -> Item:
        return item if any(agree(item, other, settings) for other in others) else VARIES

    steps: dict[str, Rows] = {}
    for process, rows in entry.steps.items():
        for span, row in rows.items():
            other = again.steps.get(process, {}).get(span, {})
            steps.setdefault(process, {})[span] = {
                kind: [kept(item, other.get(kind, [])) for item in items]
                for kind, items in row.items()
            }
    files = {
        path: hashed if again.files[path] == hashed else VARIES
        for path, hashed in entry.files.items()
        if path in again.files
    }
    numbers = {
        label: kept(item, [again.numbers.get(label, VARIES)])
        for label, item in entry.numbers.items()
    }
    return Entry(entry.run, entry.environment, steps, files, numbers)
