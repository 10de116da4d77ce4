"""The commands that run programs and read their traces."""

import typer


def register(app: typer.Typer) -> None:
    """Add the commands to `app`."""
