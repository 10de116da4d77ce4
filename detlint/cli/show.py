"""`detlint show`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from detlint.cli import runtime_options as shared
from detlint.output.terminal import Painter


def show(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="A trace's folder.")],
    events: Annotated[bool, typer.Option("--events", help="List every event too.")] = False,
    output_format: shared.OutputFormat = shared.Format.full,
    html: shared.Html = None,
) -> None:
    """Print a trace's draws by call site, its seedings and its hazards.

    Exits with 1 if there is a hazard.
    """
    from detlint.output import event_lines, runtime_json, runtime_summary
    from detlint.runtime.compare import summary
    from detlint.runtime.compare.listing import listed_events
    from detlint.runtime.store.reader import read_trace

    shared.check_page_is_writable(html)
    found = summary.summarise(read_trace(trace))
    listed = listed_events(found.trace) if events else ()
    if output_format is not shared.Format.json:
        paint = Painter.for_stream(sys.stdout)
        shared.print_lines(event_lines.in_batches(event_lines.text_lines(listed)))
        shared.print_lines(runtime_summary.summary_lines(found, paint, seedings=True))
    elif events:
        lines = event_lines.json_lines(runtime_json.summary_json(found), listed)
        shared.print_lines(event_lines.in_batches(lines))
    else:
        shared.print_lines([json.dumps(runtime_json.summary_json(found), indent=2)])
    if html:
        from detlint.output.html_report import write_summary

        write_summary(html, found)
    raise typer.Exit(1 if found.hazards else 0 if found.trace.processes else 2)
