"""Settings files, and choosing rules."""

import pytest

from tests.engine.helpers import SHUFFLE, findings_in, refusal
from tests.static.helpers import DRAW, check, reported, write

BOTH = DRAW + SHUFFLE


def codes_by_file(folder, *args):
    found = {}
    for filename, _, code in reported(folder, *args):
        found.setdefault(filename, []).append(code)
    return found


def test_each_file_takes_the_nearest_settings(tmp_path):
    files = {
        "pyproject.toml": "[tool.detlint]\nignore = ['DET101']",
        "silent/pyproject.toml": "[project]\nname = 'silent'",
        "own/pyproject.toml": "[tool.detlint]\nignore = ['DET103']",
        "both/pyproject.toml": "[tool.detlint]\nignore = ['DET103']",
        "both/detlint.toml": "",
    }
    write(tmp_path, files | {f"{each}/a.py": BOTH for each in (".", "silent", "own/deep", "both")})

    assert codes_by_file(tmp_path) == {
        "a.py": ["DET103"],
        "silent/a.py": ["DET103"],
        "own/deep/a.py": ["DET101"],
        "both/a.py": ["DET101", "DET103"],
    }
    assert codes_by_file(tmp_path / "own" / "deep") == {"a.py": ["DET101"]}
    assert codes_by_file(tmp_path, "--isolated", "a.py") == {"a.py": ["DET101", "DET103"]}


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        ("select = ['DET1']\nignore = ['DET103']", [], ["DET101"]),
        ("select = ['DET103']\nignore = ['DET1']", [], ["DET103"]),
        ("select = ['DET101']\nextend-select = ['global-stdlib-draw']", [], ["DET101", "DET103"]),
        ("ignore = ['DET101']", ["--select", "det101"], ["DET101"]),
        ("select = ['DET101']", ["--extend-select", "DET103,DET2"], ["DET101", "DET103"]),
        ("", ["--select", "ALL", "--ignore", "DET101", "--ignore", "DET103"], []),
    ],
)
def test_selection(tmp_path, settings, arguments, expected):
    write(tmp_path, {"detlint.toml": settings, "a.py": BOTH})

    assert [code for _, _, code in reported(tmp_path, *arguments)] == expected


def test_unreadable_files_are_reported_whatever_is_selected(tmp_path):
    write(tmp_path, {"a.py": "def broken(:\n"})

    assert reported(tmp_path, "--select", "DET2") == [("a.py", 1, "DET001")]
    assert reported(tmp_path, "--ignore", "DET001") == []


def test_per_file_ignores(tmp_path):
    settings = (
        "[tool.detlint.per-file-ignores]\n"
        "'scripts/*' = ['DET101']\n'demo_*.py' = ['DET1']\n'!src/**' = ['DET103']\n"
    )
    names = ("src/a.py", "src/demo_b.py", "scripts/deep/c.py", "d.py")
    write(tmp_path, {"pyproject.toml": settings} | dict.fromkeys(names, BOTH))

    assert codes_by_file(tmp_path) == {"src/a.py": ["DET101", "DET103"], "d.py": ["DET101"]}
    assert codes_by_file(tmp_path / "src") == {"a.py": ["DET101", "DET103"]}


def test_rules_are_given_their_settings(tmp_path):
    source = (
        "import torch\n"
        "def init_weights(layer):\n    layer.weight.data.normal_()\n"
        "def crunch(x: torch.Tensor):\n    return x.sum().item()\n"
        "def jitter(x, g: torch.Generator):\n    return torch.randn_like(x)\n"
    )
    settings = "flag-weight-init = true\nhot-functions = ['crunch']\ntorch-version = '2.13.0'"
    write(tmp_path, {"a.py": source})
    [before] = findings_in(tmp_path)
    write(tmp_path, {"detlint.toml": settings})

    after = findings_in(tmp_path)

    assert [each["location"]["row"] for each in after] == [3, 5, 7]
    assert "empty_like" in str(before["fix"]["edits"])
    assert "empty_like" not in str(after[2]["fix"]["edits"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[tool.detlint]\nselct = []", "unknown setting `selct`; did you mean `select`?"),
        ("[tool.detlint]\nignore = 'DET101'", "`ignore` must be a list of strings"),
        ("[tool.detlint]\ntorch-version = 2.4", "`torch-version` must be a version in quotes"),
        ("[tool.detlint]\nignore = ['entropy-sed']", "no rule matches `entropy-sed`"),
        ("[tool.detlint\n", "invalid TOML"),
        ("[tool]\ndetlint = 3", "`tool.detlint` must be a table"),
        ("[tool.detlint]".encode("utf-16"), "TOML must be saved as UTF-8"),
    ],
)
def test_broken_settings_get_one_line(tmp_path, settings, message):
    write(tmp_path, {"pyproject.toml": settings, "a.py": DRAW})

    result = check(tmp_path)

    assert refusal(result).startswith(f"pyproject.toml: {message}")
    assert result.stdout == ""


def test_broken_settings_cost_only_their_own_folder_and_can_be_excluded(tmp_path):
    write(tmp_path, {"template/pyproject.toml": "{{ name }}", "template/a.py": DRAW, "b.py": DRAW})

    result = check(tmp_path)
    assert refusal(result).startswith("template/pyproject.toml: invalid TOML")
    assert result.stdout.startswith("b.py:3:12: DET101")

    write(tmp_path, {"detlint.toml": "extend-exclude = ['template']"})
    assert reported(tmp_path, "--force-exclude", "template/a.py", "b.py") == [("b.py", 3, "DET101")]


def test_settings_saved_on_windows_are_read(tmp_path):
    settings = "\ufeff[tool.detlint]\r\nignore = ['DET101']\r\n"
    write(tmp_path, {"pyproject.toml": settings, "a.py": BOTH})

    assert codes_by_file(tmp_path) == {"a.py": ["DET103"]}


@pytest.mark.parametrize("selector", ["DET9", ""])
def test_a_selector_that_matches_nothing_is_refused(tmp_path, selector):
    assert refusal(check(tmp_path, "--select", selector)).startswith("--select: no rule matches")
