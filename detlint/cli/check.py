"""`detlint check`."""

import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from detlint.output.terminal import Painter, plural, print_error

if TYPE_CHECKING:
    from detlint.lint.runner import FileResult


class Format(str, Enum):
    FULL = "full"
    CONCISE = "concise"
    JSON = "json"


class Level(str, Enum):
    WARNING = "warning"
    ERROR = "error"


Codes = list[str] | None


def check(
    paths: Annotated[list[Path] | None, Argument(help="Files and folders. [default: .]")] = None,
    fix: Annotated[bool, Option("--fix", help="Apply the fixes that change no value.")] = False,
    unsafe_fixes: Annotated[
        bool, Option("--unsafe-fixes", help="Include the fixes that may change results.")
    ] = False,
    diff: Annotated[bool, Option("--diff", help="Print the fixes; change no file.")] = False,
    select: Annotated[Codes, Option(metavar="CODES", help="Run only these: DET1,DET201.")] = None,
    extend_select: Annotated[Codes, Option(metavar="CODES", help="Run these too.")] = None,
    ignore: Annotated[Codes, Option(metavar="CODES", help="Do not run these.")] = None,
    fail_on: Annotated[Level, Option(help="The lowest level that exits 1.")] = Level.WARNING,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit 0 despite findings.")] = False,
    output_format: Annotated[Format, Option(help="How to print the findings.")] = Format.FULL,
    isolated: Annotated[bool, Option("--isolated", help="Read no settings file.")] = False,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor write it.")] = False,
    force_exclude: Annotated[
        bool, Option("--force-exclude", help="Apply excludes to the paths named here too.")
    ] = False,
    jobs: Annotated[int | None, Option(min=1, help="Processes. [default: all cores]")] = None,
) -> None:
    """Find unseeded draws, host syncs and wasteful transfers, without running the code."""
    from detlint.lint.discovery import Discovery
    from detlint.lint.runner import Mode, RunOptions, run
    from detlint.lint.settings import Overrides, SettingsFinder

    chosen = _split(select) if select else None
    finder = SettingsFinder(
        Overrides(chosen, _split(extend_select), _split(ignore), isolated, force_exclude)
    )
    discovery = Discovery(finder)
    files = discovery.files(paths or [Path()])
    mode = Mode.DIFF if diff else Mode.FIX if fix else Mode.CHECK
    results = run(files, finder, RunOptions(mode, unsafe_fixes, not no_cache, jobs))

    errors = [*discovery.errors, *(error for result in results for error in result.errors)]
    if diff:
        failed = _print_diffs(results)
    else:
        _print_findings(results, output_format, unsafe_fixes, complete=not errors)
        levels = {each.severity for result in results for each in result.diagnostics}
        failed = bool(levels & {"error", fail_on.value})
    for error in errors:
        print_error(error)
    raise typer.Exit(2 if errors else int(failed and not exit_zero))


def _split(given: Codes) -> list[str]:
    return [code for each in given or () for code in each.split(",") if code.strip()]


def _print_findings(
    results: "list[FileResult]", output_format: Format, unsafe_fixes: bool, *, complete: bool
) -> None:
    from detlint.output import findings

    diagnostics = [each for result in results for each in result.diagnostics]
    if output_format is Format.JSON:
        print(findings.as_json(diagnostics))
        return
    paint = Painter.for_stream(sys.stdout)
    render = findings.full if output_format is Format.FULL else findings.concise
    for diagnostic in diagnostics:
        print(render(diagnostic, paint))
    fixed = sum(result.fixed for result in results)
    if diagnostics or fixed or complete:
        print(
            findings.summary(
                diagnostics, files=len(results), fixed=fixed, unsafe_fixes=unsafe_fixes
            )
        )


def _print_diffs(results: "list[FileResult]") -> bool:
    """Returns whether anything would change, or could not be read."""
    from detlint.lint.selection import UNREADABLE_FILE
    from detlint.output import findings

    paint = Painter.for_stream(sys.stdout) if sys.stdout.isatty() else None
    for result in results:
        if result.change:
            sys.stdout.writelines(findings.unified_diff(result.filename, *result.change, paint))
    skipped = [d for result in results for d in result.diagnostics if d.code == UNREADABLE_FILE]
    for diagnostic in skipped:
        print(findings.concise(diagnostic, Painter.for_stream(sys.stderr)), file=sys.stderr)
    fixed = sum(result.fixed for result in results)
    print(f"Would fix {plural(fixed, 'finding')}.", file=sys.stderr)
    return bool(fixed or skipped)
