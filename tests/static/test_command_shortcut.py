"""Going round typer's parser changes nothing."""

import functools
import inspect

import pytest
import typer

from detlint.cli.check import check
from detlint.cli.shortcut import plain_check_arguments

DEFAULTS = {name: each.default for name, each in inspect.signature(check).parameters.items()}
SWITCHES = ["--" + name.replace("_", "-") for name, default in DEFAULTS.items() if default is False]


def parsed_by_typer(words):
    app = typer.Typer()
    app.command()(functools.wraps(check)(lambda **arguments: arguments))
    return app(words, standalone_mode=False)


@pytest.mark.parametrize(
    "words",
    [[], ["a.py", "--fix", "my src/", "--fix"], ["~", "*.py", "check"], *([s] for s in SWITCHES)],
    ids=str,
)
def test_the_arguments_are_typers(words):
    assert DEFAULTS | plain_check_arguments(["check", *words]) == parsed_by_typer(words)


@pytest.mark.parametrize(
    "line", ["", "explain", "check -", "check -h", "check -- -a.py", "check --jobs 1", "check --fi"]
)
def test_everything_else_is_left_to_typer(line):
    assert plain_check_arguments(line.split()) is None
