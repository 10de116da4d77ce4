"""Runs `check` without typer's parser when it is given only paths and switches, as by a hook.

Recent releases of typer load pydantic to build that parser, which takes a third of a short run.
"""

import inspect
import sys
from pathlib import Path
from typing import Any, NoReturn

import typer

from detlint.cli.check import check

_INTERRUPTED = 130


def plain_check_arguments(words: list[str]) -> dict[str, Any] | None:
    """What typer would pass to `check`, or `None` if the words are left to typer."""
    if words[:1] != ["check"] or sys.platform == "win32":  # there it expands wildcards too
        return None
    switches = {
        "--" + name.replace("_", "-"): name
        for name, parameter in inspect.signature(check).parameters.items()
        if parameter.default is False
    }
    options = [word for word in words[1:] if word.startswith("-") or not word]
    if not set(options) <= switches.keys():
        return None
    paths = [Path(word) for word in words[1:] if word not in switches]
    return {"paths": paths or None} | {switches[option]: True for option in options}


def run_check(arguments: dict[str, Any]) -> NoReturn:
    try:
        check(**arguments)
    except typer.Exit as ending:
        sys.exit(ending.exit_code)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
