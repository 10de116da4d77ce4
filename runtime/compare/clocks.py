"""Whether numbers that differ between two runs follow from what the clocks returned.

    start = time.time(); ...; print(1000 / (time.time() - start))

The printed number is a constant over the interval between two calls, in both runs. Many such
formulas are tried, so a match counts for as much as it is unlikely to be a coincidence.
"""

import math
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from detlint.runtime.store.text_facts import ClockCall
from detlint.runtime.store.trace import Array, Process

CERTAIN = 0.005  # a chance of coincidence that needs no other evidence
MEASURED = "a time or a rate, by what the clocks returned"

_PER_SECOND = (1.0, 1e3, 1e6, 1e9, 1 / 60, 1 / 3600)
_MOST_USER_CALLS, _MOST_LIBRARY_CALLS = 16, 32  # the latest to be made
_MOST_CHECKED = 300  # numbers of one series; more are sampled evenly
_MOST_FORMULAS = 40  # that are followed from one number to the next
_MOST_STOPWATCHES = 16  # that one call starts, and that run side by side
_LONGEST_WINDOW = 128
_SPREAD = 0.2  # by which two measurements of the same work commonly differ
_PERCENTILES = (5, 10, 25, 75, 90, 95, 99, 99.9)
_NOTHING = np.empty(0)

CallKey = tuple[str, str, str, int]  # a clock, the text of its line and its caller's, an ordinal
Summary = Literal[
    "latest",
    "since first",
    "total",
    "each",
    "since any",
    "recent",
    "statistics",
    "percentiles",
    "reading",
]


class Number(NamedTuple):
    """A number that a run reported."""

    value: float
    error: float  # by how much rounding may have moved it
    process: Process | None = None  # None if any may have made it
    at: int | None = None  # None for the end of the run


Pair = tuple[Number, Number]


class _Formula(NamedTuple):
    """A summary of the intervals from one call of a clock to another."""

    start: CallKey
    end: CallKey
    summary: Summary


class _Relation(NamedTuple):
    """A number is a formula's value in some unit, or a constant times a power of it."""

    formula: _Formula
    per_second: float = 0.0
    power: int = 0


@dataclass(frozen=True)
class Series:
    """The readings of one call."""

    call: ClockCall
    ordinals: Array
    at: Array
    seconds: Array

    def count_by(self, at: int | None) -> int:
        return len(self.at) if at is None else int(np.searchsorted(self.at, at, "right"))


_series: "weakref.WeakKeyDictionary[Process, dict[CallKey, Series]]" = weakref.WeakKeyDictionary()


def series_of(process: Process) -> dict[CallKey, Series]:
    """Under keys that are the same in every run."""
    if process not in _series:
        rows: dict[int, list[tuple[int, int, float]]] = {}
        for batch in process.facts.get("readings", []):
            for reading in batch:
                rows.setdefault(reading.call, []).append(reading[1:])
        found = _series[process] = {}
        seen: Counter[tuple[str, str, str]] = Counter()
        for number, call in enumerate(process.facts.get("clock", [])):
            place, caller = ((p.text or str(p)) if p else "" for p in (call.place, call.caller))
            key = call.clock, place, caller
            seen[key] += 1
            if number in rows:
                columns = zip(*sorted(rows[number], key=lambda row: row[1]), strict=True)
                found[(*key, seen[key])] = Series(call, *map(np.array, columns))
    return _series[process]


def rounding_error(value: float, dtype: str = "", printed_within: float = 0.0) -> float:
    """For a number that was stored whole, and so at most went through float32 arithmetic."""
    if dtype in ("float16", "bfloat16"):
        return abs(value) * 2**-7
    with np.errstate(over="ignore"):
        from_single = abs(float(np.float32(value)) - value)
    if dtype == "float32" or not from_single:
        return abs(value) * 1e-6
    return abs(value) * (2**-23 if from_single <= printed_within else 1e-9)


class RunClocks:
    """The clocks of one run's processes."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._timed = [process for process in processes if series_of(process)]
        self._ranks = [process for process in self._timed if process.role == "rank"]
        self._intervals: dict[tuple[Process, CallKey, CallKey], tuple[Array, Array]] = {}
        # An accelerator's own timers are not recorded.
        self.all_seen = bool(processes) and all(
            process.facts.get("clocks") == ["all"]
            and not any(form.is_on_accelerator for form in process.forms)
            for process in processes
        )
        self.longest = self._longest() * max(1, len(self._timed))

    def _longest(self) -> float:
        """The longest time that can have been measured, in seconds."""
        every = [series for process in self._timed for series in series_of(process).values()]
        if not every:
            return 0.0
        span = (max(s.at[-1] for s in every) - min(s.at[0] for s in every)) / 1e9
        return float(max([span, *(s.seconds[-1] for s in every if s.call.clock.endswith("_time"))]))

    def _process(self, number: Number) -> Process | None:
        def readings(process: Process) -> int:
            return sum(len(s.at) for s in series_of(process).values() if s.call.by_user)

        if number.process in self._timed:
            return number.process
        leaders = [process for process in self._timed if process is process.leader]
        return max(leaders or self._timed, key=readings, default=None)

    def formulas(self, number: Number) -> Iterator[_Formula]:
        process = self._process(number)
        every = series_of(process) if process else {}
        latest = {key: s.at[n - 1] for key, s in every.items() if (n := s.count_by(number.at))}
        made = sorted(latest, key=lambda key: -latest[key])
        keys = [key for key in made if every[key].call.by_user][:_MOST_USER_CALLS]
        keys += [key for key in made if not every[key].call.by_user][:_MOST_LIBRARY_CALLS]
        for end in keys:
            yield _Formula(end, end, "reading")
            for start in (key for key in keys if _go_together(every[key].call, every[end].call)):
                yield from (_Formula(start, end, summary) for summary in get_args(Summary)[:-1])

    def values(self, formula: _Formula, number: Number) -> Array:
        """What the formula may have given when the number was reported, in seconds."""
        process = self._process(number)
        end = series_of(process).get(formula.end) if process else None
        if process is None or end is None:
            return _NOTHING
        count = end.count_by(number.at)
        own = self._evaluate(process, formula, count)
        if process not in self._ranks or not len(own):
            return own
        ranks = [self._evaluate(rank, formula, count) for rank in self._ranks]
        ranks = [values for values in ranks if len(values) == len(own)]
        return np.concatenate([*ranks, np.sum(ranks, 0), np.mean(ranks, 0), np.max(ranks, 0)])

    def _evaluate(self, process: Process, formula: _Formula, count: int) -> Array:
        start, end = (series_of(process).get(key) for key in (formula.start, formula.end))
        if start is None or end is None or not 0 < count <= len(end.at):
            return _NOTHING
        if formula.summary == "reading":
            return end.seconds[:count]
        if formula.summary == "since first":
            return np.array([end.seconds[count - 1] - start.seconds[0]])
        if formula.summary == "since any":
            few = 1 < len(start.at) <= _MOST_STOPWATCHES
            return (
                np.subtract.outer(end.seconds[:count], start.seconds).ravel() if few else _NOTHING
            )
        if (key := (process, formula.start, formula.end)) not in self._intervals:
            before = np.searchsorted(start.at, end.at) - 1
            ends = np.flatnonzero(before >= 0)
            self._intervals[key] = ends, end.seconds[ends] - start.seconds[before[ends]]
        ends, intervals = self._intervals[key]
        return _summarise(intervals[: np.searchsorted(ends, count)], formula.summary)

    def is_within_range(self, number: Number) -> bool:
        """Whether it lies among the intervals between two calls, as any average of them does."""
        process = self._process(number)
        return process is not None and any(
            len(values := self.values(formula, number)) > 0
            and values.min() - number.error <= number.value <= values.max() + number.error
            for formula in self.formulas(number)
            if formula.summary in ("each", "latest")
            and series_of(process)[formula.end].call.by_user
        )


def _go_together(a: ClockCall, b: ClockCall) -> bool:
    """Whether one's reading may be subtracted from the other's."""
    x, y = (call.by_user or (call.place and call.place.file.partition("/")[0]) for call in (a, b))
    return a.clock == b.clock and x == y


def _summarise(intervals: Array, summary: Summary) -> Array:
    if summary == "latest":
        return intervals[-1:]
    if len(intervals) < 2:
        return _NOTHING
    if summary == "each":
        return intervals
    if summary == "total":
        return np.array([intervals.sum(), intervals.mean()])
    if summary == "statistics":
        return np.array([np.median(intervals), intervals.std(), intervals.std(ddof=1)])
    if summary == "percentiles":
        return np.percentile(intervals, _PERCENTILES)
    # Sums and means of a window, and of all but a warm-up.
    sums, lengths = np.cumsum(intervals[::-1]), np.arange(1, len(intervals) + 1)
    kept = (lengths <= _LONGEST_WINDOW) | (lengths > len(intervals) - 20)
    return np.concatenate([sums[kept], (sums / lengths)[kept]])


class Clocks:
    """The clocks of two runs."""

    def __init__(self, first: RunClocks, second: RunClocks) -> None:
        self.runs = first, second

    def chance(self, pairs: Sequence[Pair], any_constant: bool = False) -> float:
        """How likely numbers that are no times would be to fit one formula as well as these do.

        It is infinite if none fits them all. Unless `any_constant`, a time may only be multiplied
        or divided by a count: a result that is scaled by a time is no time.
        """
        if not all(math.isfinite(number.value) for pair in pairs for number in pair):
            return math.inf
        if len(pairs) > _MOST_CHECKED:
            pairs = [pairs[int(i)] for i in np.linspace(0, len(pairs) - 1, _MOST_CHECKED)]
        # The most precise first: it rules most formulas out.
        first, *rest = sorted(pairs, key=lambda p: p[0].error / (abs(p[0].value) or 1e-300))
        tried = [
            (relation, *_fit(relation, first, values, any_constant))
            for formula in self.runs[0].formulas(first[0])
            if (values := self._values(formula, first))
            for relation in _relations(formula)
        ]
        near = sum(chance > 0 for _, _, chance in tried)
        fitting = sorted(((c, r) for r, fits, c in tried if fits), key=lambda entry: entry[0])
        best = math.inf
        for chance, relation in fitting[:_MOST_FORMULAS]:
            for pair in rest:
                values = self._values(relation.formula, pair)
                if not values and relation.formula.summary not in ("latest", "since first"):
                    values = self._values(relation.formula._replace(summary="latest"), pair)
                fits, factor = _fit(relation, pair, values or (_NOTHING, _NOTHING), any_constant)
                if not fits:
                    break
                chance *= factor
            else:
                if (best := min(best, chance * near)) < CERTAIN:
                    break
        return best

    def _values(self, formula: _Formula, pair: Pair) -> tuple[Array, Array] | None:
        x = self.runs[0].values(formula, pair[0])
        y = self.runs[1].values(formula, pair[1]) if len(x) else _NOTHING
        return (x, y) if len(y) else None


def _fit(
    relation: _Relation, pair: Pair, values: tuple[Array, Array], any_constant: bool
) -> tuple[bool, float]:
    """Whether it fits, and the chance that it would; 0 if its values are nowhere near."""
    (a, b), (x, y) = pair, values
    if relation.per_second:
        fits, chance = _among(x * relation.per_second, a.value, a.error, abs(a.value))
        if not chance:
            return False, 0.0
        also, other = _among(y * relation.per_second, b.value, b.error, abs(b.value))
        return fits and also, chance * other
    if min(a.value - a.error, b.value - b.error) <= 0:
        return a.value >= 0 and b.value >= 0, 1.0  # rounded to nothing, it says nothing
    if len(x) != len(y):
        return False, 0.0
    usable = (x > 0) & (y > 0)
    x, ratios = x[usable], relation.power * np.log(x[usable] / y[usable])
    ratio = math.log(a.value / b.value)
    error = sum(-math.log1p(-number.error / number.value) for number in pair)
    fits, chance = _among(ratios, ratio, error, 1.0)
    if fits and not any_constant:
        constants = a.value / x[np.abs(ratios - ratio) <= error] ** relation.power
        fits = _is_count(constants, relation.power, error)
    return fits, chance


def _is_count(constants: Array, power: int, error: float) -> bool:
    """Items, or thousands, a second; seconds for so many items; seconds or milliseconds an item."""
    others = [constants * 1e3] if power < 0 else [1 / constants, 1e3 / constants]
    counts = np.concatenate([constants, *others])
    return bool(np.any(np.abs(counts - counts.round()) <= counts * error))


def _relations(formula: _Formula) -> Iterator[_Relation]:
    yield from (_Relation(formula, per_second=unit) for unit in _PER_SECOND)
    if formula.summary != "reading":
        yield from (_Relation(formula, power=power) for power in (1, -1))


def _among(candidates: Array, value: float, error: float, scale: float) -> tuple[bool, float]:
    """Whether a candidate is within `error`, and how much of the neighbourhood they cover."""
    distances = np.abs(candidates - value)
    reach = max(_SPREAD * scale, error, 1e-300)
    near = int(np.count_nonzero(distances <= reach))
    return bool(near and distances.min() <= error), min(1.0, near * max(error / reach, 1e-12))
