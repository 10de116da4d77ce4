"""Findings as text for people, and as JSON."""

import json
import unicodedata
from collections import defaultdict

from detlint.lint.diagnostic import (
    Diagnostic,
    Location,
    Observed,
    ProjectSuggestion,
    Related,
    Suggestion,
    TextEdit,
)
from detlint.output.terminal import Painter, Style, plural
from detlint.output.units import byte_size, rate

_WIDEST_EXCERPT = 160
_DRAWS = "DET1"
_MEASURED = ("DET2", "DET3")
_MOST_LISTED = 5
_WIDEST_LISTED = 80


def _colour(diagnostic: Diagnostic) -> Style:
    return "red" if diagnostic.severity == "error" else "yellow"


def _place(item: Diagnostic | Related) -> str:
    return f"{item.filename}:{_place_in_file(item)}"


def _place_in_file(item: Diagnostic | Related) -> str:
    cell = f"cell {item.cell}:" if item.cell else ""
    return f"{cell}{item.location.row}:{item.location.column}"


def concise(diagnostic: Diagnostic, paint: Painter) -> str:
    place = paint(f"{_place(diagnostic)}:", "bold")
    return f"{place} {paint(diagnostic.code, _colour(diagnostic))} {paint(diagnostic.message)}"


def full_report(diagnostics: list[Diagnostic], paint: Painter) -> list[str]:
    """Errors, then other warnings, then one entry for each file's draws without a generator."""
    others: list[Diagnostic] = []
    draws: defaultdict[str, list[Diagnostic]] = defaultdict(list)
    for each in diagnostics:
        is_plain_draw = each.code.startswith(_DRAWS) and each.severity != "error"
        (draws[each.filename] if is_plain_draw else others).append(each)
    others.sort(key=lambda each: (each.severity != "error", _cheapness(each)))
    return [
        *(full(each, paint) for each in others),
        *(_folded(each, paint) if each[1:] else full(each[0], paint) for each in draws.values()),
    ]


def _cheapness(diagnostic: Diagnostic) -> tuple[float, ...]:
    """With `--trace`, what happened most comes first, and what never ran comes last."""
    if not (seen := diagnostic.observed) or not diagnostic.code.startswith(_MEASURED):
        return 0, 0, 0, False
    is_wait = diagnostic.code.startswith(_MEASURED[0])
    often = seen.times if seen.per_step is None else seen.per_step
    return -often, -(is_wait and seen.times > 0), -seen.bytes, seen.status == "not-run"


def _observed(diagnostic: Diagnostic) -> str | None:
    seen = diagnostic.observed
    if not seen or not (seen.times or diagnostic.code.startswith(_MEASURED)):
        return None
    if seen.status == "changed":
        return "unknown, since the file has changed"
    if seen.status == "not-run":
        return "this line was not seen to run"
    if not seen.times:
        return "this line ran, with no wait and no transfer of this kind"
    parts = [] if seen.per_step is None else [f"{rate(seen.per_step)} a step"]
    parts.append(f"{plural(seen.times, 'time')} in all")
    return ", ".join(parts + [f"{byte_size(seen.bytes)} copied"] * bool(seen.bytes))


def _folded(draws: list[Diagnostic], paint: Painter) -> str:
    """The first of each rule is always among those that are listed, with its help."""
    first_of_rule = {each.code: each for each in reversed(draws)}
    firsts = set(map(id, first_of_rule.values()))
    kept = set(map(id, sorted(draws, key=lambda each: id(each) not in firsts)[:_MOST_LISTED]))
    listed = [each for each in draws if id(each) in kept]
    width = max(len(_place_in_file(each)) for each in listed)
    heading = f"{len(draws):,} draws take a global generator, so any other draw can shift them"
    lines = [f"{paint(f'{_place(draws[0])}:', 'bold')} {paint(_DRAWS, 'yellow')} {heading}"]
    for each in listed:
        code = "".join(_excerpt(each)).strip()
        code = code if len(code) <= _WIDEST_LISTED else code[: _WIDEST_LISTED - 1] + "…"
        margin = paint(f"{_place_in_file(each):>{width}} |", "blue")
        lines.append(f"{margin} {paint(each.code, 'yellow')}  {paint(code)}")
    if more := len(draws) - len(listed):
        rest = f"and {more:,} more, which `--output-format concise` lists"
        lines.append(f"{paint(' ' * width + ' |', 'blue')} {rest}")
    for code, each in sorted(first_of_rule.items()):
        label = " " * width + f" = help{f' for {code}' * (len(first_of_rule) > 1)}:"
        lines.append(f"{paint(label, 'cyan')} {paint(each.help)}")
    return "\n".join([*lines, ""])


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
    for link in diagnostic.related:
        lines.append(f"{paint(f'{margin} =', 'cyan')} {paint(f'{_place(link)}: {link.message}')}")
    if observed := _observed(diagnostic):
        lines.append(f"{paint(f'{margin} = observed:', 'cyan')} {observed}")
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
        "project_fix": diagnostic.project_fix and _json_project_fix(diagnostic.project_fix),
        "related": list(map(_json_related, diagnostic.related)),
        **({"observed": _json_observed(diagnostic.observed)} if diagnostic.observed else {}),
    }


def _json_observed(seen: Observed) -> dict[str, object] | None:
    counts = {"count": seen.times, "per_step": seen.per_step, "bytes": seen.bytes}
    return dict(counts) if seen.status == "ran" else None


def _json_related(link: Related) -> dict[str, object]:
    place = {"filename": link.filename, "location": link.location._asdict()}
    return {**place, "message": link.message, **({"cell": link.cell} if link.cell else {})}


def _json_project_fix(fix: ProjectSuggestion) -> dict[str, object]:
    edits = [
        {"filename": filename, **_json_range(edit), "content": edit.content}
        for filename, own in fix.edits.items()
        for edit in own
    ]
    return {"applicability": "unsafe", "message": fix.message, "edits": edits}


def _json_fix(fix: Suggestion) -> dict[str, object]:
    edits = [{**_json_range(edit), "content": edit.content} for edit in fix.edits]
    return {"applicability": fix.applicability, "message": fix.message, "edits": edits}


def _json_range(item: Diagnostic | TextEdit) -> dict[str, dict[str, int]]:
    places: dict[str, Location] = {"location": item.location, "end_location": item.end_location}
    return {key: place._asdict() for key, place in places.items()}
