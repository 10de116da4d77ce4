"""Comparing text line by line, and value by value within a line."""

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from detlint.runtime.compare.outputs.judge import ARGUMENT, BAR, DATE, Judge, Value, Values
from detlint.runtime.compare.outputs.labels import words
from detlint.runtime.compare.outputs.line_pairs import (
    Entry,
    Pairs,
    grouped,
    is_counter,
    pair_up,
    unpaired,
)
from detlint.runtime.compare.outputs.tokens import HOLE, Token
from detlint.runtime.compare.outputs.transcripts import Line, Transcript, lines_of
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.layout import Place

_WIDEST, _LONGEST_NAME = 100, 40
_MOST_NAMED = 8
_IN_A_BAR = "a progress bar"
_ATOM = re.compile(rf"{HOLE}|\w+|[,;|]")
_FIELD = re.compile(rf"""['"]?(?<![\w.-])([A-Za-z_][\w.{HOLE}-]*)['"]?[:=]""")
_LEADING_LABEL = re.compile(rf"[^:={HOLE}]+[:=]")


@dataclass
class TextComparison:
    """What two texts have to say for the verdict."""

    set_aside: list[SetAside] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # a sentence and two lines, if they differ
    notes: list[str] = field(default_factory=list)
    compared: int = 0  # lines


def compare_text(
    judge: Judge, name: str, first: str, second: str, site: Place | None, in_order: bool = True
) -> TextComparison:
    """`name` says where the text is, and `site` which line wrote it."""
    texts = [lines_of(text, site) for text in (first, second)]
    a, b = (Transcript({name: lines}) if in_order else Transcript({}, lines) for lines in texts)
    found = compare_transcripts(judge, name, a, b)
    if first != second and not (found.doubts or found.set_aside or found.notes):
        reason = "only its layout, or a progress bar's earlier states, differ"
        found.set_aside.append(SetAside(name, reason, site))
    return found


def compare_transcripts(
    judge: Judge, name: str, first: Transcript, second: Transcript
) -> TextComparison:
    return _Comparison(judge, name).of(first, second)


class _Comparison:
    """One comparison under way."""

    def __init__(self, judge: Judge, name: str) -> None:
        self._judge = judge
        self._name = name
        self._found = TextComparison()
        self._differences: list[tuple[Entry | None, Entry | None]] = []
        self._aside: dict[SetAside, None] = {}

    def of(self, first: Transcript, second: Transcript) -> TextComparison:
        a, b = self._without_excused(list(_sectioned(first)), list(_sectioned(second)))
        if [(s, line.text) for s, line in a] == [(s, line.text) for s, line in b]:
            self._found.compared = len(a)
        else:
            self._compare(list(self._parsed(a)), list(self._parsed(b)))
        self._found.set_aside = list(self._aside)
        if self._differences:
            self._found.doubts = self._first_difference()
        return self._found

    def _set_aside(self, what: str, reason: str, line: Line) -> None:
        what = what if what is _IN_A_BAR else f"`{_short(what)}`"
        self._aside[SetAside(f"{what} in {self._name}", reason, line.site)] = None

    def _without_excused(self, *runs: list[tuple[str, Line]]) -> list[list[tuple[str, Line]]]:
        def excuse(entry: tuple[str, Line]) -> str:
            if self._judge.ignores(entry[1].text):
                return "it matches ignore-output"
            by_tool = entry[1].author == "tool" and not self._judge.settings.strict
            return "printed by a tool, an import or the compiler" if by_tool else ""

        a, b = (grouped(run, excuse) for run in runs)
        for reason in sorted(map(str, filter(None, {*a, *b}))):
            x, y = ({line.text: line for _, line in run.get(reason, [])} for run in (a, b))
            differing = (x.get(text) or y[text] for text in sorted(x.keys() ^ y.keys()))
            for line, *_ in grouped(differing, lambda line: line.site or line.text[:8]).values():
                self._set_aside(re.sub(r"\d[\d.]*", "#", line.text), reason, line)
        return [a.get("", []), b.get("", [])]

    def _parsed(self, lines: list[tuple[str, Line]]) -> Iterator[Entry]:
        header = ""
        for position, (section, line) in enumerate(lines):
            wording, tokens = self._judge.tokeniser.parse(line.text, header)
            # Some loggers leave the time out where it is that of the line before.
            stamped = wording.startswith(f"[{HOLE}]") and not self._judge.settings.strict
            if stamped and self._judge.is_now(Value(tokens[0], line)):
                self._set_aside("[time]", DATE, line)
                wording, tokens = wording[3:].lstrip(), tokens[1:]
            if words(wording) and all(token.kind == "code" for token in tokens):
                header = line.text
            counters = tuple(t.text for index, t in enumerate(tokens) if is_counter(t, index))
            yield Entry(position, section, line, wording, tokens, counters)

    def _compare(self, first: list[Entry], second: list[Entry]) -> None:
        same = self._judge.same_program
        a, b = (grouped(run, lambda e: (same and e.section, e.wording)) for run in (first, second))
        pairs: Pairs = []
        for key in (key for key in a if key in b):
            pairs += (alike := pair_up(a[key], b[key], same))
            self._compare_values(alike)
        self._found.compared = len(pairs)
        lone = [
            self._not_warnings(unpaired(run, pairs, n)) for n, run in enumerate((first, second))
        ]
        if same:
            self._check_order(pairs)
            x, y = (run[0] if run else None for run in lone)
            self._differences += [(x, y)] if x or y else []
            return
        wordings = {entry.wording for entry, _ in pairs}
        own_a, own_b = ([e for e in run if e.wording not in wordings] for run in lone)
        shared = self._compare_metrics(own_a, own_b)
        self._compare_reworded(own_a, own_b)
        for number, run in zip(self._judge.settings.numbers, lone, strict=True):
            self._list_lone(number, run, shared)

    def _not_warnings(self, lone: list[Entry]) -> list[Entry]:
        """Python gives most warnings once, and many are about what an earlier run left behind."""
        if self._judge.settings.strict:
            return lone
        for entries in grouped(lone, lambda entry: (entry.line.author, entry.line.site)).values():
            if (line := entries[0].line).author == "warning":
                message = line.text.partition("Warning: ")[2] or line.text
                self._set_aside(message, "a warning that only one run gives", line)
        return [entry for entry in lone if entry.line.author != "warning"]

    def _check_order(self, pairs: Pairs) -> None:
        ordered = sorted((p for p in pairs if p[0].section), key=lambda pair: pair[0].position)
        for section in grouped(ordered, lambda pair: pair[0].section).values():
            if any(p[1].position > q[1].position for p, q in pairwise(section)):
                others = sorted((pair[1] for pair in section), key=lambda entry: entry.position)
                moved = zip(section, others, strict=True)
                self._differences.append(next((x, z) for (x, y), z in moved if y is not z))

    def _compare_values(self, pairs: Pairs) -> None:
        series: dict[object, list[tuple[Values, tuple[Entry, Entry]]]] = {}
        for a, b in pairs:
            if len(a.tokens) != len(b.tokens):  # the text itself holds a NUL
                self._differences.append((a, b))
            if a.line.text != b.line.text and a.line.text.split() == b.line.text.split():
                self._set_aside(_shown(a), "its spacing", a.line)
            for index, (x, y) in enumerate(zip(a.tokens, b.tokens, strict=False)):
                if x.text != y.text:
                    values = Value(x, a.line), Value(y, b.line)
                    series.setdefault((index, x.label, a.line.site), []).append((values, (a, b)))
        for found in series.values():
            found = [entry for entry in found if not self._agree(*entry[0])]
            reasons = self._judge.reasons([values for values, _ in found])
            listed = set()
            for ((value, _), pair), reason in zip(found, reasons, strict=True):
                if reason is None:
                    self._differences.append(pair)
                    break
                if reason not in listed:
                    listed.add(reason)
                    self._set_aside(_name_of(value.token, pair[0]), reason, value.line)

    def _agree(self, a: Value, b: Value) -> bool:
        """Two programs may print a number to different precision, or a tolerance may apply."""
        tolerance, same = self._judge.settings.tolerance, self._judge.same_program
        if {a.token.kind, b.token.kind} != {"number"} or (same and not tolerance):
            return False
        x, y = a.number, b.number
        if x is None or y is None or not math.isfinite(gap := abs(x.value - y.value)):
            return False
        rounding = x.error + y.error if "." in a.token.text and "." in b.token.text else 0
        if tolerance and tolerance.allows(x.value, y.value, rounding):
            self._set_aside(a.token.label or "#", f"within {tolerance}", a.line)
            return True
        coarser = max(x.error, y.error) > 5 * min(x.error, y.error)
        return gap == 0 or (coarser and gap <= rounding)

    def _compare_metrics(self, first: list[Entry], second: list[Entry]) -> set[str]:
        """In lines that two programs word differently. Returns the names that both report."""
        a, b = (grouped(_metrics(run), lambda entry: entry.wording) for run in (first, second))
        for name in (name for name in a if name in b):
            self._compare_values(pair_up(a[name], b[name], same_program=False))
        return {str(name) for name in a if name in b}

    def _compare_reworded(self, first: list[Entry], second: list[Entry]) -> None:
        """A result may be a word: `prediction: cat` against `prediction: dog`."""
        for key in (_statement, _leading_label):
            a, b = grouped(first, key), grouped(second, key)
            for shared in (k for k in a if k and len(a[k]) == len(b.get(k, ()))):
                pairs = zip(a[shared], b[shared], strict=True)
                self._differences += [pair for pair in pairs if not self._words_agree(*pair)]

    def _words_agree(self, a: Entry, b: Entry) -> bool:
        x, y = map(_ATOM.findall, self._shared_fields(a, b))
        for change, i, j, k, m in difflib.SequenceMatcher(None, x, y, False).get_opcodes():
            old, new = (" ".join(filter(words, atoms)) for atoms in (x[i:j], y[k:m]))
            labels_a_value = HOLE in (*x[i : j + 1], *y[k : m + 1])
            if change == "equal" or old == new:
                continue
            if self._judge.echoes(old, new, label := "".join(x[max(i - 1, 0) : i])):
                self._set_aside(label or old or new, ARGUMENT, a.line)
            elif not labels_a_value:
                return False
        return True

    def _shared_fields(self, a: Entry, b: Entry) -> list[str]:
        """Two lists of `name: value`, such as of options, without the names that only one has."""
        runs = [_FIELD.split(entry.wording) for entry in (a, b)]  # text, name, value, name, ...
        shared = set(runs[0][1::2]) & set(runs[1][1::2])
        if len(shared) < 2:
            return [a.wording, b.wording]
        kept = []
        for number, entry, parts in zip(self._judge.settings.numbers, (a, b), runs, strict=True):
            fields = sorted(zip(parts[1::2], parts[2::2], strict=True), key=lambda field: field[0])
            for name in (name for name, _ in fields if name not in shared):
                reason = f"only run {number} reports it"
                self._set_aside(name.replace(HOLE, "#"), reason, entry.line)
            own = (f"{name} {value.rstrip(' ,;|')}" for name, value in fields if name in shared)
            kept.append(", ".join([parts[0], *own]))
        return kept

    def _list_lone(self, number: int, lone: list[Entry], shared: set[str]) -> None:
        names: dict[str, None] = {}
        for entry, *_ in grouped(lone, lambda entry: entry.wording).values():
            metrics = [metric.wording for metric in _metrics([entry])]
            for name in [name for name in metrics or [_shown(entry)] if name not in shared]:
                names[f"`{_short(name)}`"] = None
                self._set_aside(name, f"only run {number} reports it", entry.line)
        if names:
            more = f", and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
            listed = ", ".join(list(names)[:_MOST_NAMED])
            self._found.notes.append(f"In {self._name}, only run {number} has {listed}{more}.")

    def _first_difference(self) -> list[str]:
        pair = min(self._differences, key=lambda pair: min(e.position for e in pair if e))
        line = next(entry.line for entry in pair if entry)
        texts = [entry.line.text if entry else "(no such line)" for entry in pair]
        parting = next((i for i, (x, y) in enumerate(zip(*texts, strict=False)) if x != y), 0)
        if pair[0] and pair[1] and pair[0].wording == pair[1].wording:
            parting = self._first_that_counts(pair[0], pair[1]) or parting
        start = max(0, parting - _WIDEST // 2) if max(map(len, texts)) > _WIDEST else 0
        where = f" at {line.site}" if line.site else ""
        if line.process and line.process.name != "main":
            where += f", in {line.process.name}"
        shown = (
            f"    run {number}   {text[start : start + _WIDEST] or text[:_WIDEST]}"
            for number, text in zip(self._judge.settings.numbers, texts, strict=True)
        )
        return [f"The first line of {self._name} that differs{where}:", *shown]

    def _first_that_counts(self, a: Entry, b: Entry) -> int | None:
        for x, y in zip(a.tokens, b.tokens, strict=False):
            values = Value(x, a.line), Value(y, b.line)
            if x.text != y.text and self._judge.reasons([values]) == [None]:
                return x.start
        return None


def _sectioned(transcript: Transcript) -> Iterator[tuple[str, Line]]:
    for section in sorted(transcript.ordered):
        yield from ((section, line) for line in transcript.ordered[section])
    yield from (("", line) for line in transcript.unordered)


def _metrics(entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        for index, token in enumerate(entry.tokens):
            name = " ".join(words(token.label))
            if name and token.kind in ("number", "code") and not is_counter(token, index):
                yield entry._replace(wording=name, tokens=(token,))


def _statement(entry: Entry) -> str:
    return entry.line.site.text if entry.line.site and entry.line.is_users else ""


def _leading_label(entry: Entry) -> str:
    found = _LEADING_LABEL.match(entry.wording)
    return found[0] if found else ""


def _name_of(token: Token, entry: Entry) -> str:
    if token.kind in ("name", "temporary", "date", "address", "worker"):
        return token.text
    if token.kind != "number" and BAR.search(entry.line.text):
        return _IN_A_BAR
    return token.label if words(token.label) else _shown(entry)


def _shown(entry: Entry) -> str:
    text = entry.line.text
    for token in reversed(entry.tokens):
        text = f"{text[: token.start]}#{text[token.start + len(token.text) :]}"
    return " ".join(text.split())


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
