"""Recording small traces in this process, and running the command in it too, for speed."""

import contextlib
import io
import json
import sys
from types import SimpleNamespace
from unittest import mock

import detlint
from detlint import cli


def record(folder, *steps, **dumps):
    """A trace of `dumps`, or of one dictionary of them for each step."""
    with detlint.trace(folder):
        for step in steps or [dumps]:
            for name, value in step.items():
                detlint.dump(name, value)
            detlint.step()
    return folder


def compare(first, second, **options):
    """Of two dictionaries of dumps."""
    return detlint.diff(record("a", first), record("b", second), **options)


def row(first, second, **options):
    (only,) = compare({"x": first}, {"x": second}, **options).tensors
    return only


def statuses(report):
    return {row.name: row.status for row in report.tensors}


def command(*words):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["detlint", *map(str, words)]),
        mock.patch.object(cli, "gc"),  # it would tune this process's collector
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            cli.main()
        except SystemExit as ending:
            status = ending.code
    return SimpleNamespace(status=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())


def diff_json(*words):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    printed = command("diff", "--output-format", "json", *words).stdout
    return json.loads(printed, parse_constant=refuse)


def refusal(result):
    """The one line of a clear error."""
    assert (result.status, result.stdout) == (2, ""), result
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line
