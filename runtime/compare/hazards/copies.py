"""Several generators of one process that give the same stream, side by side.

One after another they are a replay, as when a mask is flipped like its image.
"""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.repeats import draw_keys, moments
from detlint.runtime.compare.hazards.training_draws import (
    NOT_DATA,
    Usage,
    experiments,
    is_permutation,
)
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Flag, Kind, is_global
from detlint.runtime.store.trace import Array, Event, Process

_SHARED = 0.25  # of a stream's draws; transforms fall out of step as each draws its own settings
_MANY = 8  # draws
_NOISE = ("normal", "randn", "gauss")


def copy_hazards(usage: Usage, provenance: Provenance) -> Iterator[Hazard]:
    for process in usage.processes:
        for streams in _alike_from_the_start(process, provenance):
            copies = _side_by_side(process, streams)
            if len(copies) > 1 and _matters(process, copies, usage):
                draw = Event(process, int(copies[1][0]))
                origin = provenance.origin(draw).place
                yield Fault.GENERATORS_ALIKE.at(draw.place, origin, count=len(copies))


def _alike_from_the_start(process: Process, provenance: Provenance) -> Iterator[list[Array]]:
    """Groups of streams that begin in one state and overlap in time; one group for each line."""
    rows, events = process.rows(Kind.DRAW), process.events
    # A private generator very often has the seed of a global one, and serves another purpose.
    rows = rows[process.by_form(rows, lambda form: not is_global(form.name))]
    rows = rows[~process.flagged(rows, NOT_DATA)]
    if not len(rows):
        return
    streams = provenance.streams(process, rows)
    order = np.argsort(streams, kind="stable")
    rows, starts = rows[order], np.unique(streams[order], return_index=True)[1]
    ends = np.append(starts[1:], len(rows))
    firsts, lasts = rows[starts], rows[ends - 1]
    states = events["before"][firsts]
    by_state = np.lexsort((firsts, states))
    earlier, later = by_state[:-1], by_state[1:]
    overlapping = later[(states[earlier] == states[later]) & (firsts[later] < lasts[earlier])]
    overlapping = overlapping[np.argsort(firsts[overlapping])]
    for at in np.unique(events["site"][firsts[overlapping]], return_index=True)[1]:
        one = overlapping[at]
        alike = (states == states[one]) & (firsts <= lasts[one]) & (lasts >= firsts[one])
        yield sorted((rows[starts[i] : ends[i]] for i in np.flatnonzero(alike)), key=min)


def _side_by_side(process: Process, streams: list[Array]) -> list[Array]:
    """The largest set of them that work on the same batches or steps, and draw the same values."""
    groups: dict[object, list[Array]] = {}
    for rows in streams:
        first = Event(process, int(rows[0]))
        purpose = first.loader, first.has(Flag.NO_GRAD), int(experiments(process, rows[:1])[0])
        groups.setdefault(purpose, []).append(rows)
    leader, *rest = max(groups.values(), key=len)
    keys, busy = _keys(process, leader), moments(process, leader)
    return [leader] + [
        rows
        for rows in rest
        if np.isin(_keys(process, rows), keys).mean() >= _SHARED
        and np.isin(busy, moments(process, rows)).mean() >= 0.5
        and np.isin(moments(process, rows), busy).mean() >= 0.5
    ]


def _keys(process: Process, rows: Array) -> Array:
    return draw_keys(Table([(process, rows)]))


def _matters(process: Process, copies: list[Array], usage: Usage) -> bool:
    draws = Table([(process, copies[0])])
    first = draws.event(0)
    if all(map(is_permutation, (Event(process, int(rows[0])) for rows in copies))):
        return False  # inputs and labels that are shuffled in unison
    if len(copies) == 2 and _may_be_a_pair(process, *copies):
        return False
    if not usage.trains(process):
        # Sampling several images from one latent is usual, and is done with torch's generators.
        simulates = len(copies) > 2 and len(draws) >= _MANY and not first.form.device
        return simulates or first.has(Flag.FETCHING)
    # Environments are stepped between updates, from before the first one on.
    steps = np.unique(process.steps(copies[0]))
    return (
        usage.feeds_training(draws)
        or (not first.loader and steps[0] == 0 and len(steps) > 1)
        or usage.is_consumed(first)
    )


def _may_be_a_pair(process: Process, first: Array, second: Array) -> bool:
    """An image's and its mask's, which decide alike; or training's and evaluation's, in turns."""
    owners = np.isin(np.sort(np.concatenate([first, second])), first)
    turns = np.count_nonzero(owners[1:] != owners[:-1])
    reads = process.rows(Kind.READBACK)
    may_evaluate = np.any((reads > second[0]) & (reads < max(first[-1], second[-1])))
    if may_evaluate and turns < 3 * len(np.unique(moments(process, first))):
        return True
    sites = process.events["site"]
    if not np.array_equal(_keys(process, first), _keys(process, second)):
        return bool(sites[first[0]] != sites[second[0]])
    is_noise = process.by_form(first, lambda form: any(word in form.operator for word in _NOISE))
    return not is_noise.any()
