"""Source lines, with their neighbours as they were when the program ran."""

import textwrap
from collections.abc import Sequence

from detlint.output.html_report.markup import Content, Markup, shorten, tag
from detlint.runtime.store.layout import LONGEST_LINE, Place
from detlint.runtime.store.sources import source_around
from detlint.runtime.store.trace import Trace

_CONTEXT = 2


def excerpt(place: Place, traces: Sequence[Trace], role: str = "", below: Content = None) -> Markup:
    function = f" in {place.function}" if place.function not in ("", "<module>") else ""
    heading = tag(
        "div.heading", tag("span", tag("b", str(place)), function), tag("span.role", role)
    )
    lines = (
        tag(
            "div.here" if number == place.line else "div",
            tag("span.number", str(number)),
            tag("code", shorten(text, LONGEST_LINE)),
        )
        for number, text in _lines(place, traces)
    )
    return tag("div.excerpt", heading, tag("div.source", lines), below)


def _lines(place: Place, traces: Sequence[Trace]) -> list[tuple[int, str]]:
    if not place.text:
        return []
    first = max(1, place.line - _CONTEXT)
    for process in (process for trace in traces for process in trace.processes):
        if text := source_around(process, place):
            lines = "\n".join(text.split("\n")[first - 1 : place.line + _CONTEXT])
            return list(enumerate(textwrap.dedent(lines).rstrip().split("\n"), first))
    return [(place.line, place.text)]
