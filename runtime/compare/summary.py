"""One run, told by call site."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from detlint.runtime.compare import observation
from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.large_traces import thinned_alone
from detlint.runtime.compare.hazards.detect import find_hazards
from detlint.runtime.compare.provenance import ANCHORS, CHAIN, Origin, Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.compare.syncs import SyncCounts, count_syncs
from detlint.runtime.store import streaming
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.trace import Array, Event, Process, Trace

Beneath = tuple[Place | None, str]  # a library's line, and a module's path
_NO_ORIGIN = Origin("unknown", None)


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

    trace: Trace  # thinned, if it is huge
    sites: list[SiteSummary]
    seedings: list[Seeding]
    hazards: list[Hazard]
    unobserved: list[str]
    failure: str | None
    syncs: SyncCounts | None


def summarise(trace: Trace) -> Summary:
    trace, provenance = thinned_alone(trace), Provenance()
    sites: dict[object, SiteSummary] = {}
    for process in trace.processes:
        for (site_number, form_number, anchor), count in _count_draws(process).items():
            at, form = process.sites[site_number], process.forms[form_number]
            origin = provenance.origin(Event(process, anchor)) if anchor >= 0 else _NO_ORIGIN
            key = (process.place_of(at), form.name, origin.how, origin.place)
            site = sites.setdefault(key, SiteSummary(*key))
            site.draws += count
            site.operators.add(form.operator)
            site.beneath[at.library if at.user else None, at.module] += count
            if origin.how == "seed" and origin.event:
                site.seeds.add(origin.event["value"])
    ordered = sorted(
        sites.values(),
        key=lambda s: (_position(s.place), s.generator, s.how, _position(s.seeded_at)),
    )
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


def _count_draws(process: Process) -> Counter[tuple[int, int, int]]:
    """All draws, also those left out, by site, form and the row that began their stream.

    That is its seeding, restore or creation; else the generator's first record, or -1.
    """
    anchors = process.rows(*ANCHORS, background=True)
    chained = process.rows(*CHAIN, background=True)
    generators, firsts = np.unique(process.events["generator"][chained], return_index=True)
    rows = np.concatenate([[-1], chained[firsts], anchors])
    owners = np.concatenate([[-1], generators, process.events["generator"][anchors]])
    ordinals = np.concatenate([np.zeros(1 + len(firsts), np.int64), np.arange(len(anchors)) + 1])
    starts = _stream_keys(owners, ordinals)
    order = np.argsort(starts, kind="stable")
    rows, owners, starts = rows[order], owners[order], starts[order]
    counts: Counter[tuple[int, int, int]] = Counter()
    passed = 0
    for _, block in streaming.blocks(process):
        so_far = passed + np.cumsum(streaming.is_among(block, ANCHORS))
        passed, at = int(so_far[-1]), np.flatnonzero(streaming.is_draw(block))
        draws = block.take(at)
        latest = starts.searchsorted(_stream_keys(draws["generator"], so_far[at]), "right") - 1
        began = np.where(owners[latest] == draws["generator"], rows[latest], -1)
        keys = mix(draws["site"], draws["form"], began)
        _, one, groups = np.unique(keys, return_index=True, return_inverse=True)
        totals = np.bincount(groups, draws["count"], len(one)).astype(np.int64)
        columns = draws["site"][one], draws["form"][one], began[one], totals
        for site, form, row, total in zip(*(column.tolist() for column in columns), strict=True):
            counts[site, form, row] += total
    return counts


def _stream_keys(generators: Array, anchors_so_far: Array) -> Array:
    """They sort by generator, and then by time."""
    keys: Array = (generators.astype(np.int64) << 31) + anchors_so_far
    return keys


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
