"""Which generator of the resumed run stands for which of the unbroken one, and what each did."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.processes import site_identity
from detlint.runtime.compare.resume.restarts import Course, Restart
from detlint.runtime.store.layout import Flag, Kind, is_global
from detlint.runtime.store.trace import Array, Event

_KINDS = (Kind.DRAW, Kind.SEED, Kind.RESEED, Kind.RESTORE, Kind.CREATE, Kind.GAP)
_MOST_GENERATORS = 256  # the latest; a program may make one for each item
_MOST_FOLLOWED = 100_000  # events of one generator


@dataclass(frozen=True, eq=False)
class History:
    """One generator's events, up to the end of the first step that both runs take."""

    run: Course
    number: int
    rows: Array
    variable: str  # empty if none of the user's variables leads to it

    def event(self, row: int) -> Event:
        return Event(self.run.process, int(row))

    @property
    def first(self) -> Event:
        return self.event(self.rows[0])

    @property
    def label(self) -> str:
        return self.first.form.name

    @property
    def state(self) -> int:
        return self.event(self.rows[-1])["after"]

    @cached_property
    def draws(self) -> Array:
        """All that it makes, in later steps too."""
        process = self.run.process
        rows = process.rows(Kind.DRAW, Kind.GAP)
        found: Array = rows[process.events["generator"][rows] == self.number]
        return found

    def last_row_in(self, state: int) -> int | None:
        """The last event that left it in this state."""
        found = self.rows[self.run.process.events["after"][self.rows] == state]
        return int(found[-1]) if len(found) else None

    def last_seeding(self) -> Event | None:
        kinds = self.run.process.events["kind"][self.rows]
        found = self.rows[np.isin(kinds, (Kind.SEED, Kind.RESEED, Kind.CREATE))]
        return self.event(found[-1]) if len(found) else None

    def lineage(self, start: int, from_state: bool = True) -> list[Event]:
        """Its events from that row on, without those that `fork_rng` and the like took back.

        Unless `from_state`, a return to the state that it had at the start is an event like any.
        """
        path: list[Event] = []
        reached: dict[int, int] = {}  # from a state to the length of the path that leads to it
        earlier = self.rows[self.rows < start]
        if len(earlier) and from_state:
            reached[self.event(earlier[-1])["after"]] = 0
        for event in map(self.event, self.rows[self.rows >= start][-_MOST_FOLLOWED:]):
            length = reached.get(state := event["after"], len(path) + 1)
            is_on_path = length <= len(path) and (not length or path[length - 1]["after"] == state)
            if event.kind == Kind.RESTORE and is_on_path:
                del path[length:]
            else:
                path.append(event)
                reached[state] = len(path)
        return path


def histories(run: Course) -> list[History]:
    process, snapshot = run.process, run.snapshot()
    pieces = [piece for piece in snapshot.pieces if piece.kind == "generator"] if snapshot else []
    variables = {p.values["number"].text: p.variable for p in pieces if "number" in p.values}
    rows = process.rows(*_KINDS, background=True)
    rows = rows[rows <= run.end]
    numbers = process.events["generator"][rows]
    known, firsts = np.unique(numbers, return_index=True)
    is_wanted = process.by_form(rows[firsts], lambda form: is_global(form.name))
    is_wanted |= np.isin(known.astype(str), list(variables))
    is_wanted[: _MOST_GENERATORS // 2] = is_wanted[-_MOST_GENERATORS // 2 :] = True
    return [
        History(run, int(number), rows[numbers == number], variables.get(str(number), ""))
        for number in known[is_wanted]
    ]


def generator_pairs(restart: Restart) -> list[tuple[History, History]]:
    first, second = histories(restart.unbroken), histories(restart.resumed)
    pairs = []
    for key in (_name, _making, _next_draw):
        a, b = _grouped(first, key), _grouped(second, key)
        for shared in (k for k in a if k is not None and k in b):
            pairs.append((_in_use(a[shared]), _in_use(b[shared])))
            first = [history for history in first if history not in a[shared]]
            second = [history for history in second if history not in b[shared]]
    return sorted(pairs, key=lambda pair: (not is_global(pair[0].label), pair[0].number))


def _grouped(
    found: list[History], key: Callable[[History], Hashable]
) -> dict[Hashable, list[History]]:
    groups: dict[Hashable, list[History]] = {}
    for history in found:
        groups.setdefault(key(history), []).append(history)
    return groups


def _in_use(alike: list[History]) -> History:
    """Each device has a global one, and a line may make a new one in each step or epoch."""
    if is_global(alike[0].label):
        return max(alike, key=lambda history: len(history.draws))
    return alike[-1]


def _name(history: History) -> Hashable:
    return history.label if is_global(history.label) else history.variable or None


def _making(history: History) -> Hashable:
    """Only the user's own: a sampler's or a stream's shows in the batches."""
    site = history.first.site
    if not site.user or site.library or site.loader or history.first.has(Flag.BACKGROUND):
        return None
    return history.label, site_identity(site)


def _next_draw(history: History) -> Hashable:
    run = history.run
    later = history.draws[run.process.steps(history.draws) >= run.step]
    site = history.event(later[0]).site if len(later) else None
    return (history.label, site_identity(site)) if site and site.user and not site.library else None
