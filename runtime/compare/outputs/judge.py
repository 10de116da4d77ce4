"""The one judge of which differences in text, in names and in fields of files do not count.

It goes by evidence where the traces hold any: what the clocks returned, when the run took place,
its process ids, and the names that it made up. Where it goes by a label or a unit, its reason says
so.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from detlint.runtime.compare.align.programs import same_program
from detlint.runtime.compare.clocks import CERTAIN, MEASURED, Clocks, Number, Pair, RunClocks
from detlint.runtime.compare.outputs.arguments import Arguments
from detlint.runtime.compare.outputs.circumstances import Circumstances
from detlint.runtime.compare.outputs.labels import (
    Meaning,
    is_about_speed,
    meaning,
    name_holds_a_result,
    words,
)
from detlint.runtime.compare.outputs.tokens import SECONDS_IN, Token, Tokeniser, quantity
from detlint.runtime.compare.outputs.transcripts import Line
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.trace import Trace

ARGUMENT = "the run's own argument"
DATE = "a date or a time of the run"
_NAMED_TIME = "a time, by its label or unit"
_NAMED_RATE = "a rate, by its label or unit"
_MEMORY = "memory, by its label or unit"
_LOAD = "a processor's load, by its label or unit"
_FOLDER = "a folder that the run made"
_PROCESS = "a process id"
_TEMPORARY = "a temporary path"
_ADDRESS = "an address"
_BY_FORM = {
    "date": DATE,
    "layout": "layout",
    "address": _ADDRESS,
    "worker": _PROCESS,
    "temporary": _TEMPORARY,
}

_LIKELY = 0.1  # a chance of coincidence that will do beside a label that suggests a time
_MOST_ALONE = 30  # numbers of one series that are tried one by one
_ADDRESSES = range(0x5000_0000_0000, 0x8000_0000_0000)
_FREE_PORTS = range(1024, 65536)
BAR = re.compile(r"\[\d+:\d\d(:\d\d)?[<,]|[━╸╺]")
_ON_A_STOPWATCH = re.compile(r"\d+[hm] ?\d+[ms]")
_NOUN = re.compile(r" ([A-Za-z]+)\b(?![:= ]+\d)")  # `2 workers`, where it labels no other value
_NO_FRACTION = re.compile(r"\.0+$")
_NAMES_A_RESULT = re.compile(r"\d\.\d+(?![.\d])|(checkpoint|ckpt|step|epoch|iter)[-_=]?\d", re.I)


class Value(NamedTuple):
    """A token, and the line that it stands in."""

    token: Token
    line: Line

    @property
    def number(self) -> Number | None:
        found = quantity(self.token)
        return found and Number(*found, self.line.process, self.line.at)


Values = tuple[Value, Value]


class Judge:
    """For one pair of runs."""

    def __init__(self, first: Trace, second: Trace, settings: Settings) -> None:
        self.traces = first, second
        self.settings = settings
        self.same_program = same_program(first, second, settings)
        self._runs = Circumstances(first), Circumstances(second)
        self._arguments = Arguments(first, second)

    @cached_property
    def _clocks(self) -> Clocks:
        return Clocks(*(RunClocks(trace.processes) for trace in self.traces))

    @cached_property
    def tokeniser(self) -> Tokeniser:
        a, b = self._runs
        names = (a.temporary ^ b.temporary) | (a.folders ^ b.folders)
        return Tokeniser([*a.days(), *b.days()], (n for n in names if n.strip("/.")))

    def ignores(self, text: str) -> bool:
        """Whether the user has excused this path, or this line."""
        return any(pattern.search(text) for pattern in self.settings.ignore_output)

    def same_name(self, first: str, second: str) -> bool:
        """Whether two paths differ only by what is each run's own."""
        return first == second or self.field("", first, second) is not None

    def field(self, name: str, first: object, second: object) -> str | None:
        """Why two values of a data file, or two equally long lists of them, may differ."""
        a, b = (v if isinstance(v, (list, tuple)) else [v] for v in (first, second))
        if len(a) != len(b) or not all(isinstance(v, (str, int, float)) for v in (*a, *b)):
            return None
        label = re.sub(r"\d+", " ", name)
        series: dict[int, list[Values]] = {}
        for x, y in ((Line(str(x)), Line(str(y))) for x, y in zip(a, b, strict=True) if x != y):
            p, q = (self.tokeniser.parse(line.text) for line in (x, y))
            if p.wording != q.wording or len(p.tokens) != len(q.tokens):
                if not self.echoes(x.text, y.text, label):
                    return None
                continue
            if all(s.text == t.text for s, t in zip(p.tokens, q.tokens, strict=True)):
                return None  # in data, spacing counts
            for index, tokens in enumerate(zip(p.tokens, q.tokens, strict=True)):
                s, t = (token._replace(label=token.label or label) for token in tokens)
                if s.text != t.text:
                    series.setdefault(index, []).append((Value(s, x), Value(t, y)))
        reasons = [reason for values in series.values() for reason in self.reasons(values)]
        if not reasons:
            return ARGUMENT if a != b else None
        return reasons[0] if all(reasons) else None

    def echoes(self, first: str, second: str, label: str) -> bool:
        """Whether two texts that stand after `label` are each run's own arguments."""
        return not self.settings.strict and self._arguments.echo(first, second, label)

    def is_now(self, value: Value) -> bool:
        """Whether it is a date or a time of day at which one of the runs took place."""
        clockface = value.token.kind == "clockface"
        return value.token.kind == "date" or (
            clockface and any(_is_time_of_day(run, value) for run in self._runs)
        )

    def reasons(self, series: Sequence[Values]) -> list[str | None]:
        """Why each pair of differing values does not count. All stand at one place of a wording."""
        if self.settings.strict:
            return [None] * len(series)
        are_uuids = all(
            token.kind == "uuid" or run.made_up(token.text)
            for values in series
            for run, (token, _) in zip(self._runs, values, strict=True)
        )
        if are_uuids and len({a.token.text for a, _ in series}) == 1:  # a column of them is data
            return ["one made-up identifier"] * len(series)
        reasons = [self._evident(*values) for values in series]
        open_ = [index for index, reason in enumerate(reasons) if reason is None]
        if open_ and (reason := self._by_clocks([series[index] for index in open_])):
            return [found or reason for found in reasons]
        for index in open_[:_MOST_ALONE] if len(open_) > 1 else ():
            reasons[index] = self._by_clocks([series[index]])
            if reasons[index] is None:
                break
        return reasons

    def _evident(self, a: Value, b: Value) -> str | None:
        kinds = {a.token.kind, b.token.kind}
        if kinds == {"name"}:
            return self._own_path(a.token.text, b.token.text)
        if kinds == {"temporary"} and name_holds_a_result(
            *(value.token.text.rpartition("/")[2] for value in (a, b))
        ):
            return None
        if len(kinds) == 1 and a.token.kind in _BY_FORM:
            return _BY_FORM[a.token.kind]
        label = meaning(a.token.label)
        if kinds <= {"number", "code"} and (reason := self._own_number(a, b, label)):
            return reason
        follows = _NOUN.match(a.line.text, a.token.start + len(a.token.text))
        noun = follows[1] if follows else ""
        if self.echoes(a.token.text, b.token.text, f"{noun} {a.token.label}"):
            return ARGUMENT
        if label is Meaning.METRIC:
            return None
        if self._numbers_a_folder(a.token, b.token) or (
            kinds == {"code"} and self._are_own_folders(a.token.text, b.token.text)
        ):
            return _FOLDER
        is_share = a.line.text.startswith("%", a.token.start + len(a.token.text))
        if (meaning(f"{a.token.label} %") if is_share else label) is Meaning.LOAD:
            return _LOAD
        if kinds == {"clockface"}:
            return self._clockface(a, b, label)
        if kinds <= {"size", "number"} and (reason := self._memory(a, b, label, meaning(noun))):
            return reason
        return self._named_time(a, b, label) if kinds <= {"number", "duration", "rate"} else None

    def _own_path(self, first: str, second: str) -> str | None:
        a, b = self._runs
        if first in a.temporary and second in b.temporary:
            return _TEMPORARY
        if self._are_own_folders(first, second):
            return _FOLDER
        return (self.echoes(first, second, "") and ARGUMENT) or self._own_parts(first, second)

    def _are_own_folders(self, first: str, second: str) -> bool:
        a, b = self._runs
        own = first in a.folders - b.folders and second in b.folders - a.folders
        return own and not _NAMES_A_RESULT.search(first) and not name_holds_a_result(first, second)

    def _numbers_a_folder(self, first: Token, second: Token) -> bool:
        """Lightning shows `v_num: 3`, or `3.000`, for its folder `version_3`."""
        a, b = self._runs
        stem = "".join(words(first.label)[:1])
        return bool(stem) and all(
            any(
                folder.lower().startswith(stem)
                and re.search(rf"(?<!\d){re.escape(_NO_FRACTION.sub('', token.text))}$", folder)
                and not _NAMES_A_RESULT.search(folder)
                for folder in own
            )
            for token, own in ((first, a.folders - b.folders), (second, b.folders - a.folders))
        )

    def _own_parts(self, first: str, second: str) -> str | None:
        """A name such as `lr0.1-20250101`, whose parts are judged as a line's would be."""
        a, b = self._runs
        plain = Tokeniser([*a.days(), *b.days()], ())
        p, q = plain.parse(first), plain.parse(second)
        if p.wording != q.wording or len(p.tokens) != len(q.tokens):
            return None
        reasons = [
            self._evident(Value(s, Line(first)), Value(t, Line(second)))
            for s, t in zip(p.tokens, q.tokens, strict=True)
            if s.text != t.text
        ]
        return reasons[0] if reasons and all(reasons) else None

    def _own_number(self, a: Value, b: Value, label: Meaning) -> str | None:
        texts = [a.token.text, b.token.text]
        if a.token.kind == "code" and len({text.rstrip("0123456789") for text in texts}) == 1:
            texts = [re.sub(r".*\D", "", text) or "0" for text in texts]  # `pid4711`
        if not all(re.fullmatch(r"\d{1,20}(\.\d+)?(e\+\d\d)?", text) for text in texts):
            return None
        numbers = list(zip(self._runs, map(float, texts), strict=True))
        if all(run.is_timestamp(number) for run, number in numbers):
            return DATE
        if label is Meaning.METRIC or not all(map(str.isdigit, texts)):
            return None
        if all(number in run.process_ids for run, number in numbers):
            return _PROCESS
        # A small `tid` is as likely to be a task's or a track's.
        if label is Meaning.PROCESS and all(n > min(*r.process_ids, 300) for r, n in numbers):
            return _PROCESS
        is_address = all(int(text) in _ADDRESSES and int(text) % 8 == 0 for text in texts)
        is_port = label is Meaning.PORT and all(int(text) in _FREE_PORTS for text in texts)
        return _ADDRESS if is_address or is_port else None

    def _memory(self, a: Value, b: Value, label: Meaning, noun: Meaning) -> str | None:
        asked = all(run.memory for run in self._runs)
        amounts = zip(self._runs, (quantity(a.token), quantity(b.token)), strict=True)
        if asked and all(amount and run.is_memory(*amount) for run, amount in amounts):
            return "memory, by what the run measured"
        has_unit = a.token.kind == b.token.kind == "size"
        hinted = label is Meaning.MAYBE_MEMORY or noun in (Meaning.MEMORY, Meaning.MAYBE_MEMORY)
        return _MEMORY if label is Meaning.MEMORY or asked + has_unit + hinted > 1 else None

    def _clockface(self, a: Value, b: Value, label: Meaning) -> str | None:
        if label is Meaning.FORECAST or BAR.search(a.line.text):
            return _NAMED_TIME
        for run, value in zip(self._runs, (a, b), strict=True):
            fits_the_run = value.number and value.number.value <= run.seconds
            if not fits_the_run and not _is_time_of_day(run, value):
                return None
        return DATE

    def _named_time(self, a: Value, b: Value, label: Meaning) -> str | None:
        """A label or a unit is believed if the run could have measured such a time."""
        values = list(zip(self._clocks.runs, (a, b), strict=True))
        by_python = a.line.author != "native"
        if by_python and any(run.all_seen and not run.longest for run, _ in values):
            return None
        if "rate" in (a.token.kind, b.token.kind) or label is Meaning.RATE:
            return _NAMED_RATE
        has_unit = a.token.kind == b.token.kind == "duration"
        unit = next(filter(None, map(SECONDS_IN.get, words(a.token.label)[::-1])), None)
        if label is Meaning.FORECAST and (has_unit or unit):  # a bare `eta` may be a step size
            return _NAMED_TIME
        if label is Meaning.NOTHING and all(_ON_A_STOPWATCH.match(v.token.text) for v in (a, b)):
            return _NAMED_TIME  # it may be a forecast
        # The user's own `mean wait 3.2s` may be a simulation's, so it is left to the clocks.
        plain = label is Meaning.NOTHING or not a.line.is_users or not values[0][0].all_seen
        plain |= is_about_speed(a.token.label)
        if label is not Meaning.TIME and not (has_unit and plain):
            return None
        per_second = 1 if has_unit else max(1, 1 / (unit or 1))
        for run, value in values:
            number = value.number
            longest = run.longest * 1.1 if run.all_seen and by_python else math.inf
            if number is None or not 0 <= number.value <= longest * per_second + number.error:
                return None
        return _NAMED_TIME

    def _by_clocks(self, series: list[Values]) -> str | None:
        pairs: list[Pair] = [(x, y) for a, b in series if (x := a.number) and (y := b.number)]
        token = series[0][0].token
        label, has_unit = meaning(token.label), token.kind != "number"
        if len(pairs) < len(series) or (label is Meaning.METRIC and not has_unit):
            return None
        suggested = label is not Meaning.METRIC and (
            has_unit or label in (Meaning.TIME, Meaning.FORECAST, Meaning.MAYBE_TIMED)
        )
        chance = self._clocks.chance(pairs, any_constant=suggested)
        if chance < (_LIKELY if suggested else CERTAIN):
            return MEASURED
        units = (1, 1e-3) if label is Meaning.TIME and not has_unit else (1,) if suggested else ()
        in_range = any(
            all(
                run.is_within_range(n._replace(value=n.value * unit, error=n.error * unit))
                for pair in pairs[:: len(pairs) // _MOST_ALONE + 1]
                for run, n in zip(self._clocks.runs, pair, strict=True)
            )
            for unit in units
        )
        return _NAMED_TIME if in_range else None


def _is_time_of_day(run: Circumstances, value: Value) -> bool:
    scale = 60 if value.token.text.count(":") == 1 else 1  # `17:08` has no seconds
    number = value.number
    return bool(number and run.is_time_of_day(number.value * scale, max(number.error, 1) * scale))
