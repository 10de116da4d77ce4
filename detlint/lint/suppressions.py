"""Reads `# detlint: ignore[DET101]` and `# noqa: DET101`, and notices those that hide nothing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from detlint.analysis.edits import Edit, Editor
from detlint.analysis.syntax.lexing import landmarks, logical_lines
from detlint.analysis.syntax.spans import Span
from detlint.lint.diagnostic import Diagnostic, TextEdit
from detlint.lint.source import Lines, with_plain_newlines
from detlint.rule import Fix
from detlint.rules import all_rules

_DIRECTIVE = re.compile(
    r"#\s*(?:detlint:\s*ignore(?:\s*\[(?P<own>[^\]#]*)\]|(?![\w-]|\s*\[))"
    r"|(?i:noqa):\s*(?P<shared>[A-Z]+\d+(?:[,\s]+[A-Z]+\d+)*))"
)
_CODE = re.compile(r"DET\d")


@dataclass
class _Directive:
    span: Span
    list_span: Span | None  # nothing for a bare `# detlint: ignore`, which hides every rule
    entries: list[str]
    is_noqa: bool
    used: set[str] = field(default_factory=set)


def _code_of(entry: str) -> str:
    return next((code for code, rule in all_rules().items() if rule.name == entry), entry.upper())


def _directives_in(source: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Those of one comment. One that the comment quotes is prose."""
    for match in _DIRECTIVE.finditer(source, start, end):
        if match.start() == start or source[match.start() - 1] not in "`'\"":
            yield match


class Suppressions:
    def __init__(self, editor: Editor, lines: Lines) -> None:
        self._editor = editor
        self._by_row: defaultdict[int, list[_Directive]] = defaultdict(list)
        source = editor.source
        if "detlint:" not in source and not _CODE.search(source):
            return  # saves finding the comments
        for comment in editor.layout.comments:
            for match in _directives_in(source, *comment):
                group = match.lastgroup
                self._by_row[lines.location(match.start()).row].append(
                    _Directive(
                        Span(*match.span()),
                        Span(*match.span(group)) if group else None,
                        re.findall(r"[^,\s]+", match[group]) if group else [],
                        is_noqa=group == "shared",
                    )
                )

    def hide(self, code: str, rows: Iterable[int]) -> bool:
        """Whether a comment on one of these rows names this code, or hides every rule."""
        hidden = False
        for row in rows:
            for directive in self._by_row.get(row, ()):
                if not directive.list_span or code in map(_code_of, directive.entries):
                    directive.used.add(code)
                    hidden = True
        return hidden

    def unused(self, selected: frozenset[str]) -> Iterator[tuple[Span, str, Fix]]:
        """Each comment with entries that hid nothing, with its message. Call it after `hide`."""
        everything_ran = all(rule.opt_in or code in selected for code, rule in all_rules().items())
        for directives in self._by_row.values():
            for directive in directives:
                stale = [each for each in directive.entries if _is_stale(each, directive, selected)]
                if "DET002" in map(_code_of, directive.entries):
                    continue
                if stale or (not directive.entries and not directive.used and everything_ran):
                    yield directive.span, _message(stale), self._removal(directive, stale)

    def _removal(self, directive: _Directive, stale: list[str]) -> Fix:
        kept = [entry for entry in directive.entries if entry not in stale]
        if kept and directive.list_span:
            edit = Edit(*directive.list_span, ", ".join(kept))
            return Fix("Remove the unused codes", (edit,), safe=True)
        source, (start, end) = self._editor.source, directive.span
        line_start, line_end = self._editor.line_start(start), self._editor.line_end(end)
        before, after = source[line_start:start], source[end:line_end]
        if after.strip():  # a reason, or another tool's comment
            gap = len(after) - len(after.lstrip())
            edit = Edit(start, end + gap, "" if after.lstrip().startswith("#") else "# ")
        elif before.strip():
            edit = Edit(line_start + len(before.rstrip()), end, "")
        else:
            edit = Edit(line_start, line_end, "")
        return Fix("Remove the comment", (edit,), safe=True)


def _is_stale(entry: str, directive: _Directive, selected: frozenset[str]) -> bool:
    code = _code_of(entry)
    if directive.is_noqa and not code.startswith("DET"):
        return False
    return code not in directive.used and (code in selected or code not in all_rules())


def _message(stale: list[str]) -> str:
    if unknown := [entry for entry in stale if _code_of(entry) not in all_rules()]:
        return f"`{unknown[0]}` is not the code or name of a rule, so it hides nothing"
    what = f"no {' or '.join(stale)} finding" if stale else "no finding"
    return f"this line has {what} to ignore, so the comment could hide a future one"


def ignoring(diagnostic: Diagnostic, text: str) -> TextEdit:
    """The edit that hides a finding in a script: a new comment, or one more code in an old one."""
    lines = Lines(with_plain_newlines(text))
    comment, end = _place_for_comment(diagnostic, lines)
    own = next((each for each in _directives_in(lines.text, comment, end) if each["own"]), None)
    if own:
        at = lines.location(own.end("own"))
        return TextEdit(at, at, f", {diagnostic.code}")
    start = len(lines.text[:end].rstrip(" \t"))
    content = f"  # detlint: ignore[{diagnostic.code}]"
    return TextEdit(lines.location(start), lines.location(end), content)


def _place_for_comment(diagnostic: Diagnostic, lines: Lines) -> tuple[int, int]:
    """Where a line's comment starts and ends. None can go in a string, or after a backslash."""
    marked = lines.offset(diagnostic.location)
    start, last = next(each for each in logical_lines(lines.text) if each[1] >= marked)
    found = list(takewhile(lambda match: match.start() < last, landmarks(lines.text, start)))
    breaks = (each.start() for each in found if each.group() == "\n" and each.start() >= marked)
    end = next(breaks, last)
    if lines.location(end).row > diagnostic.end_location.row:
        end = last
    comments = (each.start() for each in found if each.end() == end and each.group()[0] == "#")
    return next(comments, end), end
