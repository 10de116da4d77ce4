"""The rows for the position in the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.processes import loader_identity
from detlint.runtime.compare.report import StateRow
from detlint.runtime.compare.resume.restarts import Course, Restart, against, differing
from detlint.runtime.store.layout import Flag, Kind, Loader
from detlint.runtime.store.trace import Array, Event, Process

POSITION = "position in the data"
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

    def event(self, number: int) -> Event:
        return Event(self.run.process, int(self._fields[self._starts[number]]))


def data_rows(restart: Restart, generators_agree: bool) -> Iterator[StateRow]:
    loaders = _training_loaders(restart.unbroken)
    for loader in loaders:
        name = POSITION if len(loaders) == 1 else f"{POSITION} ({loader.place})"
        first, second = _Batches(restart.unbroken, loader), _Batches(restart.resumed, loader)
        if first.current >= 0 and second.current >= 0:
            yield from _position(restart, name, first, second, generators_agree)
    if not loaders and restart.first_losses is None and len(restart.resumed.rows(Kind.LOSS)):
        yield restart.row("data", POSITION)


def _training_loaders(run: Course) -> list[Loader]:
    """Those whose batches come in the steps on both sides of the checkpoint."""
    process = run.process
    before, after = (
        {process.sites[site].loader for site in np.unique(process.events["site"][rows])}
        for rows in (run.rows(Kind.BATCH, later=-1), run.rows(Kind.BATCH))
    )
    following = run.rows(Kind.BATCH, later=1)
    if len(following):  # a validation loader may have run in the first step too
        before &= {
            process.sites[site].loader for site in np.unique(process.events["site"][following])
        }
    return sorted(filter(None, before & after), key=str)


def _position(
    restart: Restart, name: str, first: _Batches, second: _Batches, generators_agree: bool
) -> Iterator[StateRow]:
    loader, taken = first.loader, second.hashes[second.current]
    if first.hashes[first.current] == taken:
        yield restart.row("data", name, built_at=loader.place)
        return
    pair = next((p for p in restart.pieces("loader") if p[0].built == loader.place), None)
    keys = differing(*pair) if pair else []
    has_items = pair and all("items" in piece.values for piece in pair)
    items = f"; its items are {against(*pair, 'items')}" if pair and "items" in keys else ""
    matches = np.flatnonzero(first.hashes == taken) - first.current
    shift = int(matches[np.abs(matches).argmin()]) if len(matches) else None
    starts_over = bool(pair) and "batches" in keys and second.current <= _lookahead(first)
    fields = {"built_at": loader.place, "site": second.event(second.current).place}
    if has_items and "items" not in keys:
        yield restart.row("data", name, built_at=loader.place)
        if generators_agree:
            yield _other_content(restart, first, fields)
    elif pair and starts_over:
        detail = f"the step takes batch {against(*pair, 'batches')} of its epoch{items}"
        yield restart.row("data", name, status="lost", detail=detail, help=_SKIP, **fields)
    elif shift and abs(shift) <= _NEARBY:
        noun = f"{abs(shift)} batch{'es' * (abs(shift) != 1)}"
        detail = f"{noun} ahead" if shift > 0 else f"{noun} behind"
        action = "count the batches that steps have used, not those that were prefetched"
        action = action if shift > 0 else "count the last step's batch before saving"
        yield restart.row(
            "data", name, status="shifted", detail=detail + items, help=action, **fields
        )
    elif shift is not None:
        detail = f"it takes a batch that comes {abs(shift):,} {'later' if shift > 0 else 'earlier'}"
        action = "restore the epoch's number, and the place in it"
        yield restart.row("data", name, status="lost", detail=detail + items, help=action, **fields)
    elif generators_agree or _is_mid_epoch(restart, first):
        detail = f"the step takes another batch{items}"
        action = "give the sampler the order that it had in this epoch, and skip what is done"
        if loader.iterable:
            action = "save the stream's place and its buffers, or replay it up to that place"
        yield restart.row("data", name, status="lost", detail=detail, help=action, **fields)


def _lookahead(batches: _Batches) -> int:
    """How many batches a fresh run fetches in its first step, less one."""
    return _Batches(Course(batches.run.process, 0, batches.run.lane), batches.loader).current


def _is_mid_epoch(restart: Restart, batches: _Batches) -> bool:
    """Whether the unbroken run chose this epoch's order before the checkpoint."""
    run = restart.unbroken
    draws = run.rows(Kind.DRAW)
    own = run.process.by_site(draws, lambda site: site.loader == batches.loader)
    return not (own & run.process.flagged(draws, Flag.LOADER_SEED)).any()


def _other_content(restart: Restart, batches: _Batches, fields: dict[str, object]) -> StateRow:
    workers = [p for p in batches.run.lane if p.loader == batches.loader and p.draw_count]
    if workers:
        return restart.row(
            "generator",
            "generators of the loader's workers",
            status="lost",
            detail=f"the batch has the same items, drawn otherwise at {_first_draw(workers[0])}",
            help="seed each item's draws from the epoch and its index, which needs no saved state",
            origin=batches.loader.place,
            **fields,
        )
    return restart.row(
        "data",
        "the data set's items",
        status="lost",
        detail="the batch has the same indices and other values",
        help="build the data set alike in both runs, and restore any state that it has",
        origin=batches.loader.place,
        **fields,
    )


def _first_draw(worker: Process) -> str:
    return str(Event(worker, int(worker.rows(Kind.DRAW)[0])).place)
