"""The findings in one version of a buffer, in the protocol's terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from detlint.lint.diagnostic import Diagnostic, Location, Related, TextEdit
from detlint.lint.selection import UNREADABLE_FILE, UNUSED_SUPPRESSION
from detlint.lint.source import Lines
from detlint.lint.suppressions import ignoring
from detlint.output import rule_pages
from detlint.output.terminal import plural
from detlint.rules import all_rules
from detlint.server.reviewer import Draft, Reviewed

_UNSAFE = "unsafe: may change results"
_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


@dataclass(frozen=True)
class QuickFix:
    """One code action."""

    title: str
    edits: dict[str, list[types.TextEdit]]  # by URI
    diagnostic: types.Diagnostic
    preferred: bool = False


def _shared_length(first: str, second: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class Review:
    """It counts lines itself, because pygls also breaks them at form feeds and U+2028."""

    def __init__(
        self, draft: Draft, reviewed: Reviewed, codec: PositionCodec, uris: dict[str, str]
    ) -> None:
        """`uris` has those of the open files, by path, as the editor spells them."""
        self.draft, self.reviewed = draft, reviewed
        self.has_safe_fixes = any(each.is_fixable(unsafe=False) for each in reviewed.findings)
        self._lines, self._codec, self._uris = Lines(draft.text), codec, uris
        self._path = str(draft.path)
        self._lines_of = {path: Lines(text) for path, text in reviewed.texts.items()}
        self._lines_of[self._path] = self._lines
        self._findings = [(each, self._diagnostic(each)) for each in reviewed.findings]

    def diagnostics(self) -> list[types.Diagnostic]:
        return [diagnostic for _, diagnostic in self._findings]

    def edits_other_files(self, wanted: types.Range) -> bool:
        return any(finding.project_fix for finding, _ in self._near(wanted))

    def quick_fixes(self, wanted: types.Range) -> Iterator[QuickFix]:
        """For the findings on the lines of `wanted`: every fix, then every ignore comment."""
        near = self._near(wanted)
        for finding, diagnostic in near:
            if fix := finding.fix:
                safe = fix.applicability == "safe"
                title = f"{finding.code}: {fix.message}{f' ({_UNSAFE})' * (not safe)}"
                yield QuickFix(title, self._edits({self._path: fix.edits}), diagnostic, safe)
            elif (wide := finding.project_fix) and wide.edits.keys() <= self._lines_of.keys():
                files = plural(len(wide.edits), "file")
                title = f"{finding.code}: {wide.message} (edits {files}; {_UNSAFE})"
                yield QuickFix(title, self._edits(wide.edits), diagnostic)
        comments = {
            (finding.code, finding.location.row): (finding, diagnostic)
            for finding, diagnostic in near
            if finding.code not in (UNREADABLE_FILE, UNUSED_SUPPRESSION)
        }
        for finding, diagnostic in comments.values():
            edits = self._edits({self._path: (ignoring(finding, self.draft.text),)})
            yield QuickFix(f"{finding.code}: Ignore on this line", edits, diagnostic)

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
        return self._edit(TextEdit(Location(first.row, 1), last, content), self._lines)

    def _near(self, wanted: types.Range) -> list[tuple[Diagnostic, types.Diagnostic]]:
        return [
            (finding, diagnostic)
            for finding, diagnostic in self._findings
            if diagnostic.range.start.line <= wanted.end.line
            and wanted.start.line <= diagnostic.range.end.line
        ]

    def _diagnostic(self, finding: Diagnostic) -> types.Diagnostic:
        return types.Diagnostic(
            range=self._range(finding, self._lines),
            message=f"{finding.message}\nhelp: {finding.help}",
            severity=_SEVERITIES[finding.severity],
            code=finding.code,
            source="detlint",
            related_information=list(map(self._related, finding.related)) or None,
        )

    def _related(self, link: Related) -> types.DiagnosticRelatedInformation:
        at = Location(link.file_row, 1) if link.file_row else link.location
        position = self._position(at, self._lines_of.get(link.filename, Lines("")))
        place = types.Location(self._uri(link.filename), types.Range(position, position))
        return types.DiagnosticRelatedInformation(place, link.message)

    def _uri(self, path: str) -> str:
        return self._uris.get(path) or Path(path).as_uri()

    def _edits(self, by_path: dict[str, tuple[TextEdit, ...]]) -> dict[str, list[types.TextEdit]]:
        return {
            self._uri(path): [self._edit(edit, self._lines_of[path]) for edit in edits]
            for path, edits in by_path.items()
        }

    def _edit(self, edit: TextEdit, lines: Lines) -> types.TextEdit:
        return types.TextEdit(self._range(edit, lines), edit.content)

    def _range(self, item: Diagnostic | TextEdit, lines: Lines) -> types.Range:
        start, end = (self._position(at, lines) for at in (item.location, item.end_location))
        return types.Range(start, end)

    def _position(self, location: Location, lines: Lines) -> types.Position:
        before = lines.line(location.row)[: location.column - 1]
        units = len(before) if before.isascii() else self._codec.client_num_units(before)
        return types.Position(location.row - 1, units)
