"""Findings as text for people, and as JSON."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterator

from detlint.lint.diagnostic import Diagnostic, Location, Suggestion, TextEdit
from detlint.output.terminal import Painter, Style, plural

_WIDEST_EXCERPT = 160
_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}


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
    if diagnostic.source_line.strip():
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


def summary(diagnostics: list[Diagnostic], *, files: int, fixed: int, unsafe_fixes: bool) -> str:
    lines = [f"Fixed {plural(fixed, 'finding')}."] if fixed else []
    if not diagnostics:
        lines.append(f"No findings{' left' * bool(fixed)} in {plural(files, 'file')}.")
        return " ".join(lines)
    errors = sum(each.severity == "error" for each in diagnostics)
    count = plural(len(diagnostics), "finding") + f" ({plural(errors, 'error')})" * bool(errors)
    affected = plural(len({each.filename for each in diagnostics}), "file")
    worst = min(diagnostics, key=lambda each: each.severity != "error")
    lines.append(f"{count} in {affected}. Run `detlint explain {worst.code}` for details.")
    if fixable := _fixable(diagnostics, unsafe_fixes):
        lines.append(fixable)
    return "\n".join(lines)


def _fixable(diagnostics: list[Diagnostic], unsafe_fixes: bool) -> str:
    ready = sum(each.is_fixable(unsafe=unsafe_fixes) for each in diagnostics)
    hidden = sum(each.fix is not None for each in diagnostics) - ready
    sentences = []
    if ready:
        sentences.append(f"`--fix{' --unsafe-fixes' * unsafe_fixes}` mends {ready:,}.")
    if hidden:
        more = " more" * bool(ready)
        sentences.append(f"`--fix --unsafe-fixes` mends {hidden:,}{more}, but may change results.")
    return " ".join(sentences)


def unified_diff(filename: str, before: str, after: str, paint: Painter | None) -> Iterator[str]:
    """Without a painter the lines are exact, for `patch`; with one they are for a terminal."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    for line in difflib.unified_diff(old, new, filename, filename):
        if paint:
            yield paint(line.rstrip("\r\n"), _DIFF_STYLES.get(line[0])) + "\n"
        else:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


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
