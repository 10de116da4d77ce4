"""What matters comes first, and nothing hides it."""

import json
import re

from tests.engine.helpers import SHUFFLE, check_after, check_bytes, findings_in, notebook
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write
from tests.support import run

ERROR = "import numpy as np\ndef make():\n    return np.random.default_rng()\n"
DRAWS = DRAW + "".join(f"def f{n}():\n    return torch.rand({n})\n" for n in range(6)) + SHUFFLE
MIXED = {"a.py": DRAWS, "b.py": DRAW, "c.py": CAST, "d.py": ERROR}


def test_the_full_format_puts_errors_first_and_folds_the_draws_of_a_file(tmp_path):
    write(tmp_path, MIXED)

    report = check(tmp_path).stdout

    headings = re.findall(r"^(\w\.py):\S+ (DET\d+)", report, re.MULTILINE)
    assert headings == [
        ("d.py", "DET501"),
        ("c.py", "DET301"),
        ("a.py", "DET1"),
        ("b.py", "DET101"),
    ]
    assert "DET1 8 draws" in report and "| and 3 more" in report
    assert "18:5 | DET103  random.shuffle(items)\n" in report and "= help for DET103: " in report
    assert len(findings_in(tmp_path)) == 11 and "\n11 findings (1 error) in 4 files." in report


def test_sarif_keeps_the_most_important_results_and_says_what_it_cut(tmp_path):
    write(tmp_path, MIXED)
    lowered = "from detlint.output import ci_reports\nci_reports._MOST_RESULTS = 3"

    result = check_after(lowered, tmp_path, "--output-format", "sarif")

    [log] = json.loads(result.stdout)["runs"]
    [notice] = log["invocations"][0]["toolExecutionNotifications"]
    assert [each["ruleId"] for each in log["results"]] == ["DET501", "DET301", "DET101"]
    assert notice["message"]["text"].endswith("leaves out 7 DET101, 1 DET103")
    assert result.stderr == f"warning: {notice['message']['text']}\n"


def test_ignoring_a_warning_does_not_hide_the_error_on_its_line(tmp_path):
    script = "import random, torch\ntorch.manual_seed(0)\n"
    script += "random.shuffle(order)  # detlint: ignore[{}]\n"
    write(tmp_path, {f"{code}.py": script.format(code) for code in ("DET103", "DET503")})

    assert reported(tmp_path) == [("DET103.py", 3, "DET503")]


def test_a_patch_quotes_a_name_that_is_not_plain_text(tmp_path):
    name = 'a\x1b[2J\n+++ "b\\.py'
    write(tmp_path, {name: CAST})

    patch = check_bytes(tmp_path, "--diff").stdout

    assert b"\x1b" not in patch and patch.count(b"\n+++ ") == 1
    assert run("git", "apply", "-p0", cwd=tmp_path, input=patch.decode()).returncode == 0
    assert (tmp_path / name).read_text() == CAST_FIXED


def test_a_syntax_error_costs_a_notebook_one_statement_and_its_fixes(tmp_path):
    cells = ("import torch\nprint 'old'\n@wrap\ndef f():\n    return torch.rand(1)", "x = (", CAST)
    write(tmp_path, {"a.ipynb": notebook(*cells)})

    found = findings_in(tmp_path)

    assert [(f["cell"], f["location"]["row"], f["code"], f["fix"]) for f in found] == [
        (1, 2, "DET001", None),
        (1, 5, "DET101", None),
        (2, 1, "DET001", None),
        (3, 5, "DET301", None),
    ]
