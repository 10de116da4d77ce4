"""Runs the selected rules on one text. The command, the fixer and the editor all come here."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.from_ast import Parsed, parse_bare
from detlint.analysis.syntax.from_ast_expressions import NeedsLibcstError
from detlint.analysis.syntax.lexing import logical_lines
from detlint.analysis.syntax.spans import Span
from detlint.lint import limits
from detlint.lint.diagnostic import Diagnostic, Identity, Location, Suggestion, TextEdit
from detlint.lint.documents import document_for
from detlint.lint.identity import digest
from detlint.lint.parsing import on_deep_stack, parse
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
    diagnostics: list[Diagnostic] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # our own failures, each naming the file
    readable: bool = True


def check_text(text: str, filename: str, profile: Profile) -> Checked:
    """`text` is Python, or a notebook's JSON if `filename` says so."""
    try:
        return on_deep_stack(lambda: _check_document(text, filename, profile))
    except UnreadableError as error:
        return unreadable(error, filename, profile, text)
    except MemoryError:
        return unreadable(limits.too_large("memory holds"), filename, profile)
    except Exception as error:
        return Checked(errors=[_bug(filename, "the check", error)], readable=False)


def unreadable(error: UnreadableError, filename: str, profile: Profile, text: str = "") -> Checked:
    rule, lines = all_rules()[UNREADABLE_FILE], Lines(text)
    start = min(error.location, lines.end) if text else error.location
    line = lines.line(start.row)
    diagnostic = Diagnostic(
        code=rule.code,
        name=rule.name,
        severity=rule.severity,
        message=str(error),
        help=error.help,
        filename=filename,
        location=start,
        end_location=Location(start.row, start.column + (start.column <= len(line))),
        source_line=line[:_LONGEST_SOURCE_LINE],
        identity=Identity("", "", ""),  # a file has at most one
    )
    return Checked([diagnostic] if rule.code in profile.codes else [], readable=False)


def _bug(filename: str, part: str, error: Exception) -> str:
    return f"{filename}: {part} failed, which is a bug in detlint: {error!r}"


def _check_document(text: str, filename: str, profile: Profile) -> Checked:
    document = document_for(text, filename)
    try:
        checked = _check_module(document.python, filename, profile)
    except UnreadableError as error:
        checked = unreadable(error, filename, profile, document.python)
    placed = map(document.placed, checked.diagnostics)
    checked.diagnostics = sorted(placed, key=lambda diagnostic: diagnostic.sort_key)
    return checked


def _check_module(text: str, filename: str, profile: Profile) -> Checked:
    limits.enforce_size(text)
    statements = logical_lines(text)
    limits.enforce_nesting(text, statements)
    with suppress(NeedsLibcstError):
        return _ModuleCheck(parse_bare(text), statements, filename, profile).run()
    return _ModuleCheck(Parsed(parse(text), text), statements, filename, profile).run()


class _ModuleCheck:
    def __init__(
        self, parsed: Parsed, statements: list[tuple[int, int]], filename: str, profile: Profile
    ) -> None:
        self._statements = statements
        self._filename, self._profile, self._lines = filename, profile, Lines(parsed.text)
        self._context = Context(parsed, profile.options)
        self._suppressions = Suppressions(self._context.editor, self._lines)
        self._result = Checked()

    def run(self) -> Checked:
        self._report(self._findings())
        if UNUSED_SUPPRESSION in self._profile.codes and not self._result.errors:
            self._report_unused_suppressions()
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
                self._result.errors.append(_bug(self._filename, code, error))
        return list(found.values())

    def _report(self, findings: list[tuple[Rule, Finding]]) -> None:
        """One mistake gives one finding: a DET5 rule replaces the DET1 finding that it explains."""
        plain = {
            id(each.node): rule.code for rule, each in findings if rule.code.startswith("DET1")
        }
        replaced = {id(each.node) for rule, each in findings if rule.code.startswith("DET5")}
        for rule, finding in findings:
            key, span = id(finding.node), self._span(finding.node)
            codes = {rule.code, *([plain[key]] if key in plain and key in replaced else [])}
            hidden = self._suppressions.hide(codes, self._rows_for_comments(span))
            if not hidden and not (rule.code.startswith("DET1") and key in replaced):
                scope = self._scope(finding.node)
                self._add(rule, span, finding.message, finding.help, finding.fix, scope)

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
            self._add(all_rules()[UNUSED_SUPPRESSION], span, message, fix.message.lower(), fix)

    def _add(
        self, rule: Rule, span: Span, message: str, help: str, fix: Fix | None, scope: str = ""
    ) -> None:
        start, end = map(self._lines.location, span)
        statement = self._lines.text[slice(*self._statement_at(span.start))]
        expression = self._lines.text[slice(*span)].removeprefix("#")
        self._result.diagnostics.append(
            Diagnostic(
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
                fix=self._suggestion(fix) if fix else None,
            )
        )

    def _suggestion(self, fix: Fix) -> Suggestion:
        edits = (
            TextEdit(self._lines.location(edit.start), self._lines.location(edit.end), edit.content)
            for edit in sorted(fix.edits, key=lambda edit: (edit.start, edit.end))
        )
        return Suggestion("safe" if fix.safe else "unsafe", fix.message, tuple(edits))
