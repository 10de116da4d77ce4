"""Readbacks that differ because of a clock. Loggers pass times through tensors, to average them."""

import math
import weakref
from dataclasses import dataclass, field

import numpy as np

from detlint.runtime.compare.align.processes import RankPair, site_identity
from detlint.runtime.compare.clocks import (
    CERTAIN,
    MEASURED,
    Clocks,
    Number,
    Pair,
    RunClocks,
    rounding_error,
    series_of,
)
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Array, Event, Process

_NEARBY = 4  # lines from a clock in a condition to what it guards
_MOST_CHECKED = 2_000  # differing readbacks of one line; more are sampled evenly
_MOST_SERIES = 16  # elements of one tensor that are judged apart
_LEAST_JITTER = 1e-5  # two measured times are never as close as two roundings


@dataclass
class TimedReadbacks:
    """The readbacks that are left out of the comparison, and what to say of them."""

    rows: dict[Process, list[int]] = field(default_factory=dict)
    set_aside: list[SetAside] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # any makes the verdict inconclusive

    def leave_out(self, process: Process, rows: Array) -> None:
        self.rows.setdefault(process, []).extend(rows.tolist())


_found: "weakref.WeakKeyDictionary[RankPair, TimedReadbacks]" = weakref.WeakKeyDictionary()


def is_timed(ranks: RankPair, process: Process, rows: Array) -> Array:
    return np.isin(rows, timed_readbacks(ranks).rows.get(process, []))


def timed_readbacks(ranks: RankPair) -> TimedReadbacks:
    if ranks not in _found:
        found = _found[ranks] = TimedReadbacks()
        for a, b in () if ranks.settings.strict else ranks.ordered:
            if a and b and all(map(_may_know_the_time, (a, b))):
                clocks = Clocks(*map(RunClocks, ranks.whole_runs or ranks.both))
                first, second = _by_line(a), _by_line(b)
                for line in (line for line in first if line in second):
                    _judge_line(found, clocks, (a, first[line]), (b, second[line]))
    return _found[ranks]


def _may_know_the_time(process: Process) -> bool:
    return bool(series_of(process)) or "clocks" not in process.facts


def _by_line(process: Process) -> dict[int, Array]:
    rows = process.rows(Kind.READBACK)
    lines = process.by_site(rows, site_identity, np.uint64)
    return {int(line): rows[lines == line] for line in np.unique(lines)}


def _judge_line(
    found: TimedReadbacks,
    clocks: Clocks,
    first: tuple[Process, Array],
    second: tuple[Process, Array],
) -> None:
    (a, rows_a), (b, rows_b) = first, second
    values_a, values_b = a.events["value"][rows_a], b.events["value"][rows_b]
    if np.array_equal(values_a, values_b):
        return
    place = Event(a, int(rows_a[0])).place
    if _is_guarded_by_clock(first, second):
        found.doubts.append(f"A clock decides when {place} reads a value back, so those differ.")
        found.leave_out(a, rows_a)
        found.leave_out(b, rows_b)
        return
    shared = min(len(rows_a), len(rows_b))
    differ = np.flatnonzero(values_a[:shared] != values_b[:shared])
    rows_a, rows_b = rows_a[differ], rows_b[differ]
    if np.isin(values_a[differ], a.events["value"][a.rows(Kind.LOSS)]).any():
        return
    step = len(differ) // _MOST_CHECKED + 1
    series = _differing_numbers(a.each(rows_a[::step]), b.each(rows_b[::step]))
    if not series:
        return
    if len(series) > _MOST_SERIES:  # no meters, but a list of times
        series = [[pair for pairs in series for pair in pairs]]
    unexplained = [pairs for pairs in series if not _are_times(clocks, pairs)]
    if not unexplained:
        found.set_aside.append(SetAside("a value that is read back", MEASURED, place))
    elif all(_may_be_times(clocks, pairs) for pairs in unexplained):
        x, y = unexplained[0][0]
        found.doubts.append(
            f"{place} reads back {x.value:.6g} in one run and {y.value:.6g} in the other. "
            "That may be a time, but what the clocks returned does not show it."
        )
    else:
        return
    found.leave_out(a, rows_a)
    found.leave_out(b, rows_b)


def _differing_numbers(first: list[Event], second: list[Event]) -> list[list[Pair]]:
    """A series for each element of the tensors. Nothing, unless all their values are known."""
    kept = [dict(e[0].process.facts.get("numbers", [])) if e else {} for e in (first, second)]
    series: dict[int, list[Pair]] = {}
    for events in zip(first, second, strict=True):
        x, y = (_numbers(event, known) for event, known in zip(events, kept, strict=True))
        if not x or not y or events[0].form.shape != events[1].form.shape:
            return []
        for index, pair in enumerate(zip(x, y, strict=True)):
            if pair[0].value != pair[1].value:
                series.setdefault(index, []).append(pair)
    return list(series.values())


def _numbers(event: Event, known: dict[int, tuple[float, ...]]) -> list[Number]:
    dtype = event.form.dtype
    return [
        Number(
            value, max(rounding_error(value, dtype), "int" in dtype), event.process, event["time"]
        )
        for value in event.numbers or known.get(event["value"], ())
    ]


def _are_times(clocks: Clocks, pairs: list[Pair]) -> bool:
    """One helper may read back several meters, each with a formula of its own."""
    if clocks.chance(pairs) < CERTAIN:
        return True
    sample = pairs[:: len(pairs) // 40 + 1]
    return len(pairs) > 1 and all(clocks.chance([pair]) < CERTAIN for pair in sample)


def _may_be_times(clocks: Clocks, pairs: list[Pair]) -> bool:
    if all(math.isclose(a.value, b.value, rel_tol=_LEAST_JITTER) for a, b in pairs):
        return False
    return clocks.chance(pairs, any_constant=True) < CERTAIN or all(
        not number.value.is_integer() and _is_plausible(run, number)
        for pair in pairs[:50]
        for run, number in zip(clocks.runs, pair, strict=True)
    )


def _is_plausible(run: RunClocks, number: Number) -> bool:
    process, at = number.process, number.at or 0
    if process and "clocks" not in process.facts:  # recorded before clocks were
        return 0 < number.value < (at - process.started) / 1e9
    timed = process and any(series.call.by_user for series in series_of(process).values())
    return bool(timed) and run.is_within_range(number)


def _is_guarded_by_clock(first: tuple[Process, Array], second: tuple[Process, Array]) -> bool:
    """Both runs look at a clock equally often just above the line, and go on to it at other looks.

    Where the number of looks differs too, the clock decides how much work is done.
    """
    (a, rows_a), (b, rows_b) = first, second
    line = Event(a, int(rows_a[0])).site.user
    for key, x in series_of(a).items():
        y = series_of(b).get(key)
        nearby = any(
            place.file == line.file and 0 <= line.line - place.line <= _NEARBY
            for place in (x.call.place, x.call.caller)
            if line and place
        )
        if not nearby or y is None or not x.ordinals[-1] == y.ordinals[-1] >= len(rows_a):
            continue
        looks = [
            np.searchsorted(series.at, process.events["time"][rows].astype(np.int64))
            for series, (process, rows) in ((x, first), (y, second))
        ]
        if not np.array_equal(looks[0], looks[1]) and all(
            np.all(np.diff(each) > 0) for each in looks
        ):
            _, at_a, at_b = np.intersect1d(looks[0], looks[1], return_indices=True)
            return np.array_equal(a.events["value"][rows_a[at_a]], b.events["value"][rows_b[at_b]])
    return False
