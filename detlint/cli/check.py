"""`detlint check`."""

import sys
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from detlint.cli.explain import complete_code
from detlint.errors import DetlintError
from detlint.output.terminal import plural, print_error, print_warning, printable

if TYPE_CHECKING:
    from detlint.lint.baseline import Baseline
    from detlint.lint.runner import FileResult, Run, RunOptions
    from detlint.lint.settings import SettingsFinder

_STDIN = Path("-")


class Format(str, Enum):
    """The values of `--output-format`."""

    FULL = "full"
    CONCISE = "concise"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    GITLAB = "gitlab"


class Level(str, Enum):
    """The values of `--fail-on`."""

    WARNING = "warning"
    ERROR = "error"


Codes = list[str] | None


def _codes(help: str) -> object:
    return Option(metavar="CODES", help=help, autocompletion=complete_code)


def _file(help: str) -> object:
    return Option(metavar="FILE", help=help, readable=False)


def check(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Files and folders, or - for stdin. [default: .]", readable=False),
    ] = None,
    fix: Annotated[bool, Option("--fix", help="Apply the fixes that change no value.")] = False,
    unsafe_fixes: Annotated[
        bool, Option("--unsafe-fixes", help="Include the fixes that may change results.")
    ] = False,
    diff: Annotated[bool, Option("--diff", help="Print the fixes; change no file.")] = False,
    select: Annotated[Codes, _codes("Run only these rules: DET1,DET201.")] = None,
    extend_select: Annotated[Codes, _codes("Run these rules too.")] = None,
    ignore: Annotated[Codes, _codes("Do not run these rules.")] = None,
    fail_on: Annotated[Level, Option(help="The lowest level that exits 1.")] = Level.WARNING,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit 0 despite findings.")] = False,
    output_format: Annotated[Format, Option(help="How to print the findings.")] = Format.FULL,
    statistics: Annotated[bool, Option("--statistics", help="Count findings by rule.")] = False,
    baseline: Annotated[Path | None, _file("Report only the findings that it lacks.")] = None,
    update_baseline: Annotated[
        bool, Option("--update-baseline", help="Write today's findings to the baseline.")
    ] = False,
    trace: Annotated[
        Path | None,
        Option(metavar="DIR", help="Join the counts of `trace --syncs`.", readable=False),
    ] = None,
    isolated: Annotated[bool, Option("--isolated", help="Read no settings file.")] = False,
    no_cache: Annotated[bool, Option("--no-cache", help="Read and write no cache.")] = False,
    force_exclude: Annotated[
        bool, Option("--force-exclude", help="Apply excludes to the paths named here too.")
    ] = False,
    stdin_filename: Annotated[Path | None, _file("Check stdin as if it were this file.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="Processes. [default: all cores]")] = None,
) -> NoReturn:
    """Find unseeded draws, host syncs and wasteful transfers, without running the code."""
    from detlint.lint.baseline import Baseline
    from detlint.lint.runner import Mode, RunOptions, run
    from detlint.lint.settings import Overrides, SettingsFinder
    from detlint.output.check_report import print_diffs, print_findings

    piped = stdin_filename or (_STDIN if paths and _STDIN in paths else None)
    formatted = output_format not in (Format.FULL, Format.CONCISE)
    _reject(
        {
            "standard input cannot be checked together with paths": piped
            and set(paths or ()) - {_STDIN},
            "--update-baseline needs --baseline FILE": update_baseline and not baseline,
            "--update-baseline only writes the baseline, from files: run it on its own": (
                update_baseline and (fix or diff or statistics or formatted or piped)
            ),
            "--diff prints a patch, so it takes no other format": diff
            and (statistics or formatted),
            "--trace is of the files as they ran, so fix them in a command of its own": trace
            and (fix or diff),
            "--statistics prints text or json": (
                statistics and formatted and output_format is not Format.JSON
            ),
        }
    )
    chosen = _split(select) if select else None
    finder = SettingsFinder(
        Overrides(chosen, _split(extend_select), _split(ignore), isolated, force_exclude)
    )
    known = Baseline(baseline, must_exist=not update_baseline) if baseline else None
    mode = Mode.DIFF if diff else Mode.FIX if fix else Mode.CHECK
    options = RunOptions(mode, unsafe_fixes, not no_cache, jobs, None if update_baseline else known)
    if trace:
        from detlint.diagnose.observed import ObservedRun  # it needs NumPy

        traced = ObservedRun(trace)
        options = replace(options, observed=traced.of_file)
    if piped:
        outcome = _check_stdin(piped, finder, options)
    else:
        outcome = run(paths or [Path()], finder, options)
    if trace:
        outcome.warnings += traced.warnings()
    results, errors = outcome.results, outcome.errors

    with suppress(BrokenPipeError):  # `| head` changes no verdict
        if known and update_baseline:
            _update(known, results)
        elif diff:
            print_diffs(outcome)
        else:
            print_findings(
                outcome,
                sys.stderr if piped and fix else sys.stdout,
                output_format=output_format.value,
                statistics=statistics,
                unsafe_fixes=unsafe_fixes,
            )
        sys.stdout.flush()
    for warning in outcome.warnings:
        print_warning(warning)
    for error in errors:
        print_error(error)
    failed = _fails(results, fail_on, diff=diff) and not (exit_zero or update_baseline)
    raise typer.Exit(2 if errors else int(failed))


def _reject(conflicts: dict[str, object]) -> None:
    for message, applies in conflicts.items():
        if applies:
            raise DetlintError(message)


def _split(given: Codes) -> list[str]:
    """An empty value stays, to be refused: `--select "$UNSET"` must not pass everything."""
    return [code for each in given or () for code in each.strip(", ").split(",")]


def _check_stdin(path: Path, finder: "SettingsFinder", options: "RunOptions") -> "Run":
    """With `--fix` it is a filter: the whole file goes to standard output, fixed or not."""
    from detlint.lint.runner import Mode, Run, run_on_content

    content = sys.stdin.buffer.read() if sys.stdin else b""
    outcome = Run()
    try:
        if not finder.excludes(path, forced_only=True):
            outcome = run_on_content(path, content, finder, options)
    finally:
        if options.mode is Mode.FIX:
            sys.stdout.buffer.write(outcome.changes[0].new if outcome.changes else content)
    return outcome


def _update(baseline: "Baseline", results: "list[FileResult]") -> None:
    from detlint.lint.baseline import FileFindings

    count = baseline.update([FileFindings(r.path, r.codes, r.diagnostics) for r in results])
    print(f"{printable(baseline.name)} now holds {plural(count, 'finding')}.")


def _fails(results: "list[FileResult]", fail_on: Level, *, diff: bool) -> bool:
    from detlint.lint.selection import UNREADABLE_FILE

    diagnostics = [each for result in results for each in result.diagnostics]
    if diff:
        unread = any(each.code == UNREADABLE_FILE for each in diagnostics)
        return unread or any(result.fixed for result in results)
    return any(each.severity in ("error", fail_on.value) for each in diagnostics)
