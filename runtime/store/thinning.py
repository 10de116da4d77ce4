"""A trace with most of its records left out, for work that cannot take them a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
    draws, last_was_kept = 0, True
    for start, block in streaming.blocks(process):
        wanted = choose(process, start, block)
        at = np.flatnonzero(wanted)
        follows_kept = np.where(at > 0, wanted[at - 1], last_was_kept)
        at = at[follows_kept | (block["kind"][at] != Kind.SAMPLE)]  # a sample follows its draw
        last_was_kept = bool(wanted[-1])
        kept += block.take(at).tobytes()
        places += (at + start).astype(np.int64).tobytes()
        draws += streaming.count_draws(block)
    events, rows = np.frombuffer(kept, EVENT_DTYPE), np.frombuffer(places, np.int64)
    samples = events["kind"] == Kind.SAMPLE
    events["generator"][samples] = _renumbered(events["generator"][samples], rows)
    facts = _renumbered_facts(process.facts, rows)
    thin = replace(process, facts=facts, omitted=Omitted(draws - streaming.count_draws(events)))
    thin.events = events
    return thin


def _renumbered_facts(facts: dict[str, list[Any]], rows: Array) -> dict[str, list[Any]]:
    def moment(row: int) -> int:
        """A row that says when, and need not be kept itself."""
        return int(rows.searchsorted(row))

    changed = {
        name: [_renumbered(np.array(own), rows).tolist() for own in facts.get(name, [])]
        for name in ROW_FACTS
    }
    changed["optimizer"] = [{**x, "row": moment(x["row"])} for x in facts.get("optimizer", [])]
    changed["state"] = [
        snapshot._replace(
            row=moment(snapshot.row),
            actions=tuple(each._replace(row=moment(each.row)) for each in snapshot.actions),
        )
        for snapshot in facts.get("state", [])
    ]
    return facts | {name: found for name, found in changed.items() if found}


def _renumbered(old: Array, rows: Array) -> Array:
    """The new number of each row, or one past the end if it was left out."""
    at = rows.searchsorted(old)
    return np.where(rows.take(at, mode="clip") == old, at, len(rows)) if len(rows) else at
