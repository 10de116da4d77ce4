"""A verdict for GitHub Actions: the report for the job's log, and marks on the lines."""

import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

from detlint.output.annotations import annotation, from_root, project_root
from detlint.output.runtime_report import report_lines
from detlint.output.runtime_revisions import MOST_EDITS
from detlint.output.terminal import Painter
from detlint.runtime.compare.report import Blame, Report
from detlint.runtime.store.layout import LONGEST_LINE, Place

_LONGEST_MESSAGE = 4_000  # the runner cuts off the rest
# The runner obeys these in a log, and a report quotes what the program printed.
_COMMAND = re.compile(r"^\s*:(?=:)|#(?=#\[)")
_EDITED = {
    False: "this line has changed, and the program read its file.",
    True: "this line is part of an edit that makes a difference.",
}


def github_lines(report: Report) -> Iterator[str]:
    lines = [_COMMAND.sub(r"\g<0> ", line) for line in report_lines(report, Painter())]
    yield from lines
    found = report.divergence
    edited = list(dict.fromkeys(edit.place for edit in report.edits[:MOST_EDITS]))
    marked: dict[str, str] = {}
    if report.verdict != "identical":
        title = f"detlint: {report.verdict}" + (f" ({found.cause})" if found else "")
        blamed = edited if report.blame is not Blame.UNKNOWN else []
        places = (found.origin, *blamed, found.site) if found else ()
        marked = max(map(_location, places), key=len, default={})  # the first that has a line
        yield annotation("error", {"title": title, **marked}, "\n".join(lines)[:_LONGEST_MESSAGE])
    for place in edited:
        if (where := _location(place)) and where != marked:
            message = f"{place}: {_EDITED[report.blame is not Blame.UNKNOWN]}"
            yield annotation("notice", {"title": "detlint: changed line", **where}, message)
    for hazard in report.hazards:
        where = _location(hazard.origin) or _location(hazard.site)
        message = f"{hazard.message}\nhelp: {hazard.help}"
        yield annotation("warning", {"title": f"detlint: {hazard.kind}", **where}, message)


def _location(place: Place | None) -> dict[str, str]:
    """Empty for a library's line. Another revision's line is looked for by its text."""
    path = from_root(place.file, project_root()) if place else None
    if place is None or path is None or path.is_absolute() or not Path(place.file).is_file():
        return {}
    try:
        with tokenize.open(place.file) as source:
            texts = [line.strip()[:LONGEST_LINE] for line in source]
    except (OSError, SyntaxError, ValueError):
        return {"file": path.as_posix()}
    same = [number for number, text in enumerate(texts, 1) if text == place.text]
    if not place.text or place.line in same:
        same = [place.line]
    return {"file": path.as_posix(), **({"line": str(same[0])} if len(same) == 1 else {})}
