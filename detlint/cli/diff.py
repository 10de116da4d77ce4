"""`detlint diff`"""

from pathlib import Path
from typing import Annotated

import typer

from detlint.cli import runtime_options as shared


def diff(
    first: Annotated[
        Path, typer.Argument(metavar="A", help="A trace, a checkpoint, or SGLang's dumps.")
    ],
    second: Annotated[Path, typer.Argument(metavar="B", help="What to compare it with.")],
    compare: shared.Compare = shared.Compared.all,
    step_offset: shared.StepOffset = 0,
    filter: shared.Filter = None,
    start_step: shared.StartStep = 0,
    end_step: shared.EndStep = None,
    rtol: shared.Rtol = None,
    atol: shared.Atol = None,
    threshold: shared.Threshold = None,
    ignore_output: shared.IgnoreOutput = None,
    strict: shared.Strict = False,
    output_format: shared.VerdictOutputFormat = shared.VerdictFormat.full,
    html: shared.Html = None,
) -> None:
    """Compare two traces, checkpoints or dump folders, and say where they part.

    Exits with 0 if they are identical, 1 if they diverge, and 2 if that cannot be told.
    """
    from detlint.runtime.compare.settings import checked_settings
    from detlint.runtime.compare.stored import compare_stored

    selection = (filter, start_step, end_step)
    settings = checked_settings(
        compare.value,
        step_offset,
        *selection,
        rtol,
        atol,
        threshold,
        ignore_output or (),
        strict,
    )
    shared.check_page_is_writable(html)
    report, traces = compare_stored(first, second, settings)
    shared.print_verdict(report, output_format, html, lambda: traces)
