"""Which files are read together, and that every way of asking gives a file the same findings."""

import json

import pytest

from tests.engine.helpers import PARSER_KILLER, check_after, findings_in, notebook
from tests.engine.projects import HOT, LOOP, NORM, SCRIPT, SEEDS
from tests.static.helpers import check, reported, write

IN_FOLDERS = {"lib/helpers.py": NORM, "train.py": LOOP.replace("helpers", "lib.helpers")}


@pytest.mark.parametrize("marker", ["detlint.toml", ".git/HEAD"])
def test_a_file_gets_what_the_whole_project_gives_it_however_it_is_named(tmp_path, marker):
    write(tmp_path, IN_FOLDERS | {marker: ""})
    [expected] = findings_in(tmp_path, "--no-cache")
    piped = findings_in(tmp_path, "--stdin-filename", "lib/helpers.py", "--no-cache", input=NORM)
    [from_inside] = findings_in(tmp_path / "lib", "helpers.py")

    assert expected["related"] == [
        {
            "filename": "train.py",
            "location": {"row": 3, "column": 5},
            "message": "calls `norm` on every batch",
        }
    ]
    assert findings_in(tmp_path, "lib/helpers.py", "--force-exclude") == piped == [expected]
    assert from_inside["related"][0]["filename"] == str(tmp_path / "train.py")


def test_standard_input_stands_in_for_its_file_and_leaves_the_cache_right(tmp_path):
    write(tmp_path, {"boot.py": SEEDS, "train.py": SCRIPT, "detlint.toml": "ignore = ['DET1']"})
    unseeded = SCRIPT.replace("boot.start()", "pass")

    piped = findings_in(tmp_path, "--stdin-filename", "train.py", input=unseeded)

    assert [each["code"] for each in piped] == ["DET503"]
    assert reported(tmp_path) == []


def test_without_a_marker_the_project_is_the_folder_given_or_the_current_one(tmp_path):
    write(tmp_path / "one", IN_FOLDERS)
    write(tmp_path / "two", {"pkg/__init__.py": "", "pkg/sub/__init__.py": ""})
    write(tmp_path / "two/pkg", {"sub/helpers.py": NORM})
    write(tmp_path / "two/pkg", {"train.py": LOOP.replace("helpers", "pkg.sub.helpers")})

    assert reported(tmp_path, "one") == [("one/lib/helpers.py", 3, "DET201")]
    assert reported(tmp_path, "one/lib") == []
    assert reported(tmp_path / "one", "lib/helpers.py") == [("lib/helpers.py", 3, "DET201")]
    assert len(reported(tmp_path / "one", "../two/pkg/sub/helpers.py")) == 1


def test_a_home_folder_is_not_searched_even_if_it_is_a_repository(tmp_path):
    write(tmp_path, {"helpers.py": NORM, "other/train.py": LOOP, ".git/HEAD": ""})
    at_home = {"env": {"HOME": tmp_path}}

    assert len(findings_in(tmp_path, "helpers.py")) == 1
    assert findings_in(tmp_path, "helpers.py", **at_home) == []
    write(tmp_path, {"train.py": LOOP})
    assert len(findings_in(tmp_path, "helpers.py", **at_home)) == 1


def test_an_excluded_file_sees_the_project_and_is_not_seen_by_it(tmp_path):
    write(tmp_path, {"detlint.toml": "exclude = ['old']\nignore = ['DET1']", "helpers.py": NORM})
    write(tmp_path, {"boot.py": "def start():\n    pass\n", "old/loop.py": LOOP})
    write(tmp_path, {"old/train.py": SCRIPT})

    assert reported(tmp_path, "helpers.py", "old") == [("old/train.py", 4, "DET503")]
    write(tmp_path, {"boot.py": SEEDS})
    assert reported(tmp_path, "helpers.py", "old") == []


def test_a_dependency_that_cannot_be_read_is_passed_over_in_silence(tmp_path):
    broken = {"a.py": "def (", "b.py": b"\0", "c.py": PARSER_KILLER, "d.ipynb": "{", "e/a.py": ""}
    write(tmp_path, HOT | broken | {"detlint.toml": "", "e/detlint.toml": "["})
    write(tmp_path, {"helpers.py": NORM + "import a, b, c, e.a, huge\n"})
    with (tmp_path / "huge.py").open("wb") as sparse:
        sparse.truncate(2**30)

    assert reported(tmp_path, "helpers.py") == [("helpers.py", 3, "DET201")]


@pytest.mark.parametrize("limit", ["MOST_FILES", "MOST_ENTRIES"])
def test_past_a_limit_only_what_was_asked_for_is_read_and_it_says_so(tmp_path, limit):
    write(tmp_path, HOT | {"detlint.toml": "", "third.py": ""})
    lowered = f"from detlint.lint import projects\nprojects.{limit} = 2"

    alone, whole = (check_after(lowered, tmp_path, path) for path in ("helpers.py", "."))

    assert (alone.returncode, whole.returncode, whole.stderr) == (0, 1, "")
    assert alone.stderr.startswith("warning: . has more than 2 ")


def test_related_places_in_each_format_and_in_a_notebook(tmp_path):
    write(tmp_path, {"helpers.py": NORM, "run.ipynb": notebook("import torch", LOOP)})
    text = (tmp_path / "run.ipynb").read_text().splitlines()

    [finding] = findings_in(tmp_path)
    [result] = json.loads(check(tmp_path, "--output-format", "sarif").stdout)["runs"][0]["results"]

    [link], [place] = finding["related"], result["relatedLocations"]
    assert (link["cell"], link["location"]) == (2, {"row": 3, "column": 5})
    assert f"  = run.ipynb:cell 2:3:5: {link['message']}\n" in check(tmp_path).stdout
    assert place["physicalLocation"]["artifactLocation"] == {"uri": "run.ipynb"}
    assert "norm(x)" in text[place["physicalLocation"]["region"]["startLine"] - 1]


@pytest.mark.parametrize("part", ["parsed_file.summarise", "linked.Project"])
def test_a_bug_in_the_project_analysis_is_reported_and_costs_only_what_it_adds(tmp_path, part):
    write(tmp_path, HOT | {"helpers.py": NORM + "def noise():\n    return torch.rand(1)\n"})
    broken = f"from detlint.lint import linked, parsed_file\n{part} = None"

    result = check_after(broken, tmp_path, "helpers.py")

    assert result.returncode == 2 and "which is a bug in detlint" in result.stderr
    assert result.stdout.startswith("helpers.py:5:12: DET101")
    assert [code for _, _, code in reported(tmp_path)] == ["DET201", "DET101"]
