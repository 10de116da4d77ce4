"""Pairing what two runs did just before and after they part.

The verdict pairs draws by their states, which says nothing once the streams have parted. Here they
pair by what they are for, working outwards from the two events that the verdict names.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detlint.output.html_report.runs import Parting, ShownRun, counterpart
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import UNKNOWN, Kind
from detlint.runtime.store.trace import Array, Event, Process

_LISTED = (Kind.DRAW, Kind.SEED, Kind.RESEED, Kind.RESTORE, Kind.GAP)
_REACH_BACK, _REACH_AHEAD = 2000, 200
_LONGEST_DETOUR = 200

Status = Literal["equal", "different", "one-sided"]
_Keyed = list[tuple[Hashable, Event]]


@dataclass(frozen=True)
class Pairing:
    first: Event | None
    second: Event | None

    @property
    def status(self) -> Status:
        x, y = self.first, self.second
        if x is None or y is None:
            return "one-sided"
        if x.kind != y.kind:
            return "different"
        states = x.kind not in _LISTED or x["after"] == y["after"]
        values = x["value"] == y["value"] or UNKNOWN in (x["value"], y["value"])
        forms = x.kind != Kind.DRAW or (x.form[1:3], x["before"]) == (y.form[1:3], y["before"])
        return "equal" if states and values and forms else "different"


@dataclass(frozen=True)
class Neighbourhood:
    processes: tuple[Process, Process]
    pairings: list[Pairing]
    centre: int


def around(runs: Sequence[ShownRun], parting: Parting, racing: bool) -> Neighbourhood | None:
    """Threads interleave by chance, so only one is listed, unless their `racing` is the cause."""
    x, y = parting.events
    named = x or y
    key = named.process.key if named else None
    a, b = (
        event.process if event else counterpart(run, key, parting.process)
        for run, event in zip(runs, parting.events, strict=True)
    )
    if a is None or b is None:
        return None
    ranks = RankPair([a], [b], Settings(step_offset=runs[1].offset - runs[0].offset))
    thread = None if racing else named.site.thread if named else ""
    before, after = [], []
    for process, event in ((a, x), (b, y)):
        rows = _listed(process, thread)
        start = event.row if event else _matching_row(process, rows, named, parting, ranks)
        earlier, later = rows[rows < start], rows[rows >= start + bool(event)]
        before.append(_keyed(process.each(earlier[::-1][:_REACH_BACK]), ranks))
        after.append(_keyed(process.each(later[:_REACH_AHEAD]), ranks))
    extra = parting.culprit
    leading = _walk(before[0], before[1], _REACH_BACK, extra)[::-1]
    middle = [Pairing(x, y)] if named else []
    pairings = [*leading, *middle, *_walk(after[0], after[1], _REACH_AHEAD, extra)]
    centre = len(leading)
    if x and y and extra and (extra in (x, y) or Pairing(x, y).status == "equal"):
        pairings, centre = _by_purpose(pairings, centre, ranks, extra)
    return Neighbourhood((a, b), pairings, centre) if pairings else None


def _by_purpose(
    pairings: list[Pairing], centre: int, ranks: RankPair, extra: Event
) -> tuple[list[Pairing], int]:
    """After an extra draw, the verdict may name one state that the runs put to different uses.

    Those two are no pair, so start again from the last that is. They part at the first difference.
    """
    start = next((at + 1 for at in reversed(range(centre)) if pairings[at].status == "equal"), 0)
    first = _keyed([each.first for each in pairings[start:] if each.first], ranks)
    second = _keyed([each.second for each in pairings[start:] if each.second], ranks)
    again = _walk(first, second, _REACH_AHEAD, extra)
    differing = (at for at, each in enumerate(again) if each.status == "different")
    return [*pairings[:start], *again], start + next(differing, 0)


def _listed(process: Process, thread: str | None) -> Array:
    """Without the seedings of generators that it never draws from: a fork makes those differ."""
    forms = np.unique(process.events["form"][process.rows(Kind.DRAW, Kind.GAP)])
    used = {process.forms[number].name for number in forms}
    rows = process.rows(*_LISTED)
    rows = rows.compress(process.by_form(rows, lambda form: form.name in used))
    if thread is None:
        return rows
    return rows.compress(process.by_site(rows, lambda site: site.thread == thread))


def _matching_row(
    process: Process, rows: Array, named: Event | None, parting: Parting, ranks: RankPair
) -> int:
    """Where this run stood when the other did something of its own."""
    step = (parting.step or 0) - ranks.offset(process)
    if len(process.step_ends):
        steps = process.steps(rows)
        fallback = rows[steps >= step][:1]
        rows = rows[steps == step]
    else:
        fallback = rows[:1]
    if named:
        own = _listed(named.process, named.site.thread)
        earlier = own[own < named.row]
        if len(process.step_ends):
            earlier = earlier[named.process.steps(earlier) == named.step]
        states = named.process.events["after"][earlier]
        shared = rows[np.isin(process.events["after"][rows], states)]
        if len(shared):
            return int(shared[min(len(shared), len(earlier)) - 1]) + 1
    return int(fallback[0]) if len(fallback) else len(process.events)


def _keyed(events: list[Event], ranks: RankPair) -> _Keyed:
    """`events` are all of one process."""
    if not events:
        return []
    rows = np.array([event.row for event in events])
    steps = ranks.steady_steps(events[0].process, rows).tolist()
    return [
        ((event.kind, event.form[:3], event.form.name, ranks.site_token(event.site), step), event)
        for event, step in zip(events, steps, strict=True)
    ]


def _walk(first: _Keyed, second: _Keyed, reach: int, extra: Event | None) -> list[Pairing]:
    """Stops where a list was cut at `reach`, since what the other still has proves nothing."""
    pairings: list[Pairing] = []
    i = j = 0
    while (i < len(first) or j < len(second)) and max(i, j) < reach:
        if i < len(first) and first[i][1] == extra:
            skip = (1, 0)
        elif j < len(second) and second[j][1] == extra:
            skip = (0, 1)
        else:
            skip = _detour(first[i : i + _LONGEST_DETOUR], second[j : j + _LONGEST_DETOUR])
        x = first[i][1] if skip[0] else None
        y = second[j][1] if skip[1] else None
        pairings.append(Pairing(x, y))
        i, j = i + skip[0], j + skip[1]
    return pairings


def _detour(first: _Keyed, second: _Keyed) -> tuple[int, int]:
    """Which list gives up its head: both, unless one must catch up to the nearest shared key."""
    if not first or not second or first[0][0] == second[0][0]:
        return int(bool(first)), int(bool(second))
    places = {key: j for j, (key, _) in reversed(list(enumerate(second)))}
    meetings = [(i, places[key]) for i, (key, _) in enumerate(first) if key in places]
    i, j = min(meetings, key=sum, default=(1, 1))
    return int(i > 0), int(j > 0)
