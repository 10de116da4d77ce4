"""What may lie behind a difference that the traces do not explain: sets, listings and clocks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.keys import match, token
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.report import Divergence
from detlint.runtime.compare.source_facts import UNFILLED, Suspect, Varying, source_facts
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.trace import Event, Process, Trace

# Lowest first; the rest go by nearness. Correct programs are full of threads.
_RANKS = {Varying.LISTING: -1, Varying.COMPLETION: -1, Varying.THREAD: 1}
_ORDERS = (Varying.SET, Varying.LISTING, Varying.COMPLETION, Varying.THREAD, Varying.HASH)


def behind_data(pair: Pair, lines: Sequence[Place] = ()) -> tuple[Suspect, ...]:
    """For data that differs as it enters torch or a draw. `lines` are further ones that use it."""
    x = pair[0]
    start = x.loader.place if x.kind == Kind.BATCH and x.loader else x.place
    found = [*behind_lines(x.process, (start, *lines))]
    # The traces know which listings came in another order.
    differing = {place[:2]: place for place in _differing_listings(pair)}
    linked = {s.place[:2] for s in found if s.kind is Varying.LISTING and s.place}
    found = [s for s in found if s.kind is not Varying.LISTING or _line(s) in differing]
    unlinked = [
        Suspect(Varying.LISTING, place, resolved=False)
        for line, place in reversed(differing.items())
        if line not in linked and "sorted(" not in place.text
    ]
    late = [suspect for suspect in found if suspect.kind in UNFILLED]
    return (*(suspect for suspect in found if suspect not in late), *unlinked, *late)


def behind_order(found: Explanation, event: Event) -> Explanation:
    """For draws that both runs make in another order."""
    candidates = behind_lines(event.process, (event.place, *event.site.callers))
    return replace(found, suspects=only_orders(candidates), blames_suspect=True)


def behind_choice(event: Event) -> tuple[Suspect, ...]:
    """For work that only one run does."""
    lines = filter(None, (event.site.user, *event.site.callers))
    found = [s for line in lines for s in source_facts().deciders(event.process, line)]
    kinds = (Varying.CLOCK, Varying.ENTROPY, Varying.HASH, Varying.PROCESS_ID)
    return tuple(suspect for suspect in dict.fromkeys(found) if suspect.kind in kinds)


def behind_reload(saved: Event) -> tuple[Suspect, ...]:
    """For a saved array that differs, and is followed by other results that do."""
    line = saved.site.user
    loads = source_facts().reloads(saved.process, line) if line else []
    return tuple(Suspect(Varying.RELOAD, load) for load in loads)


def only_orders(found: Iterable[Suspect]) -> tuple[Suspect, ...]:
    return tuple(suspect for suspect in found if suspect.kind in (*_ORDERS, Varying.ADDRESS))


def behind_site(trace: Trace, found: Divergence) -> tuple[Suspect, ...]:
    """For a difference that no event goes with."""
    process = next((p for p in trace.processes if p.name == found.process), None)
    candidates = behind_lines(process, [found.site]) if process else ()
    return tuple(s for s in candidates if s.kind not in (Varying.LISTING, *UNFILLED))


def behind_lines(process: Process, lines: Iterable[Place | None]) -> tuple[Suspect, ...]:
    own = [line for line in dict.fromkeys(lines) if line and line.text]
    found = dict.fromkeys(s for line in own for s in source_facts().origins(process, line))
    return tuple(sorted(found, key=lambda s: (_RANKS.get(s.kind, 0), not s.resolved)))


def _line(suspect: Suspect) -> tuple[str, int] | None:
    return suspect.place and suspect.place[:2]


def _differing_listings(pair: Pair) -> list[Place]:
    first, second = (
        Table((p, p.rows(Kind.LISTING)) for p in {event.process: 0, event.process.leader: 0})
        for event in pair
    )
    keys = [table.by_form(lambda form: token(form.shape)) for table in (first, second)]
    at_a, at_b = match(*keys)
    differ = (first["value"][at_a] != second["value"][at_b]) & (
        first["time"][at_a] < pair[0]["time"]
    )
    return [place for at in np.sort(at_a[differ])[:1000] if (place := first.event(at).place)]
