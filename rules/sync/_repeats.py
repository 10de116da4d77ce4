"""Keeps a line that waits several times in one way to one finding."""

from collections.abc import Iterable, Iterator

from detlint.analysis.context import Context
from detlint.rule import Finding


def once_per_line(findings: Iterable[Finding], context: Context) -> Iterator[Finding]:
    """Those that have a fix all stay, since each fix mends one wait."""
    reported: set[tuple[int, str]] = set()
    for finding in findings:
        key = context.editor.row(finding.node), finding.message
        if finding.fix or key not in reported:
            reported.add(key)
            yield finding
