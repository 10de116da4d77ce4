"""The numbers that a program reports as text, by their labels.

Text as a whole seldom repeats, since it holds times and dates, yet a metric that is computed
outside torch shows nowhere else.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import xxhash

from detlint.runtime.compare.outputs import transcripts
from detlint.runtime.compare.outputs.circumstances import Circumstances
from detlint.runtime.compare.outputs.judge import BAR
from detlint.runtime.compare.outputs.labels import Meaning, meaning, words
from detlint.runtime.compare.outputs.left_files import left_files
from detlint.runtime.compare.outputs.tokens import Token, Tokeniser, quantity
from detlint.runtime.compare.outputs.transcripts import Line
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.layout import Place
from detlint.runtime.store.snapshot import Item, storable
from detlint.runtime.store.trace import Trace

_PRINTED = "printed text"
_DATA = (Format.JSON, Format.CSV, Format.TEXT)
_LARGEST_FILE = 2**20
_MOST_LINES = 20_000  # of one text
_MOST_LABELS = 100
_LEAST_DIGITS = 4  # with fewer, a time may come out alike in both runs that make a snapshot


@dataclass
class Reported:
    """All the numbers of one label in one text."""

    place: Place | None
    is_data: bool  # in a file that is no log
    values: list[float] = field(default_factory=list)

    @property
    def item(self) -> Item:
        if len(self.values) == 1:
            return self.values[0]
        hashed = xxhash.xxh3_64_hexdigest(" ".join(sorted(map(repr, self.values))).encode())
        return f"{len(self.values)} values, {hashed[:12]}"


def count_of(item: Item) -> str:
    return item.partition(" ")[0] if isinstance(item, str) else "1"


def reported_numbers(trace: Trace, settings: Settings) -> dict[str, Reported]:
    """By `TEXT: LABEL`."""
    run = Circumstances(trace)
    tokeniser = Tokeniser(run.days(), (name for name in run.temporary if name.strip("/.")))
    found: dict[str, Reported] = {}
    for name, is_data, lines in _texts(trace, settings):
        header = ""
        for line in islice(lines, _MOST_LINES):
            if BAR.search(line.text) or _is_excused(line.text, settings):
                continue
            wording, tokens = tokeniser.parse(line.text, header)
            if words(wording) and all(token.kind == "code" for token in tokens):
                header = line.text
            for token in filter(_may_be_a_result, tokens):
                key = storable(f"{name}: {' '.join(words(token.label)) or 'no label'}")
                if number := quantity(token):
                    found.setdefault(key, Reported(line.site, is_data)).values.append(number[0])
    return dict(sorted(found.items(), key=lambda pair: not pair[1].is_data)[:_MOST_LABELS])


def _texts(trace: Trace, settings: Settings) -> Iterator[tuple[str, bool, list[Line]]]:
    printed = transcripts.python_text(trace)
    for lines in (*printed.ordered.values(), printed.unordered):
        yield _PRINTED, False, [line for line in lines if line.author == "program"]
    for file in left_files(trace):
        stored = file.stored
        is_readable = stored.format in _DATA and stored.has_copy and stored.size <= _LARGEST_FILE
        if is_readable and not _is_excused(file.path, settings):
            name = re.sub(r"\d+", "#", os.path.basename(file.path))  # it may hold the date
            yield name, not stored.is_log, transcripts.lines_of(file.text(), file.place)


def _is_excused(text: str, settings: Settings) -> bool:
    return any(pattern.search(text) for pattern in settings.ignore_output)


def _may_be_a_result(token: Token) -> bool:
    if token.kind != "number":
        return False
    label = meaning(token.label)
    digits = re.sub(r"\D", "", token.text.lower().partition("e")[0]).lstrip("0")
    is_precise = "." in token.text and len(digits) >= _LEAST_DIGITS
    return label is Meaning.METRIC or (is_precise and label in (Meaning.NOTHING, Meaning.UNKNOWN))
