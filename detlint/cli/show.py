"""`detlint show`"""

import json
import sys
from collections.abc import Iterable, Iterator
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
        shared.print_lines(_json_lines(content, map(runtime_json.event_json, listed), events))
    else:
        paint = Painter.for_stream(sys.stdout)
        shared.print_lines(runtime_summary.event_line(event, paint) for event in listed)
        shared.print_lines(runtime_summary.summary_lines(found, paint, seedings=True))
    if html:
        from detlint.output.html_report import write_summary

        write_summary(html, found.trace)
    raise typer.Exit(1 if found.hazards else 0 if found.trace.processes else 2)


def _json_lines(content: object, events: Iterable[object], with_events: bool) -> Iterator[str]:
    """An event at a time, since there may be millions."""
    text = json.dumps(content, indent=2)
    if not with_events:
        yield text
        return
    line = text.removesuffix("\n}") + ',\n  "events": ['
    separator = ""
    for event in events:
        yield line + separator
        line, separator = f"    {json.dumps(event)}", ","
    yield line + "\n  ]\n}"
