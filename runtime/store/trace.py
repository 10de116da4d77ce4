"""A trace in memory. Events are arrays for work in bulk, and `Event` objects one at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detlint.runtime.store.events import Array as Array
from detlint.runtime.store.events import EventFile
from detlint.runtime.store.layout import (
    CUT_SHORT,
    Flag,
    Form,
    Kind,
    Loader,
    Place,
    Site,
    bits_to_float,
)
from detlint.runtime.store.outputs import Outputs

_HUGE = 200_000  # events
STEP_KINDS = (Kind.EXPLICIT_STEP, Kind.OPTIMIZER_STEP, Kind.LOSS)
SAMPLE_REACH = 15  # rows within which a sample follows its record, since threads may interleave
_NO_ROWS = np.empty(0, np.int64)


class Omitted(NamedTuple):
    """The draws that were left out of a process's `events`."""

    draws: int = 0
    total: int = 0  # a sum of their hashes


@dataclass(eq=False)
class Process:
    pid: int
    parent_pid: int
    started: int
    arguments: list[str]
    hash_name: str
    rank: int | None
    launch: "Launch"
    stored: EventFile
    sites: list[Site]
    forms: list[Form]
    facts: dict[str, list[Any]]

    # Given once all processes are read.
    parent: "Process | None" = None
    role: str = "main"  # main, rank, worker, pool, process or subprocess
    name: str = ""
    key: str = ""  # unique in the trace, and the same in every run
    launched: int = 0  # when the parent began to start it
    loader: Loader | None = None
    worker: int = 0
    cohort: int = 0  # which of its parent's launches of workers

    omitted: Omitted = field(default_factory=Omitted)

    @cached_property
    def events(self) -> Array:
        return self.stored.load()

    @property
    def is_in_memory(self) -> bool:
        """Whether `events` has been read, and holds every record."""
        return "events" in vars(self) and len(self.events) == len(self.stored) <= _HUGE

    def place_of(self, site: Site) -> Place | None:
        """A spawned worker may hold no line of the user's; its loader's line then stands in."""
        loader = site.loader or self.loader
        return site.user or (loader.place if loader else None) or site.library

    @property
    def leader(self) -> "Process":
        """The rank, or the top process, that this one works for."""
        return self if self.role == "rank" or self.parent is None else self.parent.leader

    def rows(self, *kinds: Kind, background: bool = False) -> Array:
        found = [self._rows_of(kind) for kind in kinds if kind in self._kinds] or [_NO_ROWS]
        rows = found[0] if len(found) == 1 else np.sort(np.concatenate(found), kind="stable")
        return rows if background else rows[~self.flagged(rows, Flag.BACKGROUND)]

    def _rows_of(self, kind: Kind) -> Array:
        rows = self._kinds[kind]
        if rows is None:
            rows = self._kinds[kind] = np.flatnonzero(self.events["kind"] == kind)
            rows.flags.writeable = False
        return rows

    @cached_property
    def _kinds(self) -> dict[int, Array | None]:
        """Those that occur, with their rows once they have been asked for."""
        kinds = self.events["kind"].tobytes()
        return {kind: None for kind in Kind if kind in kinds}

    def flagged(self, rows: Array, flags: int) -> Array:
        flagged: Array = (self.events["flags"][rows] & flags) != 0
        return flagged

    def by_site(self, rows: Array, function: Callable[[Site], Any], dtype: Any = bool) -> Array:
        table = np.array([function(site) for site in self.sites], dtype)
        return np.take(table, self.events["site"][rows])

    def by_form(self, rows: Array, function: Callable[[Form], Any], dtype: Any = bool) -> Array:
        table = np.array([function(form) for form in self.forms], dtype)
        return np.take(table, self.events["form"][rows])

    def each(self, rows: Iterable[Any]) -> list["Event"]:
        return [Event(self, int(row)) for row in rows]

    @cached_property
    def step_ends(self) -> Array:
        """The rows that end a step: explicit ones, else an optimiser's, else backward passes."""
        return next((rows for k in STEP_KINDS if len(rows := self.rows(k))), _NO_ROWS)

    def steps(self, rows: Array) -> Array:
        """How many steps were complete at each row. A child that takes none uses its parent's."""
        if len(self.step_ends) or self.parent is None or self.role == "rank":
            return np.searchsorted(self.step_ends, rows)
        return self.parent.steps(self.parent.rows_at(self.events["time"][rows]))

    def rows_at(self, times: Any) -> Array:
        """The last row that was written by each of `times`."""
        rows: Array = np.maximum(np.searchsorted(self._times, times) - 1, 0)
        return rows

    @cached_property
    def _times(self) -> Array:
        return np.ascontiguousarray(self.events["time"])

    @cached_property
    def launch_step(self) -> int:
        if self.parent is None or not len(self.parent.events):
            return 0
        row = int(self.parent.rows_at(np.uint64(self.launched)))
        return int(np.searchsorted(self.parent.step_ends, row, "right"))

    @cached_property
    def lead_thread(self) -> str:
        """The thread whose events come in the program's own order: as a rule, the main one."""
        threads = {self.sites[s].thread for s in np.unique(self.events["site"][self.step_ends])}
        return threads.pop() if len(threads) == 1 else ""

    def on_lead_thread(self, rows: Array) -> Array:
        return self.by_site(rows, lambda site: site.thread in ("", self.lead_thread))

    def listed_rows(self, fact: str) -> Array:
        """The rows that one of the ROW_FACTS names."""
        rows = np.array([row for rows in self.facts.get(fact, []) for row in rows], np.int64)
        return rows.compress(rows < len(self.events))

    @cached_property
    def draw_count(self) -> int:
        return int(self.events["count"][self.rows(Kind.DRAW)].sum()) + self.omitted.draws


@dataclass(frozen=True)
class Event:
    process: Process
    row: int

    def __getitem__(self, column: str) -> int:
        return int(self.process.events[column][self.row])

    @property
    def kind(self) -> Kind:
        return Kind(self["kind"])

    @property
    def site(self) -> Site:
        return self.process.sites[self["site"]]

    @property
    def place(self) -> Place | None:
        return self.process.place_of(self.site)

    @property
    def loader(self) -> Loader | None:
        return self.site.loader or self.process.loader

    @property
    def form(self) -> Form:
        return self.process.forms[self["form"]]

    @property
    def step(self) -> int:
        return int(self.process.steps(np.array([self.row]))[0])

    def has(self, flags: int) -> bool:
        return bool(self["flags"] & flags)

    @property
    def numbers(self) -> tuple[float, ...]:
        """The first values, if they were kept."""
        if self.kind in (Kind.LOSS, Kind.READBACK):
            known = self["value"] and all(size == 1 for size in self.form.shape)
            return (bits_to_float(self["before"]),) if known else ()
        for after in self.process.events[self.row + 1 : self.row + 1 + SAMPLE_REACH]:
            if after["kind"] == Kind.SAMPLE and after["generator"] == self.row:
                return sample_values(after)
        return ()


def sample_values(sample: Any) -> tuple[float, ...]:
    kept = [int(sample[column]) for column in ("before", "after", "value")]
    return tuple(map(bits_to_float, kept[: sample["count"]]))


@dataclass(eq=False)
class Launch:
    folder: Path
    command: list[str]
    root: str
    started: float
    exit_code: int | None  # negative for a signal; None if detlint did not see the end
    commit: str | None
    block: str = ""  # the line of a `detlint.trace` block
    outputs: Outputs | None = None  # None if written files were not recorded
    clock_offset: int = 0  # from an event's time to nanoseconds since the epoch; 0 if unknown
    untraced: list[str] = field(default_factory=list)  # why the recorder did not start somewhere


@dataclass(eq=False)
class Trace:
    path: Path
    launches: list[Launch]
    processes: list[Process]
    unseen: list[str] = field(default_factory=list)  # children that were not traced

    @property
    def exit_code(self) -> int | None:
        return next((launch.exit_code for launch in self.launches if launch.exit_code != 0), 0)

    @property
    def draw_count(self) -> int:
        return sum(process.draw_count for process in self.processes)

    @property
    def is_huge(self) -> bool:
        return sum(len(process.stored) for process in self.processes) > _HUGE

    @property
    def step_count(self) -> int:
        return max((len(process.step_ends) for process in self.processes), default=0)

    @property
    def cut_short_at(self) -> int | None:
        """How many steps the run had taken when `verify` stopped it, if it did."""
        return max(self.facts(CUT_SHORT), default=None)

    def facts(self, name: str) -> list[Any]:
        return [fact for process in self.processes for fact in process.facts.get(name, [])]

    def lanes(self) -> dict[str, list[Process]]:
        """Each rank, or top process, with everything that works for it."""
        lanes: dict[str, list[Process]] = {}
        for process in self.processes:
            lanes.setdefault(process.leader.key, []).append(process)
        return lanes
