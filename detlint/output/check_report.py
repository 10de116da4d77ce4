"""Prints the outcome of `check` in the form that was asked for."""

import sys
from typing import TextIO

from detlint.lint.diagnostic import Diagnostic
from detlint.lint.runner import Run
from detlint.lint.selection import UNREADABLE_FILE
from detlint.lint.settings import display_name
from detlint.output import findings, totals
from detlint.output.terminal import Painter, plural, print_warning


def print_findings(
    run: Run,
    stream: TextIO,
    *,
    output_format: str,
    statistics: bool,
    unsafe_fixes: bool,
) -> None:
    diagnostics = [each for result in run.results for each in result.diagnostics]
    paint = Painter.for_stream(stream)
    match output_format:
        case "json":
            lines = [(totals.statistics_as_json if statistics else findings.as_json)(diagnostics)]
        case "sarif" | "gitlab" | "github":
            lines = _for_ci(output_format, diagnostics, run)
        case _:
            if statistics:
                lines = totals.statistics(diagnostics, paint)
            elif output_format == "full":
                lines = findings.full_report(diagnostics, paint)
            else:
                lines = [findings.concise(each, paint) for each in diagnostics]
            if lines or not run.errors or any(result.fixed for result in run.results):
                lines.append(totals.summary(run, unsafe_fixes=unsafe_fixes))
    stream.writelines(f"{line}\n" for line in lines)


def _for_ci(output_format: str, diagnostics: list[Diagnostic], run: Run) -> list[str]:
    from detlint.output import ci_reports

    if output_format == "sarif":
        if cut := ci_reports.cut_from_sarif(diagnostics):
            print_warning(cut)
        return [ci_reports.sarif(diagnostics, run.errors, [*run.warnings, *filter(None, [cut])])]
    if output_format == "gitlab":
        return [ci_reports.gitlab(diagnostics)]
    return ci_reports.github(diagnostics)


def print_diffs(run: Run) -> None:
    """Only the patch goes to standard output."""
    from detlint.output import patches

    results = run.results
    patches.print_all(sorted((display_name(c.path), c.old, c.new) for c in run.changes))
    for diagnostic in (each for result in results for each in result.diagnostics):
        if diagnostic.code == UNREADABLE_FILE:
            print(findings.concise(diagnostic, Painter.for_stream(sys.stderr)), file=sys.stderr)
    fixed = sum(result.fixed for result in results)
    print(f"Would fix {plural(fixed, 'finding')}.", file=sys.stderr)
