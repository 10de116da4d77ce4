"""`detlint diff`"""

from pathlib import Path
from typing import Annotated

import typer

from detlint.cli import runtime_options as shared


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="A trace's folder.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The trace to compare it with.")],
    compare: shared.Compare = shared.Compared.all,
    step_offset: shared.StepOffset = 0,
    output_format: shared.OutputFormat = shared.Format.full,
) -> None:
    """Compare two stored traces, and name the line where they part.

    Exits with 0 if they are identical, 1 if they diverge, and 2 if that cannot be told.
    """
    from detlint.runtime.compare.settings import Settings
    from detlint.runtime.compare.verdict import compare_runs
    from detlint.runtime.store.reader import read_trace

    traces = [read_trace(first), read_trace(second)]
    shared.print_verdict(compare_runs(traces, Settings(compare.value, step_offset)), output_format)
