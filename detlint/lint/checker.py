"""Runs the selected rules on one text. The command, the fixer and the editor all come here."""

from dataclasses import dataclass, field

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.positions import Span
from detlint.lint.diagnostic import Diagnostic, Location, Suggestion, TextEdit
from detlint.lint.parsing import on_deep_stack, parse
from detlint.lint.selection import UNREADABLE_FILE, UNUSED_SUPPRESSION
from detlint.lint.settings import Profile
from detlint.lint.source import Lines, UnreadableError, with_plain_newlines
from detlint.lint.suppressions import Suppressions
from detlint.rule import Finding, Fix, Rule
from detlint.rules import all_rules


@dataclass
class Checked:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # our own failures, each naming the file
    readable: bool = True


def check_text(text: str, filename: str, profile: Profile) -> Checked:
    try:
        return on_deep_stack(lambda: _FileCheck(text, filename, profile).run())
    except UnreadableError as error:
        return unreadable(error, filename, profile, Lines(text).line(error.location.row))


def unreadable(error: UnreadableError, filename: str, profile: Profile, line: str = "") -> Checked:
    rule, start = all_rules()[UNREADABLE_FILE], error.location
    end = Location(start.row, start.column + (start.column <= len(line)))
    diagnostic = Diagnostic(
        rule.code, rule.name, rule.severity, str(error), error.help, filename, start, end, line
    )
    return Checked([diagnostic] if rule.code in profile.codes else [], readable=False)


class _FileCheck:
    def __init__(self, text: str, filename: str, profile: Profile) -> None:
        plain = with_plain_newlines(text)
        self._filename, self._profile = filename, profile
        self._saved_lines, self._lines = Lines(text), Lines(plain)
        self._context = Context(parse(plain), plain, profile.options)
        self._suppressions = Suppressions(self._context.editor, self._lines)
        self._result = Checked()

    def run(self) -> Checked:
        self._report(self._findings())
        if UNUSED_SUPPRESSION in self._profile.codes and not self._result.errors:
            self._report_unused_suppressions()
        self._result.diagnostics.sort(key=lambda diagnostic: diagnostic.sort_key)
        return self._result

    def _findings(self) -> list[tuple[Rule, Finding]]:
        found: dict[tuple[str, int], tuple[Rule, Finding]] = {}
        for code, rule in all_rules().items():
            try:
                for finding in rule.check(self._context) if code in self._profile.codes else ():
                    found.setdefault((code, id(finding.node)), (rule, finding))
            except Exception as error:  # one broken rule must not cost the user the others
                self._result.errors.append(
                    f"{self._filename}: {code} failed, which is a bug in detlint: {error!r}"
                )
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
            first, last = (self._lines.location(offset).row for offset in span)
            hidden = self._suppressions.hide(codes, range(first, last + 1))
            if not hidden and not (rule.code.startswith("DET1") and key in replaced):
                self._add(rule, span, finding.message, finding.help, finding.fix)

    def _span(self, node: cst.CSTNode) -> Span:
        """A loop is marked by its first line, not by all of its body."""
        editor = self._context.editor
        if isinstance(node, cst.For):
            return Span(editor.span(node).start, editor.outer_span(node.iter).end)
        return editor.span(node)

    def _report_unused_suppressions(self) -> None:
        for span, entries, fix in self._suppressions.unused(self._profile.codes):
            what = f"no {' or '.join(entries)} finding" if entries else "no finding"
            message = f"this line has {what} to ignore, so the comment could hide a future one"
            self._add(all_rules()[UNUSED_SUPPRESSION], span, message, fix.message.lower(), fix)

    def _add(self, rule: Rule, span: Span, message: str, help: str, fix: Fix | None) -> None:
        start, end = map(self._lines.location, span)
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
                source_line=self._lines.line(start.row),
                fix=self._suggestion(fix) if fix else None,
            )
        )

    def _suggestion(self, fix: Fix) -> Suggestion:
        edits = []
        for edit in sorted(fix.edits, key=lambda edit: (edit.start, edit.end)):
            start, end = self._lines.location(edit.start), self._lines.location(edit.end)
            content = edit.content.replace("\n", self._saved_lines.ending(start.row))
            edits.append(TextEdit(start, end, content))
        return Suggestion("safe" if fix.safe else "unsafe", fix.message, tuple(edits))
