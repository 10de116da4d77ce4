"""What the runs of a trial did with their generators, in terms of the original files' lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import libcst as cst
import numpy as np

from detlint.analysis.libraries.random_apis import Library
from detlint.diagnose.files import SourceFile
from detlint.repair.code import GLOBAL_LABELS
from detlint.repair.patch import Patch
from detlint.runtime.compare.align.draws import NOT_IN_THEMSELVES
from detlint.runtime.compare.align.overwritten import possibly_overwritten
from detlint.runtime.compare.provenance import Origin, Provenance, chain
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Flag, Kind, Place, is_global
from detlint.runtime.store.trace import Array, Event, Process, Trace

_SEEDINGS = (Kind.SEED, Kind.RESEED, Kind.CREATE, Kind.ENTROPY)
_CHILDREN = ("pool", "process")
_MOST_STREAMS = 2_000  # of a process; a program may make a generator for every sample


class Usage(NamedTuple):
    """How a line that seeds was run."""

    repeats: bool = False  # in one process
    in_worker: bool = False  # of a DataLoader
    in_task: bool = False  # on a thread, in a pool or in another child


@dataclass(frozen=True)
class Stream:
    """The draws that follow from one seeding, or from none."""

    first: Event
    origin: Origin
    is_own_start: bool  # it does not go on from a state that was put back

    @property
    def label(self) -> str:
        """Of the generator that was seeded. A worker's follows from its parent's torch global."""
        label = self.origin.event.form.name if self.origin.event else ""
        return label if is_global(label) else self.first.form.name

    @property
    def is_reseeded_by_fork(self) -> bool:
        return self.origin.event is not None and self.origin.event.form.operator == "fork"


class Observed:
    """`traces` are runs of the program with `patch` applied."""

    def __init__(self, traces: list[Trace], patch: Patch) -> None:
        self.traces, self.patch = traces, patch
        self.processes = [process for trace in traces[:2] for process in trace.processes]
        self.provenance = Provenance()
        self._stacks: dict[Process, dict[int, tuple[tuple[Place, ...], tuple[str, ...]]]] = {}

    @cached_property
    def streams(self) -> list[Stream]:
        return [stream for process in self.processes for stream in self.streams_of(process)]

    def streams_of(self, process: Process, rows: Array | None = None) -> Iterator[Stream]:
        rows = process.rows(Kind.DRAW) if rows is None else rows
        firsts = self.provenance.first_of_each_stream(process, rows)
        for draw in process.each(firsts[:_MOST_STREAMS]):
            anchor = self.provenance.anchor(draw)
            is_restored = anchor is not None and anchor.kind == Kind.RESTORE
            yield Stream(draw, self.provenance.origin(draw), not is_restored)

    @cached_property
    def used_streams(self) -> list[Stream]:
        """Without the draws whose values are thrown away, such as weights that are then loaded."""
        found: list[Stream] = []
        for process in self.processes:
            rows = process.rows(Kind.DRAW)
            rows = rows[~process.flagged(rows, NOT_IN_THEMSELVES)]
            found += self.streams_of(process, rows[~np.isin(rows, possibly_overwritten(process))])
        return found

    def line(self, event: Event | None) -> Place | None:
        return self.patch.original(event.site.user) if event and event.site.user else None

    def stack(self, event: Event) -> list[Place]:
        """The user's lines that first led to the event's site, from the inside out."""
        return [self.patch.original(place) for place in self.patched_stack(event)]

    def patched_stack(self, event: Event) -> tuple[Place, ...]:
        stack, user = self._stack_fact(event)[0], event.site.user
        return stack if stack[:1] == (user,) else tuple(filter(None, (user, *event.site.callers)))

    def identity(self, stream: Stream) -> tuple[object, ...]:
        """The same in another trial, as long as the stream is as it is."""
        event, is_never = stream.origin.event, stream.origin.how == "never"
        if event is None or is_never or stream.is_reseeded_by_fork:
            draw = stream.first
            in_worker = event is not None and draw.process.role == "worker"
            event = self.first_draw(event) if event and in_worker else draw
        line, library = self.line(event), event.site.library
        return stream.label, line and line[:2], None if is_global(stream.label) else library

    @cached_property
    def unseeded_lines(self) -> set[tuple[object, ...]]:
        return {self.identity(stream) for stream in self.used_streams if stream.origin.is_random}

    def unseeded_draw_lines(self) -> list[Place]:
        draws = self._one_for_each_site(Kind.DRAW)
        lines = (self.line(draw) for draw in draws if self.provenance.origin(draw).is_random)
        return list(dict.fromkeys(filter(None, lines)))

    @cached_property
    def writes_to_other_paths(self) -> bool:
        """Whether two runs differ in that."""
        outputs = (trace.launches[0].outputs for trace in self.traces[:2])
        paths = {frozenset(file.path for file in each.files) for each in outputs if each}
        return len(paths) > 1

    def lines(self, kind: Kind) -> list[Place]:
        return list(dict.fromkeys(filter(None, map(self.line, self._one_for_each_site(kind)))))

    def _one_for_each_site(self, *kinds: Kind) -> Iterator[Event]:
        for process in self.processes:
            rows = process.rows(*kinds)
            _, firsts = np.unique(process.events[["site", "form"]][rows], return_index=True)
            yield from process.each(rows[np.sort(firsts)][:_MOST_STREAMS])

    def trains(self, statement: cst.CSTNode, file: SourceFile) -> bool:
        """Whether a backward pass or an optimiser's step was made beneath it."""
        own = (line for line in self._training_lines if line.file == file.name)
        return any(file.spans(statement, line.line) for line in own)

    @cached_property
    def _training_lines(self) -> set[Place]:
        events = self._one_for_each_site(Kind.LOSS, Kind.OPTIMIZER_STEP)
        return {line for event in events for line in self.stack(event)}

    @cached_property
    def uses_cuda(self) -> bool:
        return any(form.device.startswith("cuda") for p in self.processes for form in p.forms)

    def draws_on_threads(self) -> list[Event]:
        draws = self._one_for_each_site(Kind.DRAW)
        return [
            e for e in draws if e.site.user and e.site.thread not in ("", e.process.lead_thread)
        ]

    def _draws_in_children(self) -> Iterator[Event]:
        draws = self._one_for_each_site(Kind.DRAW)
        return (e for e in draws if e.process.role in _CHILDREN and e.form.name in GLOBAL_LABELS)

    def drawn_in_tasks(self) -> list[Library]:
        return sorted({GLOBAL_LABELS[e.form.name] for e in self._draws_in_children()}, key=str)

    def draw_in_pool(self) -> Event | None:
        """One from a state that the worker brought along, rather than from a seed of the task's."""
        draws = (e for e in self._draws_in_children() if e.process.role == "pool" and e.site.user)
        anchors = ((draw, self.provenance.anchor(draw)) for draw in draws)
        return next((draw for draw, a in anchors if a is None or a.kind != Kind.SEED), None)

    def culprit(self, found: Divergence) -> Event | None:
        """The draw that a divergence blames."""
        for process in self.processes if found.culprit else ():
            rows = process.rows(Kind.DRAW)
            if found.culprit and len(
                rows := rows[process.events["time"][rows] == found.culprit.time]
            ):
                return Event(process, int(rows[0]))
        return None

    def usage_of_draw(self, line: Place) -> Usage:
        return self.usage(line, (Kind.DRAW,))

    def library_parameters(self, event: Event) -> tuple[str, ...]:
        """Of the library's function that the user's line called."""
        return self._stack_fact(event)[1]

    def _stack_fact(self, event: Event) -> tuple[tuple[Place, ...], tuple[str, ...]]:
        process = event.process
        if process not in self._stacks:
            facts = process.facts.get("stack", [])
            self._stacks[process] = {site: (stack, names) for site, stack, names in facts}
        return self._stacks[process].get(event["site"], ((), ()))

    def seedings(self, process: Process) -> list[Event]:
        """The fixed seedings of the global generators that the user's own lines made."""
        rows = process.rows(Kind.SEED, background=True)
        rows = rows[process.by_form(rows, lambda form: form.name in GLOBAL_LABELS)]
        events = process.each(rows[:_MOST_STREAMS])
        return [event for event in events if event.site.user]

    def first_draw(self, event: Event) -> Event:
        """From the same generator, in the same process."""
        process, rows = event.process, chain(event)
        draws = rows[process.events["kind"][rows] == Kind.DRAW]
        draws = draws[~process.flagged(draws, Flag.BACKGROUND)]
        return Event(process, int(draws[0])) if len(draws) else event

    def at(self, line: Place, *kinds: Kind) -> list[Event]:
        """For each process that has such events at the line, up to two of one kind and form."""
        found: list[Event] = []
        for process in self.processes:
            rows = process.rows(*kinds)
            own = process.by_site(rows, lambda site: self._is_at(site.user, line))
            if len(rows := rows[own]):
                alike = process.events["form"][rows] == process.events["form"][rows[0]]
                found += process.each(rows[alike][:2])
        return found

    def _is_at(self, place: Place | None, line: Place) -> bool:
        return place is not None and self.patch.original(place)[:2] == line[:2]

    def usage(self, line: Place, kinds: tuple[Kind, ...] = _SEEDINGS) -> Usage:
        events = self.at(line, *kinds)
        processes = [event.process for event in events]
        return Usage(
            repeats=len(set(processes)) < len(processes),
            in_worker=any(process.role == "worker" for process in processes),
            in_task=any(map(is_in_task, events)),
        )

    @cached_property
    def seeded(self) -> list[Library]:
        """The global generators that the program's top processes seed."""
        tops = (process for process in self.processes if process.leader is process)
        labels = (event.form.name for process in tops for event in self.seedings(process))
        return [GLOBAL_LABELS[label] for label in dict.fromkeys(labels)]

    @cached_property
    def has_ranks(self) -> bool:
        return len({process.rank for process in self.processes if process.role == "rank"}) > 1


def is_in_task(event: Event) -> bool:
    on_side_thread = event.site.thread not in ("", event.process.lead_thread)
    return on_side_thread or event.process.role in _CHILDREN
