"""`detlint bisect`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from detlint.cli import runtime_options as shared
from detlint.cli.verify import BeforeEach, NoRerun

Span = Annotated[
    str, typer.Argument(metavar="GOOD..BAD", help="Two commits; the first is the older.")
]


class BisectCommand(TyperCommand):
    """Options may follow the range too. The parser would end them at the first plain word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = (p for p in self.params if isinstance(p, TyperOption) and not p.is_flag)
        with_value = {name for option in options for name in option.opts}

        def end_of_options(at: int) -> int:
            while at < len(args) and args[at].startswith("-") and args[at] != "--":
                at += 1 + (args[at] in with_value)
            return at

        span = end_of_options(0)
        program = end_of_options(span + 1)
        if args[span : span + 1] != ["--"] and program <= len(args):
            args = [*args[:span], *args[span + 1 : program], args[span], *args[program:]]
        return super().parse_args(ctx, args)


def bisect(
    context: typer.Context,
    span: Span,
    program: shared.Program = None,
    as_module: shared.AsModule = False,
    output: shared.Output = None,
    compare: shared.Compare = shared.Compared.all,
    before_each: BeforeEach = None,
    no_rerun: NoRerun = False,
    max_steps: shared.MaxSteps = None,
    every: shared.Every = None,
    max_size: shared.MaxSize = shared.DEFAULT_MAX_SIZE,
    rtol: shared.Rtol = None,
    atol: shared.Atol = None,
    ignore_output: shared.IgnoreOutput = None,
    output_format: shared.VerdictOutputFormat = shared.VerdictFormat.full,
    html: shared.Html = None,
) -> None:
    """Find the first commit that changes a program's numbers, and the line that does it.

    Exits with 1 if there is one, 0 if both ends are identical, and 2 if that cannot be told.
    """
    from detlint.output.progress import TerminalProgress
    from detlint.runtime.compare.settings import checked_settings
    from detlint.runtime.launch.program import command_for
    from detlint.runtime.launch.revisions import bisect as bisection
    from detlint.runtime.launch.run import run_traced
    from detlint.runtime.launch.verify import Plan
    from detlint.runtime.record.options import SAMPLES_PER_SITE
    from detlint.runtime.store.folder import new_default_folder
    from detlint.runtime.store.reader import read_trace

    ends = bisection.ends_of(span)
    shared.check_page_is_writable(html, made_later=output)
    record = shared.Recorded.all
    plan = Plan(
        command=command_for(shared.program_words(program, as_module)),
        options=shared.recording_options(
            record, every, max_steps, max_size, SAMPLES_PER_SITE, None
        ),
        settings=checked_settings(
            compare.value, rtol=rtol, atol=atol, ignore_output=ignore_output or ()
        ),
        before_each=before_each,
        rerun=not no_rerun,
        folder=output or new_default_folder("bisect"),
    )
    report = bisection.bisect(ends, plan, TerminalProgress(), context.obj or run_traced)
    folders = [Path(run.trace) for run in report.runs]
    shared.print_verdict(report, output_format, html, lambda: list(map(read_trace, folders)))
