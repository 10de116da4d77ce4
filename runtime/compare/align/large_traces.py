"""Comparing traces of millions of draws in little memory, by leaving out draws that agree.

A draw is kept or left out by its generator's state alone, so two draws that would pair up, or that
repeat each other, share one fate. Kept are each run's first draws, the first of every line and of
every seeding, and those around the place where two runs stop matching. The rest are summed, and
"identical" needs those sums to be equal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detlint.runtime.compare.align.draws import Alignment
from detlint.runtime.compare.align.keys import mix, token
from detlint.runtime.compare.align.processes import RankPair, pair_ranks, site_identity
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store import streaming
from detlint.runtime.store.events import Array
from detlint.runtime.store.layout import MASK, Flag, Form, Kind
from detlint.runtime.store.thinning import thin_trace
from detlint.runtime.store.trace import STEP_KINDS, Process, Trace

_STRIDE = 256  # draws between two running sums
_HEAD = 16_384  # draws kept from the start of one process
_WINDOW = 4_096  # and on each side of a difference
_BUDGET = 65_536  # for all processes' heads in one trace, and again for their windows
_EACH_LINE = 64
_HUGE_ALONE = 1_000_000  # records; one run's hazards are sought in all of fewer
_FILTER_SIZE = 1 << 21

_ALWAYS = Flag.INIT | Flag.PRETRAINED | Flag.LOADER_SEED
_STARTS = (Kind.SEED, Kind.RESEED, Kind.RESTORE, Kind.CREATE, Kind.GAP)


@dataclass
class _Survey:
    """What one pass over a process's events learns."""

    total: int  # of the draws' keys
    rows: Array  # of every _STRIDE-th draw
    sums: tuple[Array, Array]  # up to each of those: of the keys, and of the keys with their roles
    states: list[Array]  # from which draws are kept in any case


def thinned(traces: Sequence[Trace], settings: Settings) -> Sequence[Trace]:
    """Traces that get the same verdict: thinner ones, or these if they are small or that fails."""
    if settings.step_offset or not any(trace.is_huge for trace in traces):
        return traces
    surveys = {process: survey for trace in traces for process, survey in _surveys(trace)}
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


def _surveys(trace: Trace) -> Iterator[tuple[Process, _Survey]]:
    for lane in trace.lanes().values():
        seen: Counter[int] = Counter()
        yield from ((process, _survey(process, seen)) for process in lane)


def _survey(process: Process, seen: Counter[int]) -> _Survey:
    """`seen` counts the draws that were kept of each line, in this process and its relatives."""
    forms = _form_keys(process)
    lines = np.array([site_identity(site) for site in process.sites], np.uint64)
    count, steps = 0, np.zeros(1, np.uint64)
    totals = np.zeros(2, np.uint64)
    states, rows, sums = [], [np.empty(0, np.int64)], [np.empty((2, 0), np.uint64)]
    for start, block in process.stored.blocks():
        at = np.flatnonzero(streaming.is_draw(block))
        draws, step = block, steps
        if len(at) < len(block):
            states.append(block["after"][streaming.is_among(block, _STARTS)])
            so_far = np.cumsum(streaming.is_among(block, STEP_KINDS), dtype=np.uint64) + steps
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
    return _Survey(int(totals[0]), np.concatenate(rows), (by_key, by_role), states)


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
    def choose(process: Process, start: int, block: Array) -> Array:
        wanted: Array = kept.holds(block["before"]) | (block["kind"] != Kind.DRAW)
        return wanted

    thin = thin_trace(trace, choose)
    for whole, process in zip(trace.processes, thin.processes, strict=True):
        draws = process.events[streaming.is_draw(process.events)]
        total = surveys[whole].total - int(_keys(draws, _form_keys(process)).sum())
        process.omitted = process.omitted._replace(total=total & MASK)
    return thin


def thinned_alone(trace: Trace) -> Trace:
    """What the summary of one run needs: a huge one loses most draws, and each step's weights."""
    if sum(len(process.stored) for process in trace.processes) <= _HUGE_ALONE:
        return trace
    surveys = dict(_surveys(trace))
    needed = _States([state for survey in surveys.values() for state in survey.states])
    heads, room = _States(list(_heads(trace, surveys))), _HUGE_ALONE // 2

    def choose(process: Process, start: int, block: Array) -> Array:
        nonlocal room
        is_draw = block["kind"] == Kind.DRAW
        # The draw that ends in a restored or inherited state shows where that state is from.
        wanted: Array = needed.holds(block["before"]) | needed.holds(block["after"])
        if room > 0:  # a run that keeps starting over would be kept whole
            repeats = heads.holds(block["before"]) & is_draw
            wanted, room = wanted | repeats, room - int(repeats.sum())
        return np.where(is_draw, wanted, block["kind"] != Kind.WEIGHT)

    return thin_trace(trace, choose)
