"""One run, told by call site."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from detlint.runtime.compare import observation
from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.hazards.detect import find_hazards
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.compare.syncs import SyncCounts, count_syncs
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.trace import Event, Process, Trace

Beneath = tuple[Place | None, str]  # a library's line, and a module's path


@dataclass
class SiteSummary:
    """The draws of one call site."""

    place: Place | None
    generator: str
    how: str  # the `how` of an Origin
    seeded_at: Place | None
    draws: int = 0
    seeds: set[int] = field(default_factory=set)
    operators: set[str] = field(default_factory=set)
    beneath: Counter[Beneath] = field(default_factory=Counter)


@dataclass
class Seeding:
    """A line that gave a generator its state."""

    place: Place | None
    generator: str
    kind: str
    count: int


@dataclass(frozen=True)
class Summary:
    """What `show` says of a run."""

    trace: Trace
    sites: list[SiteSummary]
    seedings: list[Seeding]
    hazards: list[Hazard]
    unobserved: list[str]
    failure: str | None
    syncs: SyncCounts | None


def summarise(trace: Trace) -> Summary:
    provenance = Provenance()
    sites: dict[object, SiteSummary] = {}
    for process in trace.processes:
        for draw, count in _distinct_draws(process, provenance):
            origin = provenance.origin(draw)
            key = (draw.place, draw.form.name, origin.how, origin.place)
            site = sites.setdefault(key, SiteSummary(*key))
            site.draws += count
            site.operators.add(draw.form.operator)
            site.beneath[draw.site.library if draw.site.user else None, draw.site.module] += count
            if origin.how == "seed" and origin.event:
                site.seeds.add(origin.event["value"])
    ordered = sorted(sites.values(), key=lambda s: (_position(s.place), s.generator, s.how))
    return Summary(
        trace,
        ordered,
        _seedings(trace),
        find_hazards(trace, provenance),
        observation.blind_spots(trace),
        observation.failure(trace),
        count_syncs(trace),
    )


def _position(place: Place | None) -> tuple[str, int]:
    return (place.file, place.line) if place else ("", 0)


def _distinct_draws(process: Process, provenance: Provenance) -> Iterator[tuple[Event, int]]:
    """One draw for each site, form and stream, with the number that it stands for."""
    rows, events = process.rows(Kind.DRAW), process.events
    keys = mix(events["site"][rows], events["form"][rows], provenance.streams(process, rows))
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(groups, events["count"][rows], len(firsts))
    return zip(process.each(rows[firsts]), map(int, counts), strict=True)


def _seedings(trace: Trace) -> list[Seeding]:
    names = {Kind.SEED: "seed", Kind.RESEED: "entropy", Kind.RESTORE: "restore"}
    counts: Counter[tuple[Place | None, str, str]] = Counter()
    for process in trace.processes:
        rows, events = process.rows(*names), process.events
        keys = mix(events["site"][rows], events["form"][rows], events["kind"][rows])
        _, firsts, repeats = np.unique(keys, return_index=True, return_counts=True)
        for event, count in zip(process.each(rows[firsts]), repeats.tolist(), strict=True):
            if event.form.operator != "fork":
                counts[event.place, event.form.name, names[event.kind]] += count
    seedings = [Seeding(*key, count) for key, count in counts.items()]
    return sorted(seedings, key=lambda s: (_position(s.place), s.generator, s.kind))


def events(trace: Trace) -> Iterator[Event]:
    """Every event that a user would know, process by process."""
    kinds = [kind for kind in Kind if kind not in (Kind.SAMPLE, Kind.OPERAND, Kind.FETCH)]
    for process in trace.processes:
        yield from (Event(process, int(row)) for row in process.rows(*kinds))
