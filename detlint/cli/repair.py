"""The options with which `verify` repairs a program."""

from typing import Annotated

import typer

from detlint.errors import DetlintError

Fix = Annotated[
    bool, typer.Option("--fix", help="Repair every cause, prove it, and write the patch.")
]
Diff = Annotated[bool, typer.Option("--diff", help="Print that patch; change no file.")]


def refuse_with_repair(fix: bool, diff: bool, others: dict[str, object]) -> None:
    """`others` are the options that leave no way to prove a patch, each with whether it is set."""
    for name, is_given in {"--diff": fix and diff, **others}.items():
        if (fix or diff) and is_given:
            raise DetlintError(f"{'--fix' if fix else '--diff'} cannot be combined with {name}")
