"""Runs `check` without typer's parser where its words are plain and right, as a hook's are.

Recent releases of typer load pydantic to build that parser, which takes a third of a short run.
"""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer

from detlint.cli.check import Format, Level, check

_INTERRUPTED = 130
_CODES = ("--select", "--extend-select", "--ignore")


def _positive(word: str) -> int:
    if (number := int(word)) < 1:
        raise ValueError
    return number


_CONVERTERS: dict[str, Callable[[str], object]] = {
    "--baseline": Path,
    "--fail-on": Level,
    "--jobs": _positive,
    "--output-format": Format,
    "--stdin-filename": Path,
}


def plain_check_arguments(words: list[str]) -> dict[str, Any] | None:
    """What typer would pass to `check`, or `None` if the words are left to typer."""
    if words[:1] != ["check"] or sys.platform == "win32":  # there it expands wildcards too
        return None
    switches = {
        "--" + name.replace("_", "-"): name
        for name, parameter in inspect.signature(check).parameters.items()
        if parameter.default is False
    }
    arguments: dict[str, Any] = {"paths": None}
    remaining = iter(words[1:])
    for word in remaining:
        option, equals, value = word.partition("=")
        name = option[2:].replace("-", "_")
        if word in switches:
            arguments[switches[word]] = True
        elif word and not word.startswith("-"):
            arguments["paths"] = [*(arguments["paths"] or ()), Path(word)]
        elif not (value := value if equals else next(remaining, "")) or value.startswith("-"):
            return None
        elif option in _CODES:
            arguments.setdefault(name, []).append(value)
        else:
            try:
                arguments[name] = _CONVERTERS[option](value)
            except (KeyError, ValueError):
                return None  # typer words the error
    return arguments


def run_check(arguments: dict[str, Any]) -> NoReturn:
    try:
        check(**arguments)
    except typer.Exit as ending:
        sys.exit(ending.exit_code)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
