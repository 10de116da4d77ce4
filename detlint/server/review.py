"""The findings in one version of a buffer, in the protocol's terms."""

from collections.abc import Iterator
from dataclasses import dataclass

from lsprotocol import types
from pygls.workspace import PositionCodec

from detlint.lint.diagnostic import Diagnostic, Location, TextEdit
from detlint.lint.selection import UNREADABLE_FILE, UNUSED_SUPPRESSION
from detlint.lint.source import Lines
from detlint.lint.suppressions import ignoring
from detlint.output import rule_pages
from detlint.rules import all_rules
from detlint.server.reviewer import Draft

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


@dataclass(frozen=True)
class QuickFix:
    title: str
    edits: list[types.TextEdit]
    diagnostic: types.Diagnostic
    preferred: bool = False


def _shared_length(first: str, second: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class Review:
    """It counts lines itself, because pygls also breaks them at form feeds and U+2028."""

    def __init__(self, draft: Draft, findings: list[Diagnostic], codec: PositionCodec) -> None:
        self.draft = draft
        self.has_safe_fixes = any(each.is_fixable(unsafe=False) for each in findings)
        self._lines, self._codec = Lines(draft.text), codec
        self._findings = [(each, self._diagnostic(each)) for each in findings]

    def diagnostics(self) -> list[types.Diagnostic]:
        return [diagnostic for _, diagnostic in self._findings]

    def quick_fixes(self, wanted: types.Range) -> Iterator[QuickFix]:
        """For the findings on the lines of `wanted`: every fix, then every ignore comment."""
        near = [
            (finding, diagnostic)
            for finding, diagnostic in self._findings
            if diagnostic.range.start.line <= wanted.end.line
            and wanted.start.line <= diagnostic.range.end.line
        ]
        for finding, diagnostic in near:
            if fix := finding.fix:
                safe = fix.applicability == "safe"
                title = (
                    f"{finding.code}: {fix.message}{' (unsafe: may change results)' * (not safe)}"
                )
                yield QuickFix(title, list(map(self._edit, fix.edits)), diagnostic, safe)
        comments = {
            (finding.code, finding.location.row): (finding, diagnostic)
            for finding, diagnostic in near
            if finding.code not in (UNREADABLE_FILE, UNUSED_SUPPRESSION)
        }
        for finding, diagnostic in comments.values():
            edit = self._edit(ignoring(finding, self.draft.text))
            yield QuickFix(f"{finding.code}: Ignore on this line", [edit], diagnostic)

    def hover(self, position: types.Position) -> types.Hover | None:
        under = {
            finding.code: diagnostic.range
            for finding, diagnostic in self._findings
            if diagnostic.range.start <= position < diagnostic.range.end
        }
        if not under:
            return None
        pages = "\n\n".join(rule_pages.page(all_rules()[code]) for code in under)
        content = types.MarkupContent(types.MarkupKind.Markdown, pages)
        return types.Hover(content, next(iter(under.values())))

    def edit_to(self, text: str) -> types.TextEdit:
        """One edit over the lines that differ, so that the cursor and folds elsewhere stay."""
        old = self.draft.text
        first = self._lines.location(_shared_length(old, text))
        start = self._lines.offset(Location(first.row, 1))
        shared = _shared_length(old[start:][::-1], text[start:][::-1])
        following = Location(self._lines.location(len(old) - shared).row + 1, 1)
        last = min(following, self._lines.end)
        content = text[start : len(text) - len(old) + self._lines.offset(last)]
        return self._edit(TextEdit(Location(first.row, 1), last, content))

    def _diagnostic(self, finding: Diagnostic) -> types.Diagnostic:
        return types.Diagnostic(
            range=self._range(finding),
            message=f"{finding.message}\nhelp: {finding.help}",
            severity=_SEVERITIES[finding.severity],
            code=finding.code,
            source="detlint",
        )

    def _edit(self, edit: TextEdit) -> types.TextEdit:
        return types.TextEdit(self._range(edit), edit.content)

    def _range(self, item: Diagnostic | TextEdit) -> types.Range:
        return types.Range(self._position(item.location), self._position(item.end_location))

    def _position(self, location: Location) -> types.Position:
        before = self._lines.line(location.row)[: location.column - 1]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)
        return types.Position(location.row - 1, units)
