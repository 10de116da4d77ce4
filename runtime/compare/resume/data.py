"""The rows for the position in the data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.processes import loader_identity
from detlint.runtime.compare.report import StateRow, StateStatus
from detlint.runtime.compare.resume.restarts import Course, Restart, against, differing
from detlint.runtime.store.layout import Kind, Loader
from detlint.runtime.store.state_facts import Piece
from detlint.runtime.store.trace import Array, Event, Process

POSITION = "position in the data"
MID_EPOCH = "of its epoch"
_NEARBY = 8  # batches, which is as far as anything fetches ahead
_SKIP = (
    "save how many batches of the epoch are done, give the sampler that epoch's order again, and "
    "skip them; or save only at the end of an epoch"
)


@dataclass(frozen=True)
class _Batches:
    """What one loader yields in one run."""

    run: Course
    loader: Loader

    @cached_property
    def _fields(self) -> Array:
        process, wanted = self.run.process, loader_identity(self.loader)
        rows = process.rows(Kind.BATCH)
        found: Array = rows[process.by_site(rows, lambda s: loader_identity(s.loader) == wanted)]
        return found

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(self.run.process.events["generator"][self._fields] == 0)

    @cached_property
    def hashes(self) -> Array:
        events = self.run.process.events
        fields = mix(events["value"][self._fields], events["generator"][self._fields])
        return np.add.reduceat(fields, self._starts) if len(self._starts) else fields[:0]

    @cached_property
    def current(self) -> int:
        """The last one that was fetched by the end of the step, or -1."""
        return int(np.searchsorted(self._fields[self._starts], self.run.end)) - 1

    def distance_to(self, hashed: int, start: int | None = None) -> int | None:
        """From the current batch, or from `start`, to the nearest one with that hash."""
        found = np.flatnonzero(self.hashes == hashed) - (self.current if start is None else start)
        return int(found[np.abs(found).argmin()]) if len(found) else None

    @cached_property
    def progress(self) -> Piece:
        """How many batches of the pass have been taken, and the items of the last."""
        snapshot = self.run.snapshot()
        passes = (p for p in (snapshot.pieces if snapshot else ()) if p.kind == "loader")
        own = [piece for piece in passes if piece.built == self.loader.place]
        furthest = max(own, key=lambda piece: "items" in piece.values, default=None)
        return furthest or Piece("loader", "", "", None, {})

    @property
    def begins_epoch(self) -> bool:
        """Whether the step's first batch is the first of a pass."""
        taken = self.progress.values.get("batches")
        rows = self._fields[self._starts][: self.current + 1]
        in_step = int((self.run.process.steps(rows) == self.run.step).sum())
        return taken is not None and taken.text.isdigit() and int(taken.text) <= in_step

    def event(self, number: int) -> Event:
        return Event(self.run.process, int(self._fields[self._starts[number]]))


def data_rows(restart: Restart, generators_agree: bool) -> Iterator[StateRow]:
    loaders = _training_loaders(restart.unbroken)
    for loader in loaders:
        name = POSITION if len(loaders) == 1 else f"{POSITION} ({loader.place})"
        first, second = _Batches(restart.unbroken, loader), _counterpart(restart.resumed, loader)
        if first.current >= 0 and second.current >= 0:
            yield from _position(restart, name, first, second, generators_agree)
    if not loaders and restart.first_losses is None and len(restart.resumed.rows(Kind.LOSS)):
        yield restart.row("data", POSITION)


def _loaders_in(run: Course, later: int) -> set[Loader]:
    sites = np.unique(run.process.events["site"][run.rows(Kind.BATCH, later)])
    return {loader for site in sites if (loader := run.process.sites[site].loader)}


def _training_loaders(run: Course) -> list[Loader]:
    """Those that yield in the steps on both sides of the checkpoint, unlike one for validation."""
    found = _loaders_in(run, -1) & _loaders_in(run, 0)
    return sorted(found & (_loaders_in(run, 1) or found), key=str)


def _counterpart(run: Course, loader: Loader) -> _Batches:
    """To skip batches, a program may build another loader for the same data set."""
    same = _Batches(run, loader)
    alike = (_Batches(run, each) for each in _loaders_in(run, 0) if each.dataset == loader.dataset)
    return same if same.current >= 0 else max(alike, key=_last_row, default=same)


def _last_row(batches: _Batches) -> int:
    return batches.event(batches.current).row


def _position(
    restart: Restart, name: str, first: _Batches, second: _Batches, generators_agree: bool
) -> Iterator[StateRow]:
    row = restart.row("data", name, built_at=first.loader.place)
    if first.hashes[first.current] == second.hashes[second.current]:
        yield row
        return
    site = second.event(second.current).place
    a, b = first.progress, second.progress
    keys = differing(a, b)
    if "items" in a.values and "items" not in keys:
        yield row
        if generators_agree:
            yield replace(_other_content(restart, first), site=site)
    elif fault := _fault(first, second, generators_agree):
        status, detail, action = fault
        detail += f"; its items are {against(a, b, 'items')}" if "items" in keys else ""
        origin = restart.saved_at or restart.loaded_at
        yield replace(row, status=status, detail=detail, help=action, origin=origin, site=site)


def _fault(
    first: _Batches, second: _Batches, generators_agree: bool
) -> tuple[StateStatus, str, str] | None:
    """None if the order differs only because a generator does, which has a row of its own."""
    is_elsewhere = "batches" in differing(first.progress, second.progress)
    if first.begins_epoch and not is_elsewhere:
        action = "restore the epoch's number, and give it to the sampler's set_epoch"
        return ("lost", "the epoch has another order", action) if generators_agree else None
    shift = first.distance_to(second.hashes[second.current])
    skips_nothing = second.loader == first.loader and second.current <= _lookahead(first)
    is_fresh = first.distance_to(second.hashes[second.current], start=_lookahead(first)) == 0
    if is_elsewhere and skips_nothing and (is_fresh or not shift or abs(shift) > _NEARBY):
        numbers = against(first.progress, second.progress, "batches")
        return "lost", f"the step takes batch {numbers} {MID_EPOCH}", _SKIP
    if shift and abs(shift) <= _NEARBY:
        count = f"{abs(shift)} batch{'es' * (abs(shift) != 1)}"
        if shift < 0:
            return "shifted", f"{count} behind", "count the last step's batch before saving"
        action = "count the batches that steps have used, not those that were prefetched"
        return "shifted", f"{count} ahead", action
    if shift:
        detail = f"it takes a batch that comes {abs(shift):,} {'later' if shift > 0 else 'earlier'}"
        return "lost", detail, "restore the epoch's number, and the place in it"
    action = (
        "save the state that the sampler's generator had as the epoch began, and shuffle from it"
    )
    if first.loader.iterable:
        action = "save the stream's place and its shuffle buffer, or replay it up to that place"
    return "lost", "the step takes another batch", action


def _lookahead(batches: _Batches) -> int:
    """How many batches a fresh run fetches in its first step, less one."""
    return _Batches(Course(batches.run.process, 0, batches.run.lane), batches.loader).current


def _other_content(restart: Restart, batches: _Batches) -> StateRow:
    workers = [p for p in batches.run.lane if p.loader == batches.loader and p.draw_count]
    if workers:
        return restart.row(
            "generator",
            "generators of the loader's workers",
            status="lost",
            detail=f"the batch has the same items, with other draws at {_first_draw(workers[0])}",
            help="seed each item's draws from the epoch and its index, which needs no saved state",
            origin=batches.loader.place,
        )
    return restart.row(
        "data",
        "the data set's items",
        status="lost",
        detail="the batch has the same indices and other values",
        help="build the data set alike in both runs, and restore any state that it has",
        origin=batches.loader.place,
    )


def _first_draw(worker: Process) -> str:
    return str(Event(worker, int(worker.rows(Kind.DRAW)[0])).place)
