"""Where a generator's state came from: which seeding, in which process, and whether it is fixed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from detlint.runtime.store.layout import (
    FROM_CONSTANT,
    FROM_CONSTRUCTOR,
    FROM_ENTROPY,
    FROM_PARENT,
    Flag,
    Kind,
    Place,
    is_global,
)
from detlint.runtime.store.trace import Array, Event, Process

ANCHORS = (Kind.SEED, Kind.RESEED, Kind.RESTORE, Kind.CREATE)
CHAIN = (*ANCHORS, Kind.DRAW, Kind.GAP)

How = Literal["seed", "constant", "entropy", "never", "restored", "unknown"]


@dataclass(frozen=True)
class Origin:
    """Where one generator got its state."""

    how: How
    event: Event | None

    @property
    def is_random(self) -> bool:
        return self.how in ("entropy", "never")

    @property
    def place(self) -> Place | None:
        if self.event is None or self.how in ("never", "unknown"):
            return None
        return self.event.place


class Provenance:
    """Answers for any number of traces, and keeps the indexes that it builds."""

    def __init__(self) -> None:
        self._anchors: dict[Process, Array] = {}
        self._states: dict[Process, tuple[Array, Array]] = {}
        self._entropy: dict[Process, dict[int, int]] = {}
        self._origins: dict[Event, Origin] = {}

    def anchors(self, process: Process) -> Array:
        """For each row, the last seeding, restore or creation of its generator; else -1."""
        if process not in self._anchors:
            rows = process.rows(*CHAIN, background=True)
            rows = rows[np.argsort(process.events["generator"][rows], kind="stable")]
            generators = process.events["generator"][rows]
            positions = np.where(
                np.isin(process.events["kind"][rows], ANCHORS), np.arange(len(rows)), 0
            )
            last = np.maximum.accumulate(positions)
            found = (generators[last] == generators) & np.isin(
                process.events["kind"][rows[last]], ANCHORS
            )
            anchors = np.full(len(process.events), -1, np.int64)
            anchors[rows[found]] = rows[last[found]]
            self._anchors[process] = anchors
        return self._anchors[process]

    def streams(self, process: Process, rows: Array) -> Array:
        """A number that rows share if they continue from one seeding of one generator."""
        anchors = self.anchors(process)[rows]
        return np.where(
            anchors >= 0, anchors, -1 - process.events["generator"][rows].astype(np.int64)
        )

    def first_of_each_stream(self, process: Process, rows: Array) -> Array:
        _, firsts = np.unique(self.streams(process, rows), return_index=True)
        return rows[np.sort(firsts)]

    def anchor(self, event: Event) -> Event | None:
        row = self.anchors(event.process)[event.row]
        return Event(event.process, int(row)) if row >= 0 else None

    def origin(self, event: Event) -> Origin:
        """Follows restores, forks and a loader's seeding of its workers back to their start."""
        visited = []
        found: Origin | Event = event
        while isinstance(found, Event):
            anchor = self.anchor(found) or chain_start(found)
            visited.append(anchor)
            found = self._origins.get(anchor) or self._step_back(anchor)
        self._origins.update(dict.fromkeys(visited, found))
        return found

    def _step_back(self, anchor: Event) -> Origin | Event:
        kind, operator = anchor.kind, anchor.form.operator
        if kind == Kind.SEED:
            return loader_seed(anchor) or Origin("seed", anchor)
        if kind == Kind.RESEED:
            return Origin("entropy", anchor)
        if kind == Kind.CREATE and operator == FROM_ENTROPY:
            return Origin("never", anchor)
        if kind == Kind.CREATE and operator == FROM_CONSTANT:
            return Origin("constant", anchor)
        if kind == Kind.CREATE and (read := self._entropy_behind(anchor)):
            return Origin("entropy", read)
        if kind == Kind.CREATE and operator in (FROM_CONSTRUCTOR, FROM_PARENT):
            return Origin("seed", anchor)
        state = anchor["after" if kind in ANCHORS else "before"]
        earlier = self._first_with_state(anchor, state)
        return earlier or Origin("restored" if kind == Kind.RESTORE else "unknown", anchor)

    def _entropy_behind(self, creation: Event) -> Event | None:
        process: Process | None = creation.process
        while process is not None and creation["value"]:
            if process not in self._entropy:
                rows = process.rows(Kind.ENTROPY, background=True)
                values = process.events["value"][rows].tolist()
                self._entropy[process] = dict(zip(values, rows.tolist(), strict=True))
            if creation["value"] in self._entropy[process]:
                return Event(process, self._entropy[process][creation["value"]])
            process = process.parent
        return None

    def _first_with_state(self, event: Event, state: int) -> Event | None:
        process: Process | None = event.process
        while process is not None:
            if process not in self._states:
                rows = process.rows(*CHAIN, background=True)
                states, first = np.unique(process.events["after"][rows], return_index=True)
                self._states[process] = states, rows[first]
            states, rows = self._states[process]
            at = int(np.searchsorted(states, np.uint64(state)))
            known = at < len(states) and int(states[at]) == state
            if known and (process is not event.process or rows[at] < event.row):
                return Event(process, int(rows[at]))
            process = process.parent
        return None


def chain(event: Event) -> Array:
    """The rows of everything that happened to this event's generator, in its process."""
    rows = event.process.rows(*CHAIN, background=True)
    own: Array = rows[event.process.events["generator"][rows] == event["generator"]]
    return own


def chain_start(event: Event) -> Event:
    return Event(event.process, int(chain(event)[0]))


def loader_seed(seeding: Event) -> Event | None:
    """The parent's draw from which torch made this seeding of a worker, if it is one."""
    worker, library = seeding.process, seeding.site.library
    if worker.role != "worker" or worker.parent is None or library is None:
        return None
    if library.function != "_worker_loop":
        return None
    parent = worker.parent
    end = int(parent.rows_at(np.uint64(worker.launched))) + 1
    for start in range(end - 256, -256, -256):  # it is as a rule the last thing that happened
        rows = np.arange(max(start, 0), start + 256)
        if (found := rows[parent.flagged(rows, Flag.LOADER_SEED)]).size:
            return Event(parent, int(found[-1]))
    return None


def later_seeding(draw: Event) -> Event | None:
    """The program's first fixed seeding of this global generator, if it comes after the draw."""
    if not is_global(draw.form.name):
        return None
    process = draw.process
    rows = process.rows(Kind.SEED)
    rows = rows[(rows > draw.row) & (process.events["generator"][rows] == draw["generator"])]
    return Event(process, int(rows[0])) if len(rows) else None
