"""Noticing that one run resumes the other, and at which step."""

from dataclasses import replace

import numpy as np

from detlint.runtime.compare.align.processes import pair_ranks
from detlint.runtime.compare.causes.resumes import inferred_offset
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.state_facts import Action, Snapshot
from detlint.runtime.store.thinning import thin_trace
from detlint.runtime.store.trace import Process, Trace


def lined_up(first: Trace, second: Trace, settings: Settings) -> Settings:
    """With the step offset, if one run resumes the other. Only their results can then agree."""
    if settings.step_offset or settings.scope == "draws":
        return settings
    if settings.scope == "all" and not _only_one_reads(first, second):
        return settings
    offset = resumed_step(first, second, settings)
    return replace(settings, scope="results", step_offset=offset) if offset else settings


def resumed_step(first: Trace, second: Trace, settings: Settings) -> int:
    """The step of the first run at which the second begins; negative if it is the other way."""
    for ranks in pair_ranks(_without_draws(first), _without_draws(second), settings):
        if not ranks.first or not ranks.second:
            continue
        a, b = trainer_of(ranks.first), trainer_of(ranks.second)
        offset = _same_weights(a, b) or -_same_weights(b, a) or inferred_offset(ranks)
        if offset := offset or _loads_what_was_saved(a, b) or -_loads_what_was_saved(b, a):
            return offset
    return 0


def _without_draws(trace: Trace) -> Trace:
    if not trace.is_huge:
        return trace
    return thin_trace(trace, lambda process, start, block: block["kind"] != Kind.DRAW)


def trainer_of(lane: list[Process]) -> Process:
    return max(lane, key=lambda process: len(process.step_ends))


def snapshots(process: Process) -> list[tuple[int, Snapshot]]:
    """Each with the number of steps that were complete."""
    found: list[Snapshot] = process.facts.get("state", [])
    return [(int(np.searchsorted(process.step_ends, each.row)), each) for each in found]


def _only_one_reads(first: Trace, second: Trace) -> bool:
    # A program that `verify` runs twice, and that picks up its own checkpoint, does not repeat.
    commands = [[launch.command for launch in trace.launches] for trace in (first, second)]
    if commands[0] == commands[1] and second.facts("leftover"):
        return False
    a, b = ({read.subject for read in reads_at_start(trace)} for trace in (first, second))
    return a != b


def reads_at_start(trace: Trace) -> list[Action]:
    starts = (each for each in trace.facts("state") if each.moment == "first")
    return [action for each in starts for action in each.actions if action.kind == "read"]


def _weights(snapshot: Snapshot) -> list[int]:
    pieces = (piece for piece in snapshot.pieces if piece.kind == "parameters")
    return sorted(value.hash for piece in pieces for value in piece.values.values())


def _same_weights(whole: Process, resumed: Process) -> int:
    """The first checkpoint that has the weights with which the other run starts."""
    start = next((_weights(each) for _, each in snapshots(resumed) if each.moment == "first"), [])
    initial = whole.events["value"][whole.rows(Kind.INITIAL)]
    if not start or np.isin(np.array(start, np.uint64), initial).all():
        return 0
    saved = (step for step, x in snapshots(whole) if x.moment == "saved" and _weights(x) == start)
    return next(saved, 0)


def _loads_what_was_saved(whole: Process, resumed: Process) -> int:
    """For a run that loads a checkpoint and still starts from other weights."""
    loads = resumed.rows(Kind.LOADED)
    loaded = resumed.events["value"][loads[resumed.steps(loads) == 0]]
    at_start = whole.rows(Kind.INITIAL, Kind.LOADED)
    loaded = np.setdiff1d(loaded, whole.events["value"][at_start[whole.steps(at_start) == 0]])
    if not len(loaded):
        return 0
    saves = whole.rows(Kind.SAVED)
    steps, values = whole.steps(saves), whole.events["value"][saves]
    with_later_steps = np.unique(steps[(steps > 0) & (steps < len(whole.step_ends))])
    whole_loads = (n for n in with_later_steps if np.isin(loaded, values[steps == n]).all())
    return int(next(whole_loads, 0))
