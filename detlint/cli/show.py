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
    from detlint.output import runtime_json, runtime_summary
    from detlint.runtime.compare import summary
    from detlint.runtime.store.reader import read_trace

    shared.check_page_is_writable(html)
    found = summary.summarise(read_trace(trace))
    listed = summary.events(found.trace) if events else iter(())
    if output_format is shared.Format.json:
        content = runtime_json.summary_json(found)
        if events:
            content["events"] = [runtime_json.event_json(event) for event in listed]
        print(json.dumps(content, indent=2))
    else:
        paint = Painter.for_stream(sys.stdout)
        for event in listed:
            print(runtime_summary.event_line(event, paint))
        print("\n".join(runtime_summary.summary_lines(found, paint, seedings=True)))
    if html:
        from detlint.output.html_report import write_summary

        write_summary(html, found.trace)
    raise typer.Exit(1 if found.hazards else 0 if found.trace.processes else 2)
