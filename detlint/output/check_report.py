"""Prints the outcome of `check` in the form that was asked for."""

import sys
from typing import TextIO

from detlint.lint.diagnostic import Diagnostic
from detlint.lint.runner import FileResult
from detlint.lint.selection import UNREADABLE_FILE
from detlint.output import findings, totals
from detlint.output.terminal import Painter, plural


def print_findings(
    results: list[FileResult],
    errors: list[str],
    stream: TextIO,
    *,
    output_format: str,
    statistics: bool,
    unsafe_fixes: bool,
) -> None:
    diagnostics = [each for result in results for each in result.diagnostics]
    paint = Painter.for_stream(stream)
    match output_format:
        case "json":
            lines = [(totals.statistics_as_json if statistics else findings.as_json)(diagnostics)]
        case "sarif" | "gitlab" | "github":
            lines = _for_ci(output_format, diagnostics, errors)
        case _:
            render = findings.full if output_format == "full" else findings.concise
            if statistics:
                lines = totals.statistics(diagnostics, paint)
            else:
                lines = [render(each, paint) for each in diagnostics]
            if lines or not errors or any(result.fixed for result in results):
                lines.append(totals.summary(results, unsafe_fixes=unsafe_fixes))
    stream.writelines(f"{line}\n" for line in lines)


def _for_ci(output_format: str, diagnostics: list[Diagnostic], errors: list[str]) -> list[str]:
    from detlint.output import ci_reports

    if output_format == "sarif":
        return [ci_reports.sarif(diagnostics, errors)]
    if output_format == "gitlab":
        return [ci_reports.gitlab(diagnostics)]
    return ci_reports.github(diagnostics)


def print_diffs(results: list[FileResult]) -> None:
    """Only the patch goes to standard output."""
    from detlint.output import patches

    for result in results:
        if result.change and sys.stdout.isatty():
            paint = Painter.for_stream(sys.stdout)
            print(*patches.for_terminal(result.filename, *result.change, paint), sep="\n")
        elif result.change:
            sys.stdout.buffer.write(patches.exact(result.filename, *result.change))
    sys.stdout.flush()
    for diagnostic in (each for result in results for each in result.diagnostics):
        if diagnostic.code == UNREADABLE_FILE:
            print(findings.concise(diagnostic, Painter.for_stream(sys.stderr)), file=sys.stderr)
    fixed = sum(result.fixed for result in results)
    print(f"Would fix {plural(fixed, 'finding')}.", file=sys.stderr)
