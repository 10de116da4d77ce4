"""A trace with most of its records left out, for work that cannot take them a block at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detlint.runtime.store import streaming
from detlint.runtime.store.events import EVENT_DTYPE, Array
from detlint.runtime.store.layout import ROW_FACTS, Kind
from detlint.runtime.store.trace import Omitted, Process, Trace

# Given a process, the first row of a block and the block, it returns a mask of the records to keep.
Chooser = Callable[[Process, int, Array], Array]


def thin_trace(trace: Trace, choose: Chooser) -> Trace:
    """Its processes count the draws that they lack, and `streaming` still reads all of them."""
    thin = {process: _thin(process, choose) for process in trace.processes}
    for process in thin.values():
        process.parent = process.parent and thin[process.parent]
    return replace(trace, processes=list(thin.values()))


def _thin(process: Process, choose: Chooser) -> Process:
    kept, places = bytearray(), bytearray()  # these grow in place; to join arrays needs them twice
    omitted, last_was_kept = 0, True
    for start, block in streaming.blocks(process):
        wanted = choose(process, start, block)
        follows_kept = np.concatenate([[last_was_kept], wanted[:-1]])
        wanted &= follows_kept | (block["kind"] != Kind.SAMPLE)  # a sample follows its draw
        last_was_kept = bool(wanted[-1])
        at = np.flatnonzero(wanted)
        kept += block.take(at).tobytes()
        places += (at + start).astype(np.int64).tobytes()
        omitted += int(block["count"].sum(where=streaming.is_draw(block) & ~wanted))
    events, rows = np.frombuffer(kept, EVENT_DTYPE), np.frombuffer(places, np.int64)
    samples = events["kind"] == Kind.SAMPLE
    events["generator"][samples] = _renumbered(events["generator"][samples], rows)
    facts = dict(process.facts)
    for name in ROW_FACTS:
        facts[name] = [_renumbered(np.array(own), rows).tolist() for own in facts.get(name, [])]
    thin = replace(process, facts=facts, omitted=Omitted(omitted))
    thin.events = events
    return thin


def _renumbered(old: Array, rows: Array) -> Array:
    """The new number of each row, or one past the end if it was left out."""
    at = rows.searchsorted(old)
    return np.where(rows.take(at, mode="clip") == old, at, len(rows)) if len(rows) else at
