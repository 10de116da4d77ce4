"""Comparing traces of millions of draws in little memory, by leaving out draws that agree.

A draw is kept or left out by its generator's state alone, so two draws that would pair up, or that
repeat each other, share one fate. Kept are each run's first draws, the first of every line and of
every seeding, and those around the place where two runs stop matching. The rest are summed, and
"identical" needs those sums to be equal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detlint.runtime.compare.align.draws import Alignment
from detlint.runtime.compare.align.keys import mix, token
from detlint.runtime.compare.align.processes import RankPair, pair_ranks, site_identity
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.events import EVENT_DTYPE, Array
from detlint.runtime.store.layout import MASK, ROW_FACTS, Flag, Form, Kind
from detlint.runtime.store.trace import Omitted, Process, Trace

_STRIDE = 256  # draws between two running sums
_HEAD = 16_384  # draws kept from the start of one process
_WINDOW = 4_096  # and on each side of a difference
_BUDGET = 65_536  # for all processes' heads in one trace, and again for their windows
_EACH_LINE = 64
_FILTER_SIZE = 1 << 21

_ALWAYS = Flag.INIT | Flag.PRETRAINED | Flag.LOADER_SEED
_STARTS = (Kind.SEED, Kind.RESEED, Kind.RESTORE, Kind.CREATE, Kind.GAP)
_STEPS = (Kind.LOSS, Kind.OPTIMIZER_STEP, Kind.EXPLICIT_STEP)


@dataclass
class _Survey:
    """What one pass over a process's events learns."""

    draws: int
    total: int  # of the draws' keys
    rows: Array  # of every _STRIDE-th draw
    sums: tuple[Array, Array]  # up to each of those: of the keys, and of the keys with their roles
    states: list[Array]  # from which draws are kept in any case
    loads: bool


def thinned(traces: Sequence[Trace], settings: Settings) -> Sequence[Trace]:
    """Traces that get the same verdict: thinner ones, or these if they are small or that fails."""
    if settings.step_offset or not any(trace.is_huge for trace in traces):
        return traces
    surveys = {process: survey for trace in traces for process, survey in _surveys(trace)}
    if settings.scope == "results" and any(survey.loads for survey in surveys.values()):
        return traces  # it may be a resume, whose draws line up at a step that we do not know yet
    states = [state for survey in surveys.values() for state in survey.states]
    for trace in traces:
        states += _heads(trace, surveys)
    for other in traces[1:]:
        states += [*_windows(traces[0], other, surveys), *_windows(other, traces[0], surveys)]
    kept = _States(states)
    thin = [_thin_trace(trace, kept, surveys) for trace in traces]
    pairs = (ranks for other in thin[1:] for ranks in pair_ranks(thin[0], other, settings))
    return thin if all(map(_is_decided, pairs)) else traces


def _is_decided(ranks: RankPair) -> bool:
    """Whether what was left out is equal, or what was kept shows a difference for certain."""
    if not ranks.first or not ranks.second or ranks.settings.scope == "results":
        return True
    if ranks.omitted_agree and not any(_has_folds(p) for lane in ranks.both for p in lane):
        return True
    alignment = Alignment(ranks)
    if any((table["count"] > 1).any() for table in alignment.left):
        return False  # the other run may have cut these draws into records at other points
    return ranks.omitted_agree or not alignment.agree


def _has_folds(process: Process) -> bool:
    return bool((process.events["count"][process.rows(Kind.DRAW)] > 1).any())


def _form_key(form: Form) -> int:
    # As in an alignment, the operator counts only where the values cannot be read.
    return token(form.shape, form.dtype, "" if form.device in ("", "cpu") else form.operator)


def _keys(draws: Array, forms: Array) -> Array:
    return mix(draws["before"], draws["after"] + forms.take(draws["form"]), draws["value"])


def _form_keys(process: Process) -> Array:
    return np.array([_form_key(form) for form in process.forms], np.uint64)


def _is_draw(block: Array) -> Array:
    counted: Array = (block["kind"] == Kind.DRAW) & (block["flags"] & Flag.BACKGROUND == 0)
    return counted


def _is_among(kinds: Array, wanted: tuple[Kind, ...]) -> Array:
    table = np.zeros(256, bool)
    table[list(wanted)] = True
    return table.take(kinds)


def _surveys(trace: Trace) -> Iterator[tuple[Process, _Survey]]:
    for lane in trace.lanes().values():
        seen: Counter[int] = Counter()
        yield from ((process, _survey(process, seen)) for process in lane)


def _survey(process: Process, seen: Counter[int]) -> _Survey:
    """`seen` counts the draws that were kept of each line, in this process and its relatives."""
    forms = _form_keys(process)
    lines = np.array([site_identity(site) for site in process.sites], np.uint64)
    count, steps, loads = 0, np.zeros(1, np.uint64), False
    totals = np.zeros(2, np.uint64)
    states, rows, sums = [], [np.empty(0, np.int64)], [np.empty((2, 0), np.uint64)]
    for start, block in process.stored.blocks():
        at = np.flatnonzero(_is_draw(block))
        draws, step = block, steps
        if len(at) < len(block):
            kinds = block["kind"]
            states.append(block["after"][_is_among(kinds, _STARTS)])
            loads = loads or bool((kinds == Kind.LOADED).any())
            so_far = np.cumsum(_is_among(kinds, _STEPS), dtype=np.uint64) + steps
            draws, step, steps = block.take(at), so_far.take(at), so_far[-1:]
        if not len(at):
            continue
        states += _notable(draws, lines, seen)
        keys = _keys(draws, forms)
        roles = keys * ((lines.take(draws["site"]) + step + step) | np.uint64(1))
        running = np.cumsum([keys, roles], axis=1) + totals[:, None]
        marks = slice(-count % _STRIDE, None, _STRIDE)
        rows.append(at[marks] + start)
        sums.append(running[:, marks].copy())
        count, totals = count + len(at), running[:, -1].copy()
    by_key, by_role = np.concatenate([*sums, totals[:, None]], axis=1)
    return _Survey(count, int(totals[0]), np.concatenate(rows), (by_key, by_role), states, loads)


def _notable(draws: Array, lines: Array, seen: Counter[int]) -> Iterator[Array]:
    yield draws["before"][(draws["flags"] & _ALWAYS != 0) | (draws["count"] != 1)]
    sites = draws["site"].astype(np.intp)
    for site in np.flatnonzero(np.bincount(sites)):
        line = int(lines[site])
        if seen[line] < _EACH_LINE:
            first = draws["before"][sites == site][:_EACH_LINE].copy()
            seen[line] += len(first)
            yield first


def _states(process: Process, survey: _Survey, first: int, last: int) -> Array:
    """Those of the draws between two running sums."""
    if first >= len(survey.rows):
        return np.empty(0, np.uint64)
    end = survey.rows[last] if last < len(survey.rows) else len(process.stored)
    events = process.stored.read(int(survey.rows[first]), int(end))
    states: Array = events["before"][events["kind"] == Kind.DRAW]
    return states


def _heads(trace: Trace, surveys: dict[Process, _Survey]) -> Iterator[Array]:
    # Ranks side by side, and then their helpers in order, since hazards are between ranks too.
    room = _BUDGET
    for process in sorted(trace.processes, key=lambda process: process is not process.leader):
        if room <= 0:
            return
        states = _states(process, surveys[process], 0, _HEAD // _STRIDE)
        room -= len(states)
        yield states


def _windows(trace: Trace, other: Trace, surveys: dict[Process, _Survey]) -> Iterator[Array]:
    partners = {process.key: surveys[process] for process in other.processes}
    room, reach = _BUDGET, _WINDOW // _STRIDE
    for process in trace.processes:
        survey, partner = surveys[process], partners.get(process.key)
        partings = set(map(_parting, survey.sums, partner.sums)) if partner else {0}
        for at in partings:
            if at is not None and room > 0:
                states = _states(process, survey, max(0, at - reach), at + reach)
                room -= len(states)
                yield states


def _parting(first: Array, second: Array) -> int | None:
    shortest = min(len(first), len(second))
    unequal = np.flatnonzero(first[:shortest] != second[:shortest])
    if len(unequal):
        return int(unequal[0])
    return None if len(first) == len(second) else shortest


class _States:
    """A set of generator states that is quick to ask about millions, most of them absent."""

    def __init__(self, parts: list[Array]) -> None:
        self._sorted = np.sort(np.concatenate([np.zeros(1, np.uint64), *parts]))
        self._filter = np.zeros(_FILTER_SIZE, bool)
        self._filter[self._slots(self._sorted)] = True

    def _slots(self, states: Array) -> Array:
        slots: Array = (states & np.uint64(_FILTER_SIZE - 1)).astype(np.intp)
        return slots

    def holds(self, states: Array) -> Array:
        found = self._filter.take(self._slots(states))
        maybe = states[found]
        found[found] = self._sorted.take(self._sorted.searchsorted(maybe), mode="clip") == maybe
        return found


def _thin_trace(trace: Trace, kept: _States, surveys: dict[Process, _Survey]) -> Trace:
    thin = {process: _thin(process, kept, surveys[process]) for process in trace.processes}
    for process in thin.values():
        process.parent = process.parent and thin[process.parent]
    return replace(trace, processes=list(thin.values()))


def _thin(process: Process, kept: _States, survey: _Survey) -> Process:
    parts, places = [np.empty(0, EVENT_DTYPE)], [np.empty(0, np.int64)]
    for start, block in process.stored.blocks():
        kinds = block["kind"].copy()
        wanted = kept.holds(block["before"]) | (kinds != Kind.DRAW)
        wanted[1:] &= wanted[:-1] | (kinds[1:] != Kind.SAMPLE)  # a sample follows its draw
        at = np.flatnonzero(wanted)
        parts.append(block.take(at))
        places.append(at + start)
    events, rows = np.concatenate(parts), np.concatenate(places)
    samples = events["kind"] == Kind.SAMPLE
    events["generator"][samples] = _renumbered(events["generator"][samples], rows)
    draws = events[_is_draw(events)]
    total = survey.total - int(_keys(draws, _form_keys(process)).sum())
    facts = dict(process.facts)
    for name in ROW_FACTS:
        facts[name] = [_renumbered(np.array(own), rows).tolist() for own in facts.get(name, [])]
    thin = replace(process, facts=facts, omitted=Omitted(survey.draws - len(draws), total & MASK))
    thin.events = events
    return thin


def _renumbered(old: Array, rows: Array) -> Array:
    """The new number of each row, or one past the end if it was left out."""
    return np.where(np.isin(old, rows), rows.searchsorted(old), len(rows))
