"""Runs the selected rules on one file. The command, the fixer and the editor all come here."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.semantic.outside import Outside
from detlint.analysis.syntax.from_ast_expressions import NeedsLibcstError
from detlint.analysis.syntax.spans import Span
from detlint.lint import limits
from detlint.lint.diagnostic import (
    Diagnostic,
    Identity,
    Location,
    Observed,
    ProjectSuggestion,
    Related,
    Suggestion,
    TextEdit,
)
from detlint.lint.documents import Script
from detlint.lint.identity import digest
from detlint.lint.observations import WIDENED, FileObservations, Observation
from detlint.lint.parsed_file import ParsedFile
from detlint.lint.selection import UNREADABLE_FILE, UNUSED_SUPPRESSION
from detlint.lint.settings import Profile
from detlint.lint.source import Lines, UnreadableError
from detlint.lint.suppressions import Suppressions
from detlint.rule import Finding, Fix, Rule
from detlint.rules import all_rules

_LONGEST_SOURCE_LINE = 2_000
_SCOPES = (cst.ClassDef, cst.FunctionDef)


@dataclass
class Checked:
    """What came of checking one file."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # what is no finding; without the file's name
    readable: bool = True
    opened: list[str] = field(default_factory=list)  # the other files that fixes asked for


class OtherFile(NamedTuple):
    """A script that a fix may edit."""

    context: Context
    script: Script


OpenOther = Callable[[str], OtherFile | None]


def check_parsed(
    file: ParsedFile, name: str, profile: Profile, outside: Outside, open_other: OpenOther
) -> Checked:
    checked = unreadable(file.problems, name, profile, file.document.python)
    if file.has_tree:
        found = file.analyse(
            outside, lambda context: _ModuleCheck(file, context, name, profile, open_other).run()
        )
        diagnostics = checked.diagnostics + found.diagnostics
        checked = replace(found, diagnostics=diagnostics, readable=not file.problems)
    placed = map(file.document.placed, checked.diagnostics)
    checked.diagnostics = sorted(placed, key=lambda diagnostic: diagnostic.sort_key)
    return checked


def guarded(
    work: Callable[[], Checked], name: str, profile: Profile, text: Callable[[], str]
) -> Checked:
    """Turns whatever stops the check of a file into its result."""
    try:
        return work()
    except UnreadableError as error:
        with suppress(UnreadableError):
            return unreadable([error], name, profile, text())
        return unreadable([error], name, profile)
    except MemoryError:
        return unreadable([limits.too_large("memory holds")], name, profile)
    except Exception as error:
        return Checked(errors=[bug("the check", error)], readable=False)


def unreadable(
    problems: list[UnreadableError], name: str, profile: Profile, text: str = ""
) -> Checked:
    wanted = problems if UNREADABLE_FILE in profile.codes else []
    return Checked([_unreadable(each, name, Lines(text)) for each in wanted], readable=False)


def _unreadable(error: UnreadableError, name: str, lines: Lines) -> Diagnostic:
    rule = all_rules()[UNREADABLE_FILE]
    start = min(error.location, lines.end) if lines.text else error.location
    line = lines.line(start.row)
    return Diagnostic(
        code=rule.code,
        name=rule.name,
        severity=rule.severity,
        message=str(error),
        help=error.help,
        filename=name,
        location=start,
        end_location=Location(start.row, start.column + (start.column <= len(line))),
        source_line=line[:_LONGEST_SOURCE_LINE],
        identity=Identity("", "", ""),
    )


def bug(part: str, error: Exception) -> str:
    return f"{part} failed, which is a bug in detlint: {error!r}"


class _ProjectFiles:
    """The `ProjectFiles` that one file's fixes are given."""

    def __init__(self, path: str, own: Context, open_other: OpenOther) -> None:
        self.path, self._own, self._open_other = path, own, open_other
        self.others: dict[str, OtherFile | None] = {}

    def context(self, path: str) -> Context | None:
        if path == self.path:
            return self._own
        if path not in self.others:
            self.others[path] = self._open_other(path)
        other = self.others[path]
        return other.context if other else None


class _ModuleCheck:
    """Runs the rules on one file, and turns their nodes into rows and columns."""

    def __init__(
        self, file: ParsedFile, context: Context, name: str, profile: Profile, others: OpenOther
    ) -> None:
        self._file, self._statements, self._context = file, file.statements, context
        self._filename, self._profile, self._lines = name, profile, Lines(file.document.python)
        self._files = _ProjectFiles(name, context, others)
        self._suppressions = Suppressions(context.editor, self._lines)
        self._result = Checked()
        self._claimed: set[Observation] = set()  # by a finding, even one that is ignored

    def run(self) -> Checked:
        self._report(self._findings())
        if self._profile.observed:
            self._report_observed(self._profile.observed)
        saw_everything = not (self._result.errors or self._file.problems)
        if UNUSED_SUPPRESSION in self._profile.codes and saw_everything:
            self._report_unused_suppressions()
        self._result.opened = sorted(self._files.others)
        return self._result

    def _findings(self) -> list[tuple[Rule, Finding]]:
        found: dict[tuple[str, int], tuple[Rule, Finding]] = {}
        for code, rule in all_rules().items():
            try:
                for finding in rule.check(self._context) if code in self._profile.codes else ():
                    found.setdefault((code, id(finding.node)), (rule, finding))
            except NeedsLibcstError:
                raise
            except Exception as error:  # one broken rule must not cost the user the others
                self._result.errors.append(bug(code, error))
        return list(found.values())

    def _report(self, findings: list[tuple[Rule, Finding]]) -> None:
        """One mistake gives one finding: a DET5 rule replaces the DET1 finding that it explains."""
        replaced = {id(each.node) for rule, each in findings if rule.code.startswith("DET5")}
        for rule, finding in findings:
            span = self._span(finding.node)
            hidden = self._suppressions.hide(rule.code, self._rows_for_comments(span))
            observed = self._observed(rule, finding.node, span)
            if not hidden and not (rule.code.startswith("DET1") and id(finding.node) in replaced):
                described = self._described(rule, finding, span)
                self._result.diagnostics.append(replace(described, observed=observed))

    def _observed(self, rule: Rule, node: cst.CSTNode, span: Span) -> Observed | None:
        if not (run := self._profile.observed):
            return None
        statement = self._rows(self._statement_at(span.start))
        bearing = run.bearing_on(rule.code, self._rows(span), statement)
        # A rule about waits does not speak for a cast on its line, nor the reverse.
        self._claimed.update(
            each for each in bearing if (each.code == WIDENED) == (rule.code == WIDENED)
        )
        whole = self._rows(self._context.editor.span(node))  # a loop's header may call no torch
        return run.total(bearing, range(statement.start, max(statement.stop, whole.stop)))

    def _report_observed(self, run: FileObservations) -> None:
        """The waits and casts that the run saw on most steps, and no rule did."""
        for group in run.unexplained(self._claimed):
            first = group[0]
            if first.code not in self._profile.codes or not (span := self._code_on(first.row)):
                continue
            if not self._suppressions.hide(first.code, self._rows_for_comments(span)):
                rule, scope = all_rules()[first.code], first.function.replace("<module>", "")
                plain = self._diagnostic(rule, span, first.message, first.help, scope)
                observed = run.total(group, self._rows(span))
                self._result.diagnostics.append(replace(plain, observed=observed))

    def _rows(self, span: Span) -> range:
        first, last = (self._lines.location(offset).row for offset in span)
        return range(first, last + 1)

    def _code_on(self, row: int) -> Span | None:
        """A line without its indentation and its comment."""
        if row < 1 or not (line := self._lines.line(row)).strip():
            return None
        begin = self._lines.offset(Location(row, 1))
        start, end = begin + len(line) - len(line.lstrip()), begin + len(line)
        comments = (at for at, _ in self._context.editor.layout.comments if start < at < end)
        return Span(start, start + len(self._lines.text[start : next(comments, end)].rstrip()))

    def _described(self, rule: Rule, finding: Finding, span: Span) -> Diagnostic:
        plain = self._diagnostic(
            rule, span, finding.message, finding.help, self._scope(finding.node)
        )
        related = tuple(
            Related(link.path, Location(link.row, link.column), link.message)
            for link in finding.related
        )
        fix = None if self._file.problems else finding.fix or self._project_fix(rule, finding)
        if isinstance(fix, ProjectSuggestion):
            return replace(plain, related=related, project_fix=fix)
        return replace(plain, related=related, fix=self._suggestion(fix) if fix else None)

    def _project_fix(self, rule: Rule, finding: Finding) -> Fix | ProjectSuggestion | None:
        """One that stays within the file is an ordinary fix."""
        try:
            fix = finding.project_fix(self._files) if finding.project_fix else None
        except NeedsLibcstError:  # in another file, for all we know, so a new parse may not help
            return None
        except Exception as error:
            self._result.errors.append(bug(f"the fix for {rule.code}", error))
            return None
        edits = {path: each for path, each in fix.edits.items() if each} if fix else {}
        if fix is None or not edits:
            return None
        if edits.keys() == {self._filename}:
            return Fix(fix.message, edits[self._filename])
        scripts = {path: each.script for path, each in self._files.others.items() if each}
        if not isinstance(self._file.document, Script):
            return None
        scripts[self._filename] = self._file.document
        placed = {
            path: scripts[path].with_endings(_text_edits(edits[path], Lines(scripts[path].python)))
            for path in sorted(edits)
        }
        return ProjectSuggestion(fix.message, placed)

    def _span(self, node: cst.CSTNode) -> Span:
        """A loop is marked by its first line, not by all of its body."""
        editor = self._context.editor
        if isinstance(node, cst.For):
            return Span(editor.span(node).start, editor.outer_span(node.iter).end)
        return editor.span(node)

    def _statement_at(self, offset: int) -> Span:
        index = bisect_right(self._statements, offset, key=lambda each: each[0]) - 1
        return Span(*self._statements[index])

    def _rows_for_comments(self, span: Span) -> list[int]:
        """A formatter that splits a line leaves its comment at the end of the statement."""
        offsets = (*span, self._statement_at(span.start).end)
        first, last, final = (self._lines.location(offset).row for offset in offsets)
        return [*range(first, last + 1), final]

    def _scope(self, node: cst.CSTNode) -> str:
        around = (parent for _, parent in self._context.tree.lineage(node))
        names = [each.name.value for each in around if isinstance(each, _SCOPES)]
        return ".".join(reversed(names))

    def _report_unused_suppressions(self) -> None:
        for span, message, fix in self._suppressions.unused(self._profile.codes):
            rule = all_rules()[UNUSED_SUPPRESSION]
            plain = self._diagnostic(rule, span, message, fix.message.lower())
            self._result.diagnostics.append(replace(plain, fix=self._suggestion(fix)))

    def _diagnostic(
        self, rule: Rule, span: Span, message: str, help: str, scope: str = ""
    ) -> Diagnostic:
        start, end = map(self._lines.location, span)
        statement = self._lines.text[slice(*self._statement_at(span.start))]
        expression = self._lines.text[slice(*span)].removeprefix("#")
        return Diagnostic(
            code=rule.code,
            name=rule.name,
            severity=rule.severity,
            message=message,
            help=help,
            filename=self._filename,
            location=start,
            end_location=end,
            source_line=self._lines.line(start.row)[:_LONGEST_SOURCE_LINE],
            identity=Identity(scope, digest(statement), digest(expression)),
        )

    def _suggestion(self, fix: Fix) -> Suggestion:
        edits = _text_edits(fix.edits, self._lines)
        return Suggestion("safe" if fix.safe else "unsafe", fix.message, edits)


def _text_edits(edits: Iterable[Edit], lines: Lines) -> tuple[TextEdit, ...]:
    return tuple(
        TextEdit(lines.location(edit.start), lines.location(edit.end), edit.content)
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end))
    )
