"""Source lines. A trace holds the line itself; its neighbours come from the file, if unchanged."""

import textwrap
import tokenize
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from detlint.output.html_report.markup import Content, Markup, shorten, tag
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Trace

_CONTEXT = 2
_LONGEST_LINE = 300


def excerpt(place: Place, traces: Sequence[Trace], role: str = "", below: Content = None) -> Markup:
    function = f" in {place.function}" if place.function not in ("", "<module>") else ""
    heading = tag(
        "div.heading", tag("span", tag("b", str(place)), function), tag("span.role", role)
    )
    lines = (
        tag(
            "div.here" if number == place.line else "div",
            tag("span.number", str(number)),
            tag("code", shorten(text, _LONGEST_LINE)),
        )
        for number, text in _lines(place, traces)
    )
    return tag("div.excerpt", heading, tag("div.source", lines), below)


def _lines(place: Place, traces: Sequence[Trace]) -> list[tuple[int, str]]:
    if not place.text:
        return []
    first = max(1, place.line - _CONTEXT)
    roots = dict.fromkeys(launch.root for trace in traces for launch in trace.launches)
    for root in roots:
        lines = _read(Path(root, place.file), first, place.line + _CONTEXT)
        found = lines[place.line - first :][:1]
        if found and found[0].strip()[:_LONGEST_LINE] == place.text:
            return list(enumerate(textwrap.dedent("".join(lines)).rstrip().split("\n"), first))
    return [(place.line, place.text)]


def _read(file: Path, first: int, last: int) -> list[str]:
    try:
        if file.suffix != ".py" or not file.is_file():  # someone else's trace may name any file
            return []
        with tokenize.open(file) as source:
            return list(islice(source, first - 1, last))
    except (OSError, SyntaxError, ValueError):
        return []
