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
    [
        [],
        ["a.py", "--fix", "my src/", "--fix"],
        ["~", "*.py", "check", "lr=3.py"],
        ["--jobs", "2", "a.py", "--jobs=1", "--output-format", "json", "--fail-on=error"],
        ["--select", "DET1,DET2", "--select=DET5", "--ignore", "DET101", "--extend-select", "ALL"],
        ["--baseline", "old=1.json", "--stdin-filename=a b.py"],
        *([switch] for switch in SWITCHES),
    ],
    ids=str,
)
def test_the_arguments_are_typers(words):
    assert DEFAULTS | plain_check_arguments(["check", *words]) == parsed_by_typer(words)


@pytest.mark.parametrize(
    "line",
    [
        *("", "explain", "check -", "check -h", "check -- -a.py", "check --fi", "check --fi a.py"),
        *("check --jobs 0", "check --jobs", "check --jobs=x", "check --output-format JSON"),
        *("check --select --fix", "check --select=", "check --fix=1"),
    ],
)
def test_everything_else_is_left_to_typer(line):
    assert plain_check_arguments(line.split()) is None
