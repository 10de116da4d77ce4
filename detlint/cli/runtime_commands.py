"""The commands that run programs and read their traces."""

import typer

from detlint.cli.bisect import BisectCommand, bisect
from detlint.cli.diff import diff
from detlint.cli.show import show
from detlint.cli.trace import trace
from detlint.cli.verify import verify

# Everything after the program's first word is the program's, and that word may be `-m`.
_TAKES_A_PROGRAM = {"allow_interspersed_args": False}


def register(app: typer.Typer) -> None:
    """Add the commands to `app`."""
    app.command(context_settings=_TAKES_A_PROGRAM)(trace)
    app.command()(show)
    app.command(context_settings=_TAKES_A_PROGRAM)(verify)
    app.command()(diff)
    app.command(cls=BisectCommand, context_settings=_TAKES_A_PROGRAM)(bisect)
