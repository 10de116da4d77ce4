"""The options that several runtime commands take, and the printing of a verdict."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from detlint.errors import DetlintError
from detlint.output.terminal import Painter

if TYPE_CHECKING:
    from detlint.runtime.compare.report import Report
    from detlint.runtime.record.options import Options
    from detlint.runtime.store.trace import Trace


class Format(str, Enum):
    full = "full"
    json = "json"


class VerdictFormat(str, Enum):
    full = "full"
    json = "json"
    github = "github"


class Recorded(str, Enum):
    all = "all"
    draws = "draws"


class Compared(str, Enum):
    all = "all"
    draws = "draws"
    results = "results"


Program = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PROGRAM",
        help="`script.py ARGS`, `-m module ARGS`, or `-- any command`.",
        show_default=False,
    ),
]
# A flag, so that the module's name is the program's first word and what follows is not ours.
AsModule = Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="Write here, not beneath .detlint/."),
]
MaxSteps = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="End the program after N steps.")
]
Record = Annotated[Recorded, typer.Option(help="`draws` leaves batches, losses and weights out.")]
Every = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Hash the weights every N steps: 1, or 8 for a large model."
    ),
]
MaxSize = Annotated[
    str, typer.Option(metavar="SIZE", help="Stop recording at this size; the program goes on.")
]
Values = Annotated[bool, typer.Option("--values", help="Keep the first values of every draw.")]
Syncs = Annotated[
    bool, typer.Option("--syncs", help="Count waits for the device, and transfers, by line.")
]
OutputFormat = Annotated[Format, typer.Option(help="How to print the answer.")]
VerdictOutputFormat = Annotated[
    VerdictFormat, typer.Option(help="How to print the answer. `github` also marks the line.")
]
Compare = Annotated[
    Compared, typer.Option(help="`results` is for variants: it ignores work that only one does.")
]
StepOffset = Annotated[
    int, typer.Option(min=0, metavar="N", help="The second run resumed at step N of the first.")
]
Html = Annotated[
    Path | None,
    typer.Option(metavar="FILE", dir_okay=False, help="Also write one self-contained page."),
]
Dump = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN",
        help="Save the outputs and gradients of these modules: 'blocks.*', '*', or a class's name. "
        "May be repeated.",
    ),
]
Filter = Annotated[
    str | None, typer.Option(metavar="REGEX", help="Compare only the dumps whose names match.")
]
StartStep = Annotated[int, typer.Option(min=0, metavar="N", help="Compare dumps from this step.")]
EndStep = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Compare dumps through this step.")
]
Rtol = Annotated[
    float | None, typer.Option(metavar="X", help="Accept this relative error in dumps and losses.")
]
Atol = Annotated[
    float | None, typer.Option(metavar="X", help="Accept this absolute error in dumps and losses.")
]
Threshold = Annotated[
    float | None, typer.Option(metavar="X", help="Or accept a rel_diff up to this, which is lax.")
]
IgnoreOutput = Annotated[
    list[str] | None,
    typer.Option(
        metavar="REGEX",
        help="Excuse a written file by its path, or a line by its text. May be repeated.",
    ),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Set nothing else aside: times, paths and the like count.")
]

DEFAULT_MAX_SIZE = "4GB"
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", re.IGNORECASE)


def recording_options(
    record: Recorded,
    every: int | None,
    max_steps: int | None,
    max_size: str,
    samples: int,
    dump: list[str] | None,
    syncs: bool = False,
) -> "Options":
    from detlint.runtime.record.options import Options

    if dump and record is Recorded.draws:
        raise DetlintError("--dump saves results, which --record draws leaves out")
    size = _SIZE.fullmatch(max_size.strip())
    if size is None:
        raise DetlintError(f"--max-size {max_size}: not a size such as 500MB or 2GB")
    unit = (1024 if size[3] else 1000) ** " kmgt".index(size[2].lower() or " ")
    return Options(
        results=record is Recorded.all,
        every=every or 1,
        spaced=every is None,
        samples=samples,
        dump=tuple(dump or ()),
        syncs=syncs,
        max_steps=max_steps,
        max_bytes=int(float(size[1]) * unit),
    )


def program_words(program: list[str] | None, as_module: bool) -> list[str]:
    return ["-m"] * as_module + (program or [])


def check_page_is_writable(html: Path | None, made_later: Path | None = None) -> None:
    """Before a job of hours has run, not after. An older page is left as it is."""
    if html is None or (made_later and html.parent == made_later and not made_later.exists()):
        return
    try:
        if not html.exists():
            html.touch()
            html.resolve().unlink()
        elif html.is_file():  # not a pipe, whose reader would take the closing for the end
            html.open("ab").close()
    except FileNotFoundError:
        raise DetlintError(f"--html {html}: there is no folder {html.parent}") from None
    except OSError as error:
        raise DetlintError(f"--html {html}: cannot write here: {error.strerror}") from None


def print_lines(lines: Iterable[str]) -> None:
    """A reader that leaves early, as `head` does, changes neither the page nor the status."""
    with contextlib.suppress(BrokenPipeError):
        for line in lines:
            print(line)


def print_verdict(
    report: "Report",
    output_format: VerdictFormat,
    html: Path | None,
    traces: Callable[[], Sequence["Trace"]],
) -> NoReturn:
    from detlint.output.runtime_json import report_json
    from detlint.output.runtime_report import report_lines

    if output_format.value == "json":
        print_lines([json.dumps(report_json(report), indent=2)])
    elif output_format.value == "github":
        from detlint.output.runtime_github import github_lines

        print_lines(github_lines(report))
    elif report.repairs and report.repairs.files and not report.repairs.is_written:
        from detlint.output import patches

        with contextlib.suppress(BrokenPipeError):  # only the patch goes to standard output
            patches.print_all(report.repairs.files)
        print(*report_lines(report, Painter.for_stream(sys.stderr)), sep="\n", file=sys.stderr)
    else:
        print_lines(report_lines(report, Painter.for_stream(sys.stdout)))
    if html:
        from detlint.output.html_report import write_comparison

        write_comparison(html, report, traces())
    if report.repairs and report.repairs.failure:
        raise typer.Exit(2)
    raise typer.Exit({"identical": 0, "diverged": 1, "inconclusive": 2}[report.verdict])
