"""Every event that a user would know, for `show --events`. There may be tens of millions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detlint.runtime.store import streaming
from detlint.runtime.store.layout import Form, Kind, Place, Site, bits_to_float
from detlint.runtime.store.trace import SAMPLE_REACH, Array, Process, Trace, sample_values

_LISTED = tuple(kind for kind in Kind if kind not in (Kind.SAMPLE, Kind.OPERAND, Kind.FETCH))


@dataclass(frozen=True, eq=False)
class EventType:
    """What the events of one kind, site and form share, so that it is formatted once."""

    process: str
    kind: Kind
    site: Site
    place: Place | None
    form: Form


# Its type, step, value, count and first values. A NamedTuple would double the time of a listing.
Listed = tuple[EventType, int, int, int, tuple[float, ...]]


def listed_events(trace: Trace) -> Iterator[Listed]:
    """Process by process."""
    for process in trace.processes:
        types = _Types(process)
        for start, block, steps in streaming.blocks_with_steps(process):
            at = np.flatnonzero(streaming.is_among(block, _LISTED) & streaming.in_foreground(block))
            events = block.take(at)
            keys = zip(*(events[name].tolist() for name in ("kind", "site", "form")), strict=True)
            numbers = _first_values(process, start, block)
            yield from zip(
                map(types.__getitem__, keys),
                steps.take(at).tolist(),
                events["value"].tolist(),
                events["count"].tolist(),
                map(numbers.__getitem__, at.tolist()),
                strict=True,
            )


class _Types(dict[tuple[int, int, int], EventType]):
    def __init__(self, process: Process) -> None:
        self._process = process

    def __missing__(self, key: tuple[int, int, int]) -> EventType:
        (kind, site_number, form_number), process = key, self._process
        site, form = process.sites[site_number], process.forms[form_number]
        self[key] = EventType(process.name, Kind(kind), site, process.place_of(site), form)
        return self[key]


def _first_values(process: Process, start: int, block: Array) -> list[tuple[float, ...]]:
    """What `Event.numbers` gives for each record of the block."""
    found: list[tuple[float, ...]] = [()] * len(block)
    end = start + len(block)
    for part in (block, streaming.read(process, end, end + SAMPLE_REACH)):
        for sample in part[part["kind"] == Kind.SAMPLE]:
            if start <= (row := int(sample["generator"])) < end:
                found[row - start] = sample_values(sample)
    at = np.flatnonzero(streaming.is_among(block, (Kind.LOSS, Kind.READBACK)))
    for row, (form, value, bits) in zip(
        at.tolist(), block[["form", "value", "before"]][at].tolist(), strict=True
    ):
        is_single = value and all(size == 1 for size in process.forms[form].shape)
        found[row] = (bits_to_float(bits),) if is_single else ()
    return found
