"""Recorded results that only one run has. In two runs of one program, each is a difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.partial_hashes import part_key
from detlint.runtime.compare.align.processes import RankPair, site_identity
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.outputs.array_differences import shape_text
from detlint.runtime.compare.report import Divergence, SetAside, Side
from detlint.runtime.store.layout import SPACED_WEIGHTS, Flag, Kind
from detlint.runtime.store.outputs import Writer
from detlint.runtime.store.trace import Event, Process

FETCHED_AHEAD = "one run's worker had fetched further ahead"
BEFORE_RESUME = "it comes before the resumed run's first step ends"
_MOST_NAMED = 8
_NOUNS = {
    Kind.BATCH: "batch field",
    Kind.LOSS: "loss",
    Kind.INITIAL: "initial weight",
    Kind.WEIGHT: "weight",
    Kind.LOADED: "loaded weight",
    Kind.FINAL: "final weight",
    Kind.READBACK: "value read back",
    Kind.SAVED: "saved tensor",
}


class _Lone(NamedTuple):
    """The first of one run's unpaired results of a kind, from one line and under one name."""

    event: Event
    side: int


@dataclass
class Unpaired:
    """`outcome` says what `divergence` is."""

    divergence: Divergence | None = None
    outcome: str = ""
    notes: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def account_for(leftover: list[tuple[RankPair, list[Table]]], complete: bool) -> Unpaired:
    """Unless both runs are `complete`, a result that one of them lacks proves nothing."""
    found = Unpaired()
    names: dict[int, list[str]] = {}
    for ranks, tables in leftover:
        if ranks.cut_short_at is not None:  # the report says so, which covers them all
            continue
        if ranks.settings.step_offset:
            found.set_aside.append(SetAside("what is read back, saved or loaded", BEFORE_RESUME))
        counted = []
        for lone in (lone for table in tables for lone in _firsts(ranks, table)):
            event = lone.event
            if not (complete and ranks.one_program):
                names.setdefault(ranks.settings.numbers[lone.side], []).append(_name(event))
            elif reason := _excuse(ranks, lone):
                found.set_aside.append(SetAside(f"a {_NOUNS[event.kind]}", reason, event.place))
            else:
                counted.append(lone)
        if counted and found.divergence is None:
            found.outcome, found.divergence = _explain(ranks, counted)
    for number, repeated in sorted(names.items()):
        listed = list(dict.fromkeys(repeated))
        more = f"; and {len(listed) - _MOST_NAMED:,} more" if len(listed) > _MOST_NAMED else ""
        found.notes.append(
            f"Results that only run {number} has were not compared: "
            f"{'; '.join(listed[:_MOST_NAMED])}{more}."
        )
    return found


def _firsts(ranks: RankPair, table: Table) -> Iterator[_Lone]:
    """With the last of each too, since an excuse may hold only for the earlier ones."""
    for process, rows in table.parts:
        if ranks.settings.step_offset:  # `account_for` has said so
            rows = rows[ranks.after_first_shared_step(process, rows)]
            rows = rows[process.events["kind"][rows] != Kind.INITIAL]  # of a second optimiser
            other = ranks.both[1 - ranks.side(process)]
            for end in (n + ranks.offset(p) for p in other for n in p.facts.get("limit", [])):
                rows = rows[process.steps(rows) + ranks.offset(process) < end]
        keys = mix(process.events["site"][rows], process.events["form"][rows])
        firsts = np.unique(keys, return_index=True)[1]
        lasts = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        for event in process.each(rows[np.union1d(firsts, lasts)]):
            yield _Lone(event, ranks.side(process))


def _name(event: Event) -> str:
    name = f" `{event.form.name}`" if event.form.name else ""
    by_line = event.kind in (Kind.READBACK, Kind.LOSS) or not name
    return _NOUNS[event.kind] + name + (f" at {event.place}" if by_line and event.place else "")


def _excuse(ranks: RankPair, lone: _Lone) -> str | None:
    event, process = lone.event, lone.event.process
    own, other = ranks.both[lone.side], ranks.both[1 - lone.side]
    ordered = any(process in pair for pair in ranks.ordered)
    beside = not ordered or event.site.thread not in ("", process.lead_thread)
    if beside and (event.has(Flag.DAEMON) or event.kind == Kind.BATCH):
        return "a thread that the program does not wait for got further in one run"
    if beside and any("limit" in process.facts for process in own):
        return "--max-steps ended the run while other threads or processes were at work"
    if process.role == "worker" and fetches(own) > fetches(other):
        return FETCHED_AHEAD
    if process.role == "pool" and event.kind in (Kind.INITIAL, Kind.LOADED):
        return "a pool shares out its tasks by chance"
    if event.kind == Kind.FINAL and not ordered:
        return "it is recorded at exit, and a helper process may be ended before that"
    is_stepped = event.kind == Kind.WEIGHT or event.form.operator == "last step"
    if is_stepped and _interval(own) != _interval(other):
        return "the runs were traced with different values of --every"
    if _is_hashed_otherwise(other, event):
        return "one trace hashed it whole and the other in part, as two releases of detlint may"
    if event["time"] <= _last_cached(own, other):
        return "the other run read what this one left, instead of computing it"
    if event.kind == Kind.LOADED and any("leftover" in process.facts for process in own):
        return "loaded from what the other run left"
    return None


def _is_hashed_otherwise(processes: list[Process], event: Event) -> bool:
    """Whether they have a tensor of this name and shape, and just one side hashed it in part."""
    own = [form for form in event.process.forms if form[1:] == event.form[1:]]
    others = [form for p in processes for form in p.forms if form[1:] == event.form[1:]]
    return bool(others) and any(map(part_key, own)) != any(map(part_key, others))


def fetches(processes: list[Process]) -> int:
    return sum(len(process.rows(Kind.FETCH)) for process in processes)


def _interval(processes: list[Process]) -> set[str]:
    facts = ((name, p.facts.get(name, [])) for p in processes for name in ("every", SPACED_WEIGHTS))
    return {f"{name} {interval}" for name, intervals in facts for interval in intervals}


def _last_cached(own: list[Process], other: list[Process]) -> int:
    """When this run finished the last file that the other read, and did not write again."""
    outputs, others = own[0].launch.outputs, other[0].launch.outputs
    read = {fact["file"] for process in other for fact in process.facts.get("leftover", [])}
    read -= {file.path for file in others.files} if others else set()
    cached = [file for file in outputs.files if file.path in read] if outputs else []
    return max((_end_of_save(own, file.writer) for file in cached if file.writer), default=-1)


def _end_of_save(processes: list[Process], writer: Writer) -> int:
    """A file is opened before its tensors are recorded, so those that follow at once count too."""
    for process in (p for p in processes if (p.pid, p.started) == (writer.pid, writer.started)):
        later = process.events[process.events["time"] > writer.last]
        is_part = np.isin(later["kind"], (Kind.SAVED, Kind.READBACK))
        count = len(later) if is_part.all() else int(is_part.argmin())
        line = process.sites[writer.site].user
        saved = [e["time"] for e in later[:count] if process.sites[e["site"]].user == line]
        return int(max(saved, default=writer.last))
    return writer.last


def _explain(ranks: RankPair, counted: list[_Lone]) -> tuple[str, Divergence]:
    first = min(counted, key=lambda lone: (lone.event.step, lone.side, lone.event["time"]))
    event, noun = first.event, _NOUNS[first.event.kind]
    partner = next((x for x in counted if x.side != first.side and _alike(x.event, event)), None)
    events: list[Event | None] = [None, None]
    for lone in filter(None, (first, partner)):
        events[lone.side] = lone.event
    (one, two), (a, b) = ranks.settings.numbers, events
    counts = [_count(processes, event) for processes in ranks.both]
    if a and b and (a.form.name, a.form.shape) != (b.form.name, b.form.shape):
        outcome = f"A {noun} is {_described(a)} in run {one} and {_described(b)} in run {two}."
    elif a and b and counts[0] == counts[1]:
        outcome = f"A {noun} comes at step {a.step} in run {one} and at step {b.step} in run {two}."
    else:
        what = _name(event).partition(" at ")[0]
        outcome = (
            f"Run {one} has {counts[0]:,} and run {two} has {counts[1]:,} of this result: {what}."
        )
    message = f"one run has a {noun} that the other lacks, though every draw agrees."
    action = "if the runs are meant to differ in that, compare with `--compare results`"
    sides = Side.of(a) if a else None, Side.of(b) if b else None
    where = event.process.name, event.step, event.place
    return outcome, Divergence("other", message, action, *where, None, sides, settled=False)


def _alike(x: Event, y: Event) -> bool:
    return x.kind == y.kind and site_identity(x.site) == site_identity(y.site)


def _described(event: Event) -> str:
    name = f"`{event.form.name}`, " if event.form.name else ""
    return name + shape_text(event.form.dtype, event.form.shape)


def _count(processes: list[Process], like: Event) -> int:
    """How many results of that kind and name the line gives."""
    table = Table((process, process.rows(like.kind)) for process in processes)
    same_line = table.by_site(site_identity) == np.uint64(site_identity(like.site))
    return int((same_line & table.by_form(lambda form: form.name == like.form.name, bool)).sum())
