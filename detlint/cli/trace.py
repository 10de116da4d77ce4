"""`detlint trace`"""

import contextlib
import sys
from pathlib import Path

import typer

from detlint.cli import runtime_options as shared
from detlint.errors import DetlintError
from detlint.output.terminal import Painter, print_warning


def trace(
    context: typer.Context,
    program: shared.Program = None,
    as_module: shared.AsModule = False,
    output: shared.Output = None,
    max_steps: shared.MaxSteps = None,
    record: shared.Record = shared.Recorded.all,
    every: shared.Every = None,
    max_size: shared.MaxSize = shared.DEFAULT_MAX_SIZE,
    values: shared.Values = False,
    syncs: shared.Syncs = False,
    dump: shared.Dump = None,
) -> None:
    """Run a program, and record every draw with its call site.

    The program's input, output and exit status pass through. The summary goes to standard error.
    """
    from detlint.runtime.launch import signals
    from detlint.runtime.launch.program import command_for
    from detlint.runtime.launch.run import run_traced
    from detlint.runtime.store.folder import new_default_folder

    command = command_for(shared.program_words(program, as_module))
    samples = -1 if values else 0
    options = shared.recording_options(record, every, max_steps, max_size, samples, dump, syncs)
    folder = output or new_default_folder("trace")
    outcome = (context.obj or run_traced)(command, folder, options)
    # Whatever becomes of the summary, the status is the program's.
    with contextlib.suppress(OSError, KeyboardInterrupt):
        if outcome.unsealed:
            print_warning(f"{folder}: the trace could not be finished: {outcome.unsealed}")
        _print_summary(folder)
    signals.exit_like(outcome.status)


def _print_summary(folder: Path) -> None:
    from detlint.output.runtime_summary import summary_lines
    from detlint.runtime.compare.summary import summarise
    from detlint.runtime.store.reader import read_trace

    try:
        summary = summarise(read_trace(folder))
    except DetlintError as error:
        print_warning(str(error))
        return
    lines = summary_lines(summary, Painter.for_stream(sys.stderr), seedings=False)
    print("", *lines, sep="\n", file=sys.stderr)
