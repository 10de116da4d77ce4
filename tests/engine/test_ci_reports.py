"""SARIF, GitHub's annotations and GitLab's code quality report."""

import json
from urllib.parse import unquote

import jsonschema
import pytest

from tests.engine.helpers import client, git, notebook
from tests.static.helpers import DRAW, check, write

SPLIT = DRAW.replace("(3)", "(\n        3\n    )")
TWICE = "import torch\ndef f():\n    return torch.rand(1), torch.rand(1)\n"
PROJECT = {
    "src/a b,c:%é.py": "import torch\ndef f():\n    return '😀', torch.rand(1)\n",
    "src/broken.py": "def (",
    "src/cells.ipynb": notebook("x = 1", DRAW),
    "src/split.py": SPLIT,
}
ROW_IN_NOTEBOOK = 1 + PROJECT["src/cells.ipynb"].split("randn")[0].count("\n")


@pytest.fixture
def source_folder(tmp_path):
    git(tmp_path, "init")
    write(tmp_path, PROJECT)
    return tmp_path / "src"


def report(folder, output_format, *args):
    return json.loads(check(folder, "--output-format", output_format, *args).stdout)


def uri_of(result):
    return result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]


def test_sarif_has_what_code_scanning_needs(source_folder):
    [run] = report(source_folder, "sarif")["runs"]
    levels = [each["level"] for each in run["results"]]
    run["results"].sort(key=lambda each: list(PROJECT).index(unquote(uri_of(each))))
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]

    assert run["columnKind"] == "unicodeCodePoints"
    assert run["invocations"][0]["executionSuccessful"]
    assert [unquote(place["artifactLocation"]["uri"]) for place in places] == list(PROJECT)
    assert places[0] == {
        "artifactLocation": {"uri": "src/a%20b%2Cc%3A%25%C3%A9.py"},
        "region": {"startLine": 3, "endLine": 3, "startColumn": 17, "endColumn": 30},
    }
    assert places[2]["region"] == {"startLine": ROW_IN_NOTEBOOK, "endLine": ROW_IN_NOTEBOOK}
    assert run["results"][2]["message"]["text"].startswith("cell 2, line 3: ")
    assert levels == ["error", "warning", "warning", "warning"]
    for result in run["results"]:
        assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    for rule in run["tool"]["driver"]["rules"]:
        assert "Why it matters" in rule["help"]["text"] and "```python" in rule["help"]["markdown"]
        assert 0 < len(rule["shortDescription"]["text"]) <= len(rule["fullDescription"]["text"])
        assert len(rule["fullDescription"]["text"]) <= 1024


def test_sarif_does_not_pass_a_failed_run_off_as_clean(tmp_path):
    [invocation] = report(tmp_path, "sarif", "gone.py")["runs"][0]["invocations"]

    assert not invocation["executionSuccessful"]
    assert "gone.py" in invocation["toolExecutionNotifications"][0]["message"]["text"]


@pytest.mark.slow
def test_sarif_is_valid_by_the_oasis_schema(source_folder):
    schema = json.loads(client("sarif-2.1.0.json").read_text())

    for arguments in ([], ["gone.py"]):
        log = report(source_folder, "sarif", *arguments)
        jsonschema.validate(log, schema)

    log["runs"][0]["columnKind"] = "bytes"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(log, schema)


def test_github_annotations(source_folder):
    result = check(source_folder, "--output-format", "github")
    commands, messages = zip(
        *(x[2:].split("::", 1) for x in result.stdout.splitlines()), strict=True
    )

    title = "warning title=DET101 global-torch-draw"
    assert commands == (
        f"{title},file=src/a b%2Cc%3A%25é.py,line=3,endLine=3,col=17,endColumn=30",
        "error title=DET001 unreadable-file,file=src/broken.py,line=1,endLine=1,col=5,endColumn=6",
        f"{title},file=src/cells.ipynb,line={ROW_IN_NOTEBOOK},endLine={ROW_IN_NOTEBOOK}",
        f"{title},file=src/split.py,line=3,endLine=5",
    )
    assert messages[0].startswith("src/a b,c:%25é.py:3: DET101 ") and "%0Ahelp: " in messages[0]
    assert result.returncode == 1


def test_a_file_name_cannot_start_a_workflow_command(tmp_path):
    write(tmp_path, {"a\n::error::forged\r.py": DRAW})

    [line] = check(tmp_path, "--output-format", "github").stdout.splitlines()

    assert ",file=a%0A%3A%3Aerror%3A%3Aforged%0D.py," in line


def test_gitlab_report(source_folder):
    issues = report(source_folder, "gitlab")

    assert [each["location"]["path"] for each in issues] == list(PROJECT)
    assert [each["severity"] for each in issues] == ["minor", "major", "minor", "minor"]
    assert issues[3]["location"]["lines"] == {"begin": 3, "end": 5}
    assert issues[3]["check_name"] == "DET101" and "torch.randn" in issues[3]["description"]


def test_fingerprints_are_distinct_and_outlast_moved_lines_and_another_checkout(tmp_path):
    write(tmp_path, {"old/a.py": TWICE, "old/b.py": TWICE})
    moved = "import torch\ndef g():\n    return torch.rand(2)\n" + TWICE.replace(", ", " ,  ")
    write(tmp_path, {"new/a.py": moved, "new/b.py": TWICE})

    old, new = ([i["fingerprint"] for i in report(tmp_path / n, "gitlab")] for n in ("old", "new"))
    results = report(tmp_path / "new", "sarif")["runs"][0]["results"]

    assert len(set(new)) == 5
    assert new[1:] == old
    assert [each["partialFingerprints"]["detlint/v1"] for each in results] == new
