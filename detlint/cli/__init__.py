"""The `detlint` command. Each subcommand imports its machinery only when it runs."""

import gc
import io
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from detlint import __version__
from detlint.cli import check, explain, runtime_commands, server, shortcut
from detlint.errors import DetlintError
from detlint.output.terminal import print_error

if TYPE_CHECKING:
    from detlint.runtime.launch.run import Runner

app = typer.Typer(
    name="detlint",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"detlint {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the line that makes a PyTorch run irreproducible, or keeps its GPU waiting."""


app.command()(check.check)
app.command()(explain.explain)
app.command()(server.server)
runtime_commands.register(app)


def main(runner: "Runner | None" = None) -> None:
    """With `runner`, `trace` and `verify` run programs through it."""
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an ASCII console must not crash us
    try:
        if arguments := shortcut.plain_check_arguments(sys.argv[1:]):
            shortcut.run_check(arguments)
        app(prog_name="detlint", obj=runner)
    except DetlintError as error:
        print_error(str(error))
        sys.exit(2)
    except OSError as error:  # a full disk, or a current folder that has been deleted
        print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
    finally:
        _flush_or_discard_output()
        gc.freeze()  # or Python searches them all once more as it exits


def _flush_or_discard_output() -> None:
    """Python would otherwise fail at exit, with a message, over what a closed pipe left unsent."""
    try:
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
