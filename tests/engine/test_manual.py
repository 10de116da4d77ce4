"""The manual's examples work, and its tables are complete."""

import re

from tests.engine.helpers import first_example, manual_page, refusal
from tests.forks.commands import run_line
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write


def test_every_option_and_setting_is_listed(tmp_path):
    options = set(re.findall(r"^  (--[\w-]+)", check(tmp_path, "--help").stdout, re.MULTILINE))
    write(tmp_path, {"detlint.toml": "zzz = 1"})
    settings = refusal(check(tmp_path)).partition("the settings are ")[2].split(", ")
    rows = re.findall(r"^\| (`.*?) \|", manual_page("settings.md"), re.MULTILINE)
    listed = set(re.findall(r"`([\w-]+)", " ".join(rows)))

    assert {each for each in listed if each.startswith("--")} == options
    assert "select" in settings and set(settings) <= listed


def test_the_example_settings_and_comments(tmp_path):
    commented = first_example("settings.md", "python")
    files = {"third_party/a.py": DRAW, "tests/a.py": DRAW, "commented.py": commented}
    write(tmp_path, files | {"pyproject.toml": first_example("settings.md", "toml")})
    write(tmp_path, {"bare.py": re.sub("#.*", "", commented)})

    assert reported(tmp_path) == [("bare.py", row, "DET101") for row in (5, 6, 7)]


def test_the_steps_of_adoption(tmp_path):
    write(tmp_path, {"a.py": CAST, "b.py": DRAW})

    for line in first_example("ci.md", "sh").splitlines():
        result = run_line(line, cwd=tmp_path)
        assert result.stderr == ""

    assert result.returncode == 0
    assert result.stdout.endswith("No new findings in 2 files. The baseline hides 1.\n")
    assert (tmp_path / "a.py").read_text() == CAST_FIXED
