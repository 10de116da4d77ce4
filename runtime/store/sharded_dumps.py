"""The dump of a DTensor as one whole, put together from what each rank dumped."""

import itertools
import math
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detlint.runtime.store.contents.entries import pieces_of, whole
from detlint.runtime.store.dumps import Dump, RecordedDump, Unreadable, Values, numpy_dtype
from detlint.runtime.store.layout import Kind, Shard
from detlint.runtime.store.trace import Array, Event, Process

_REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class _Name(NamedTuple):
    """What the parts of one whole have in common."""

    name: str
    step: int
    layout: Shard  # without its number
    occurrence: int


@dataclass(frozen=True)
class WholeDump(RecordedDump):
    """`event` is one rank's. Replicas are other wholes, so that a difference between them shows."""

    shared: _Name
    run: Sequence[Process] = field(compare=False, repr=False)

    def open(self) -> Values:
        shard = self.shared.layout
        holders = {p.rank: p for p in self.run if self.shared in _shards(p).by_name}
        holders[self.event.process.rank] = self.event.process
        if len(shard.ranks) == 1:
            return super().open()
        if missing := [rank for rank in shard.ranks if rank not in holders]:
            raise Unreadable(f"is of a DTensor, and rank {missing[0]} did not dump its part")
        events = (
            Event(p, _shards(p).by_name[self.shared]) for p in map(holders.__getitem__, shard.ranks)
        )
        parts = [RecordedDump(event).open() for event in events]
        grid = itertools.product(*(range(split.ranks) for split in shard.splits))
        fits = math.prod(split.ranks for split in shard.splits) == len(parts)
        fits = fits and all(
            s.reduction in _REDUCTIONS or s.axis < len(shard.shape) for s in shard.splits
        )
        places = [_place(shard, coordinate) for coordinate in grid] if fits else []
        if not fits or not all(map(_fits, parts, places)):
            raise Unreadable("is of a DTensor whose parts do not fit its placements")
        return Values(parts[0].dtype, shard.shape, lambda: _pieces(shard, parts, places))


class _Place(NamedTuple):
    indices: list[Array]  # along each axis of the whole
    is_first_term: bool  # of a partial tensor's


def _place(shard: Shard, coordinate: tuple[int, ...]) -> _Place:
    indices: list[Array] = [np.arange(size) for size in shard.shape]
    is_first_term = True
    for split, own in zip(shard.splits, coordinate, strict=True):
        if split.reduction:
            is_first_term &= own == 0
        else:
            strides = (_chunk(indices[split.axis], split.strides, n) for n in range(split.strides))
            indices[split.axis] = np.concatenate([_chunk(s, split.ranks, own) for s in strides])
    return _Place(indices, is_first_term)


def _chunk(indices: Array, count: int, number: int) -> Array:
    """As `torch.chunk` cuts: the last chunks may be short, or empty."""
    size = -(-len(indices) // count)
    return indices[number * size : (number + 1) * size]


def _fits(part: Values, place: _Place) -> bool:
    shape = tuple(map(len, place.indices))
    return part.shape == shape or not (math.prod(part.shape) or math.prod(shape))


def _pieces(shard: Shard, parts: list[Values], places: list[_Place]) -> Iterator[Array]:
    array = np.empty(shard.shape, numpy_dtype(parts[0].dtype))
    partial = [split for split in shard.splits if split.reduction]
    with np.errstate(all="ignore"):
        for part, place in zip(parts, places, strict=True):
            at = np.ix_(*place.indices)
            block = whole(part, np.empty(tuple(map(len, place.indices)), array.dtype))
            first = place.is_first_term
            array[at] = block if first else _REDUCTIONS[partial[0].reduction](array[at], block)
        if partial and partial[0].reduction == "avg":
            array[...] = array / math.prod(split.ranks for split in partial)
    return pieces_of(array)


class _Shards(NamedTuple):
    by_name: dict[_Name, int]  # the row of each
    by_row: dict[int, _Name]


_known: "weakref.WeakKeyDictionary[Process, _Shards]" = weakref.WeakKeyDictionary()


def _shards(process: Process) -> _Shards:
    if process not in _known:
        layouts = {
            shard.number: shard._replace(number=0) for shard in process.facts.get("shard", [])
        }
        seen: Counter[tuple[str, int, Shard]] = Counter()
        by_row = {}
        for event in process.each(process.rows(Kind.DUMP) if layouts else ()):
            if layout := layouts.get(event["before"]):
                alike = event.form.name, event.step, layout
                by_row[event.row] = _Name(*alike, seen[alike])
                seen[alike] += 1
        _known[process] = _Shards({name: row for row, name in by_row.items()}, by_row)
    return _known[process]


def recorded_dump(event: Event, run: Sequence[Process]) -> RecordedDump:
    shared = _shards(event.process).by_row.get(event.row)
    return WholeDump(event, shared, run) if shared else RecordedDump(event)


def is_repeat(dump: Dump) -> bool:
    """Whether a lower rank stands for the same whole."""
    if not isinstance(dump, WholeDump) or len(ranks := dump.shared.layout.ranks) == 1:
        return False
    lower = (
        p for p in dump.run if p.rank in ranks and (p.rank or 0) < (dump.event.process.rank or 0)
    )
    return any(dump.shared in _shards(process).by_name for process in lower)


def as_comparable(a: Dump | None, b: Dump | None) -> tuple[Dump | None, Dump | None]:
    """An older trace, or `to_local()`, has only the rank's part, so that is what pairs with it."""

    def own_part(dump: Dump | None, other: Dump | None) -> Dump | None:
        if isinstance(dump, WholeDump) and type(other) is RecordedDump:
            shape = other.event.form.shape
            if shape == dump.event.form.shape != dump.shared.layout.shape:
                return RecordedDump(dump.event)
        return dump

    return own_part(a, b), own_part(b, a)
