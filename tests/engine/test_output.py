"""The formats for people and for JSON readers, exit codes, `explain` and completion."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from detlint.rules import all_rules
from tests.engine.helpers import DETLINT, SHUFFLE, findings_in, refusal, start_check
from tests.forks.commands import run
from tests.static.helpers import CAST, DRAW, check, write


def on_terminal(folder, *args, **variables):
    ours, theirs = pty.openpty()
    env = {key: value for key, value in os.environ.items() if not key.endswith("_COLOR")}
    env |= {"TERM": "xterm", **variables}
    with subprocess.Popen([DETLINT, *args], cwd=folder, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def without_colour(text):
    return re.sub(r"\x1b\[[\d;]+m", "", text)


def test_the_three_formats_tell_the_same_finding(tmp_path):
    write(tmp_path, {"a.py": CAST})

    [found] = findings_in(tmp_path)
    message, help, fix = (found.pop(key) for key in ("message", "help", "fix"))

    assert found == {
        "code": "DET301",
        "name": "cast-before-transfer",
        "severity": "warning",
        "filename": "a.py",
        "cell": None,
        "related": [],
        "project_fix": None,
        "location": {"row": 5, "column": 12},
        "end_location": {"row": 5, "column": 44},
    }
    assert (list(fix), fix["applicability"]) == (["applicability", "message", "edits"], "safe")
    assert fix["edits"][0] == {
        "location": {"row": 5, "column": 36},
        "end_location": {"row": 5, "column": 44},
        "content": "",
    }
    heading = f"a.py:5:12: DET301 {message}\n"
    totals = "1 finding in 1 file. Run `detlint explain DET301` for details.\n`--fix` mends 1.\n"
    assert check(tmp_path, "--output-format", "concise").stdout == heading + totals
    assert check(tmp_path).stdout == (
        f"{heading}  |\n"
        "5 |     return torch.from_numpy(pixels).float().to(device)\n"
        "  |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        f"  = help: {help}\n\n{totals}"
    )


def test_columns_count_code_points_and_carets_count_cells(tmp_path):
    write(tmp_path, {"a.py": "import torch\ndef f():\n\treturn '噪😀', torch.rand(1)\n"})

    assert findings_in(tmp_path)[0]["location"] == {"row": 3, "column": 15}
    assert f"\n  | {' ' * 19}{'^' * 13}\n" in check(tmp_path).stdout


def test_colour_is_for_terminals_and_changes_no_word(tmp_path):
    write(tmp_path, {"a.py": DRAW})
    piped, shown = check(tmp_path).stdout, on_terminal(tmp_path, "check")

    assert "\x1b[1;33mDET101\x1b[0m" in shown
    assert without_colour(shown) == piped == on_terminal(tmp_path, "check", NO_COLOR="1")


@pytest.mark.parametrize("arguments", [[], ["--diff"], ["--output-format", "github"]])
def test_control_characters_in_names_and_code_stay_text(tmp_path, arguments):
    noisy = CAST.rstrip() + "  # \x1b[2J\x07\x9b\u202e\n"
    write(tmp_path, {"a\x1b]0;title\x07.py": noisy})

    shown = without_colour(on_terminal(tmp_path, "check", ".", "gone\x1b[2J", *arguments))

    assert "]0;title" in shown and "gone" in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_an_ascii_console_and_an_undecodable_name_do_no_harm(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.py"): DRAW.rstrip() + "  # 噪声\n"})

    result = check(tmp_path, env={"PYTHONIOENCODING": "ascii"})

    assert (result.returncode, result.stderr) == (1, "")
    assert r"# \u566a\u58f0" in result.stdout


def test_statistics_count_by_rule_with_the_commonest_first(tmp_path):
    write(tmp_path, {"a.py": DRAW, "b.py": SHUFFLE, "c.py": SHUFFLE})

    result = check(tmp_path, "--statistics")

    assert result.returncode == 1
    assert result.stdout.startswith(
        "2  DET103  global-stdlib-draw\n1  DET101  global-torch-draw\n3 findings in 3 files."
    )
    assert findings_in(tmp_path, "--statistics")[0] == {
        "code": "DET103",
        "name": "global-stdlib-draw",
        "count": 2,
    }


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("clean.py", 0),
        ("warning.py", 1),
        ("warning.py --fail-on error", 0),
        ("error.py --fail-on error", 1),
        ("error.py --exit-zero", 0),
        ("gone.py --exit-zero", 2),
        ("--no-such-option", 2),
        ("--jobs 0", 2),
    ],
)
def test_exit_status(tmp_path, arguments, status):
    write(tmp_path, {"clean.py": "", "warning.py": DRAW, "error.py": "def ("})

    result = check(tmp_path, *arguments.split())

    assert result.returncode == status
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("- a.py", "standard input"),
        ("--update-baseline", "needs --baseline"),
        ("--baseline b.json --update-baseline --fix", "on its own"),
        ("--diff --output-format json", "prints a patch"),
        ("--statistics --output-format sarif", "text or json"),
    ],
)
def test_options_that_conflict_are_refused(tmp_path, arguments, cause):
    assert cause in refusal(check(tmp_path, *arguments.split()))


@pytest.mark.parametrize(("source", "status"), [("", 0), (DRAW + "    torch.rand(1)\n" * 200, 1)])
def test_a_closed_pipe_is_quiet_and_changes_no_verdict(tmp_path, source, status):
    write(tmp_path, {"a.py": source})

    with start_check(tmp_path) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", status)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_report_that_cannot_be_written_is_an_error(tmp_path):
    result = run("sh", "-c", "detlint check --output-format sarif > /dev/full", cwd=tmp_path)

    assert "No space left" in refusal(result)


def test_json_stays_valid_beside_an_error(tmp_path):
    result = check(tmp_path, "gone.py", "--output-format", "json")

    assert (result.returncode, json.loads(result.stdout)) == (2, [])


def test_explain():
    listed = run("detlint", "explain").stdout.splitlines()
    page = run("detlint", "explain", "det101").stdout

    assert [line.split()[0] for line in listed] == list(all_rules())
    assert page.startswith("DET101 global-torch-draw\n") and "Why it matters:" in page
    assert run("detlint", "explain", "global-torch-draw").stdout == page
    assert run("detlint", "explain", "DET0").stdout.splitlines() == listed[:2]
    assert refusal(run("detlint", "explain", "global-torch")).endswith("`global-torch-draw`?")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("detlint ch", ["check"]),
        ("detlint check --output-format git", ["github", "gitlab"]),
        ("detlint check --select DET00", ["DET001", "DET002"]),
    ],
)
def test_bash_completes_commands_options_and_codes(typed, offered):
    script = f"""
        eval "$(detlint --show-completion)"
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}
        _detlint_completion detlint
        echo "${{COMPREPLY[@]}}"
    """

    assert run("bash", "-c", script).stdout.split() == offered
