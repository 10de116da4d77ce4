"""The one or two traces that a page draws, and where they part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detlint.runtime.compare.report import Divergence, Report, Side
from detlint.runtime.store.trace import Event, Process, Trace


@dataclass(frozen=True)
class ShownRun:
    trace: Trace
    side: int = 0
    name: str = ""  # empty on the page of a single run
    offset: int = 0  # brings its steps in line with the other run's

    def find(self, side: Side | None) -> Event | None:
        """None for what a later pass of `verify` saw, which is not in this trace."""
        if side is None:
            return None
        for process in self.trace.processes:
            rows = np.flatnonzero(process.events["time"] == np.uint64(side.time))
            for event in process.each(rows):
                if (event.place, event.form.operator) == (side.place, side.operator):
                    return event
        return None


@dataclass(frozen=True)
class Parting:
    process: str
    step: int | None  # counted as the run that did not resume counts it
    events: tuple[Event | None, Event | None]
    culprit: Event | None


def compared_runs(report: Report, traces: Sequence[Trace]) -> list[ShownRun]:
    offsets = max(0, -report.step_offset), max(0, report.step_offset)
    return [
        ShownRun(traces[number - 1], side, f"run {number}", offsets[side])
        for side, number in enumerate(report.pair if traces else ())
        if number <= len(traces)  # a program that crashes is not run again
    ]


def find_parting(report: Report, runs: Sequence[ShownRun]) -> Parting | None:
    found = report.divergence
    if found is None or len(runs) < 2:  # against a snapshot there is one run
        return None
    events = runs[0].find(found.sides[0]), runs[1].find(found.sides[1])
    culprit = runs[0].find(found.culprit) or runs[1].find(found.culprit)
    return Parting(found.process, parting_step(found, runs), events, culprit)


def parting_step(found: Divergence, runs: Sequence[ShownRun]) -> int | None:
    counted_by = runs[found.sides[0] is None and found.sides[1] is not None]
    return None if found.step is None else found.step + counted_by.offset


def counterpart(run: ShownRun, key: str | None, name: str) -> Process | None:
    """The process of this run that answers to one of the other's."""
    processes = run.trace.processes
    same_key = [p for p in processes if p.key == key]
    same_name = [p for p in processes if p.name == name]
    return next(iter(same_key or same_name or (processes if len(processes) == 1 else [])), None)
