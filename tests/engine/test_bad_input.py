"""Files that cannot be checked get one finding each, and stop no other."""

import sys

import pytest

from tests.engine.helpers import PARSER_KILLER, SHUFFLE, check_after, findings_in, notebook, refusal
from tests.static.helpers import DRAW, check, reported, write

UNREADABLE = {
    "syntax.py": ("x = 1\ny = (1,\n", 2, "syntax error: '(' was never closed"),
    "python2.py": ("print 'hello'\n", 1, "syntax error: Missing parentheses"),
    "indent.py": ("if x:\ny\n", 2, "syntax error: expected an indented block"),
    "conflict.py": ("x = 1\n<<<<<<< HEAD\n", 2, "syntax error"),
    "binary.py": (b"\x7fELF\0\0", 1, "this is a binary file"),
    "latin.py": (b"x = 1\nname = 'caf\xe9'\n", 2, "byte 0xe9 is not valid utf-8"),
    "coding.py": ("# coding: klingon\n", 1, "the coding line names an unknown encoding"),
    "codec.py": ("# coding: hex\n", 1, "the coding line names an unknown encoding"),
    "cut.ipynb": (notebook(DRAW)[:60], 5, "invalid notebook JSON"),
    "deep.ipynb": ("[" * 200_000, 1, "invalid notebook JSON"),
    "old.ipynb": ('{"worksheets": [], "nbformat": 3}', 1, "not a notebook of format 4"),
    "kind.ipynb": (notebook(DRAW).replace('"code"', '"Code"'), 1, "invalid notebook: cell 1 has"),
    "cell.ipynb": ('{"cells": [{"cell_type": "code"}]}', 1, "invalid notebook: the `source`"),
}
PAST_THE_LIMITS = {
    "brackets.py": ("\nx = " + "[" * 201 + "]" * 201, 2, "more than 200 levels of brackets"),
    "unclosed.py": ("(" * 100_000, 1, "more than 200 levels of brackets"),
    "calls.py": ("x" + ".f(1, 2)" * 20_000, 1, "more than 3,000 operators"),
    "signs.py": ("x = " + "-" * 3_001 + "1", 1, "more than 3,000 operators"),
    "layers.py": ("x = " + ("-" * 2_000 + "(0, ") * 150 + ")" * 150, 1, "than 3,000 operators"),
    "elifs.py": ("if a: b\n" + "elif a: b\n" * 3_001, 3_002, "more than 3,000 `elif`s"),
    "tokens.py": ("x = [" + "1," * 300_000 + "]", 1, "more than 500,000 tokens"),
    "long.py": ("#" * 5_000_001, 1, "more than 5,000,000 characters"),
}


def assert_each_is_turned_away(folder, cases):
    write(folder, {name: content for name, (content, _, _) in cases.items()} | {"zz.py": DRAW})

    *found, last = findings_in(folder)

    assert (last["filename"], last["code"]) == ("zz.py", "DET101")
    assert [(f["filename"], f["code"], f["location"]["row"]) for f in found] == [
        (name, "DET001", row) for name, (_, row, _) in sorted(cases.items())
    ]
    for finding in found:
        assert cases[finding["filename"]][2] in finding["message"]


def test_unreadable_files(tmp_path):
    assert_each_is_turned_away(tmp_path, UNREADABLE)

    diff = check(tmp_path, "--diff")
    assert (diff.returncode, diff.stderr.count("DET001")) == (1, len(UNREADABLE))


def test_files_past_the_limits(tmp_path):
    assert_each_is_turned_away(tmp_path, PAST_THE_LIMITS)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_the_limits_are_enforced_in_little_memory(tmp_path):
    write(tmp_path, {name: content for name, (content, _, _) in PAST_THE_LIMITS.items()})
    with (tmp_path / "huge.ipynb").open("wb") as sparse:
        sparse.truncate(4 * 2**30)
    # A thread's untouched stack counts against the cap, and may outlive its thread for a moment.
    capped = (
        "import resource\nresource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2)\n"
        "from detlint.lint import parsing\nparsing._STACK_BYTES //= 16"
    )

    result = check_after(capped, tmp_path, "--output-format", "concise")

    assert result.stderr == ""
    assert result.stdout.count(" to check: more than ") == len(PAST_THE_LIMITS) + 1
    assert "memory" not in result.stdout


def test_files_at_the_limits_are_checked(tmp_path):
    tails = {
        "brackets.py": "x = " + "[" * 200 + "]" * 200,
        "calls.py": "x = a" + ".f()" * 1_500,
        "signs.py": "x = " + "-" * 3_000 + "1",
        "elifs.py": ("if a: b\n" + "elif a: b\n" * 31) * 100,
        "table.py": "x = [" + "-1," * 4_000 + "]",
        "text.py": "x = '" + "(" * 4_000 + "'  # " + "[" * 4_000,
    }
    write(tmp_path, {name: DRAW + tail for name, tail in tails.items()})

    assert reported(tmp_path) == [(name, 3, "DET101") for name in sorted(tails)]


def test_a_file_that_kills_the_parser_is_named_and_stops_no_other(tmp_path):
    assert_each_is_turned_away(tmp_path, {"a.py": (PARSER_KILLER, 1, "the parser crashed")})


def test_a_file_that_takes_too_long_is_given_up(tmp_path):
    write(tmp_path, {"a.py": DRAW + "# endless", "b.py": DRAW})
    endless = (
        "from detlint.lint import parsed_file, workers\nworkers._MOST_CPU_SECONDS = 1\n"
        "parse = parsed_file.parse_bare\n"
        "def slow(text):\n    while 'endless' in text: pass\n    return parse(text)\n"
        "parsed_file.parse_bare = slow"
    )

    lines = check_after(endless, tmp_path, "--output-format", "concise").stdout.splitlines()

    assert lines[0] == "a.py:1:1: DET001 the parser took too long on this file"
    assert lines[1].startswith("b.py:3:12: DET101")


def test_a_bug_in_one_rule_is_reported_with_its_file_and_never_cached(tmp_path):
    write(tmp_path, {"a.py": DRAW + SHUFFLE})
    broken = "from detlint.rules import all_rules\nall_rules()['DET101'].check = lambda _: 1 / 0"

    result = check_after(broken, tmp_path)

    assert refusal(result).startswith("a.py: DET101 failed, which is a bug in detlint: ZeroDiv")
    assert result.stdout.startswith("a.py:6:5: DET103")
    assert [code for _, _, code in reported(tmp_path)] == ["DET101", "DET103"]


def test_a_bug_in_the_analysis_is_reported_with_its_file(tmp_path):
    write(tmp_path, {"a.py": DRAW})
    broken = "from detlint.lint import parsed_file\nparsed_file.Context = None"

    result = check_after(broken, tmp_path)

    assert refusal(result).startswith("a.py: the check failed, which is a bug in detlint")
    assert result.stdout == ""
