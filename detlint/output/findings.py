"""Findings as text for people, and as JSON."""

import json
import unicodedata

from detlint.lint.diagnostic import Diagnostic, Location, Suggestion, TextEdit
from detlint.output.terminal import Painter, Style

_WIDEST_EXCERPT = 160


def _colour(diagnostic: Diagnostic) -> Style:
    return "red" if diagnostic.severity == "error" else "yellow"


def concise(diagnostic: Diagnostic, paint: Painter) -> str:
    row, column = diagnostic.location
    cell = f":cell {diagnostic.cell}" if diagnostic.cell else ""
    place = paint(f"{diagnostic.filename}{cell}:{row}:{column}:", "bold")
    return f"{place} {paint(diagnostic.code, _colour(diagnostic))} {paint(diagnostic.message)}"


def full(diagnostic: Diagnostic, paint: Painter) -> str:
    margin = " " * len(str(diagnostic.location.row))
    lines = [concise(diagnostic, paint)]
    if (
        diagnostic.source_line.strip()
        and diagnostic.location.column <= len(diagnostic.source_line) + 1
    ):
        before, marked, after = _excerpt(diagnostic)
        carets = " " * _width(before) + paint("^" * max(_width(marked), 1), _colour(diagnostic))
        lines += [
            paint(f"{margin} |", "blue"),
            f"{paint(f'{diagnostic.location.row} |', 'blue')} {paint(before + marked + after)}",
            f"{paint(f'{margin} |', 'blue')} {carets}",
        ]
    lines.append(f"{paint(f'{margin} = help:', 'cyan')} {paint(diagnostic.help)}")
    return "\n".join([*lines, ""])


def _excerpt(diagnostic: Diagnostic) -> tuple[str, str, str]:
    line, (row, column) = diagnostic.source_line, diagnostic.location
    end = diagnostic.end_location.column - 1 if diagnostic.end_location.row == row else len(line)
    before, marked, after = (
        part.replace("\t", "    ").replace("\f", "")
        for part in (line[: column - 1], line[column - 1 : end], line[end:])
    )
    if len(before) > _WIDEST_EXCERPT:
        before = "…" + before[-40:]
    if len(marked) > _WIDEST_EXCERPT:
        marked, after = marked[:_WIDEST_EXCERPT], "…"
    return before, marked, after if len(after) <= _WIDEST_EXCERPT else after[:40] + "…"


def _width(text: str) -> int:
    """The columns that a terminal gives it."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def as_json(diagnostics: list[Diagnostic]) -> str:
    return json.dumps([_json_finding(each) for each in diagnostics], indent=2)


def _json_finding(diagnostic: Diagnostic) -> dict[str, object]:
    return {
        "code": diagnostic.code,
        "name": diagnostic.name,
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "help": diagnostic.help,
        "filename": diagnostic.filename,
        "cell": diagnostic.cell,
        **_json_range(diagnostic),
        "fix": diagnostic.fix and _json_fix(diagnostic.fix),
    }


def _json_fix(fix: Suggestion) -> dict[str, object]:
    edits = [{**_json_range(edit), "content": edit.content} for edit in fix.edits]
    return {"applicability": fix.applicability, "message": fix.message, "edits": edits}


def _json_range(item: Diagnostic | TextEdit) -> dict[str, dict[str, int]]:
    places: dict[str, Location] = {"location": item.location, "end_location": item.end_location}
    return {key: place._asdict() for key, place in places.items()}
