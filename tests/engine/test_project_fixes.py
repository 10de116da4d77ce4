"""A fix that edits several files is applied to all of them or to none."""

import json

import pytest

from tests.engine.helpers import check_after, findings_in, refusal
from tests.engine.projects import ROUTE
from tests.static.helpers import check, write
from tests.static.in_process import fix_project
from tests.support import run

UNSAFE = ("--fix", "--unsafe-fixes")


def texts(folder):
    return {name: (folder / name).read_bytes().decode() for name in ROUTE}


def edited(text, edits):
    """`edits` are (row, column, end row, end column, content)."""
    starts = [0, *(at + 1 for at, letter in enumerate(text) if letter == "\n")]
    for row, column, last, end, content in sorted(edits, key=lambda edit: edit[:4])[::-1]:
        text = text[: starts[row - 1] + column - 1] + content + text[starts[last - 1] + end - 1 :]
    return text


@pytest.fixture
def expected():
    fixed = fix_project(ROUTE)
    assert all("generator" in text for text in fixed.values())
    return fixed


def test_json_and_sarif_give_the_edits_of_every_file(tmp_path, expected):
    write(tmp_path, ROUTE)

    [finding] = findings_in(tmp_path)
    [result] = json.loads(check(tmp_path, "--output-format", "sarif").stdout)["runs"][0]["results"]

    assert (finding["fix"], finding["project_fix"]["applicability"]) == (None, "unsafe")
    changes = {c["artifactLocation"]["uri"]: c for c in result["fixes"][0]["artifactChanges"]}
    for name, text in ROUTE.items():
        from_json = [
            (*edit["location"].values(), *edit["end_location"].values(), edit["content"])
            for edit in finding["project_fix"]["edits"]
            if edit["filename"] == name
        ]
        from_sarif = [
            (*each["deletedRegion"].values(), each["insertedContent"]["text"])
            for each in changes[name]["replacements"]
        ]
        assert edited(text, from_json) == edited(text, from_sarif) == expected[name]


def test_it_reaches_a_file_that_was_not_named_and_keeps_its_line_endings(tmp_path, expected):
    write(tmp_path, ROUTE | {"train.py": ROUTE["train.py"].replace("\n", "\r\n")})

    assert check(tmp_path, "noise.py", "--fix").returncode == 1
    result = check(tmp_path, "noise.py", *UNSAFE)

    assert result.stdout.startswith("Fixed 1 finding. That also changed train.py. No findings")
    assert texts(tmp_path) == expected | {"train.py": expected["train.py"].replace("\n", "\r\n")}
    assert check(tmp_path, "--diff", "--unsafe-fixes").returncode == 0


def test_the_diff_has_every_file_and_standard_input_is_left_alone(tmp_path, expected):
    write(tmp_path, ROUTE)

    piped = check(tmp_path, *UNSAFE, "--stdin-filename", "noise.py", input=ROUTE["noise.py"])
    patch = check(tmp_path, "noise.py", "--diff", "--unsafe-fixes").stdout

    assert (piped.stdout, texts(tmp_path)) == (ROUTE["noise.py"], ROUTE)
    assert run("git", "apply", "-p0", cwd=tmp_path, input=patch).returncode == 0
    assert texts(tmp_path) == expected


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("os.access = lambda path, mode: path.name != 'train.py'", "the file is read-only"),
        (
            "move = os.replace\n"
            "os.replace = lambda a, b: move(a, b) if b.name != 'train.py' else os.rmdir(b)",
            "Not a directory",
        ),
    ],
    ids=["before any is written", "after one was written"],
)
def test_if_one_file_cannot_be_written_none_is(tmp_path, sabotage, cause):
    write(tmp_path, ROUTE)

    result = check_after(f"import os\n{sabotage}", tmp_path, *UNSAFE, "--no-cache")

    assert refusal(result).startswith(f"train.py: not fixed: {cause}; nor noise.py")
    assert result.stdout.startswith("noise.py:3:12: DET101")
    assert texts(tmp_path) == ROUTE and not list(tmp_path.glob(".detlint*"))


def test_a_cached_fix_follows_an_edit_that_changes_no_summary(tmp_path):
    write(tmp_path, ROUTE)
    before = findings_in(tmp_path, "noise.py")

    write(tmp_path, {"train.py": ROUTE["train.py"].replace("(3)", "(30)")})

    assert before != findings_in(tmp_path, "noise.py") == findings_in(tmp_path, "--no-cache")
