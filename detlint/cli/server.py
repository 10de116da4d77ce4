"""`detlint server`."""

import typer


def server() -> None:
    """Serve findings and fixes to an editor, by the Language Server Protocol on stdio."""
    from detlint.server.protocol import serve

    raise typer.Exit(serve())
