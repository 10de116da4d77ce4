"""`--baseline` and `--update-baseline`."""

import json
import shutil
from pathlib import Path

import pytest

from tests.engine.helpers import SHUFFLE, commit_all, git, notebook, refusal
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write
from tests.support import run

KNOWN = ("--baseline", "known.json")
FORMAT_1 = Path(__file__).with_name("data") / "baseline-format-1.json"
MODEL = """import torch
class Model:
    def noise(self, x):
        a = torch.rand(3)
        b = x + torch.rand(3)
        return a,b,torch.normal(0.,.5,size = (1E3,),device=U'cpu', dtype=(x.dtype))  # wide
def other():
    return torch.rand(3)
"""


def accept(folder, *args):
    result = check(folder, *KNOWN, "--update-baseline", *args)
    assert (result.returncode, result.stderr) == (0, "")
    return [(each["file"], each["code"]) for each in stored(folder)]


def stored(folder):
    return json.loads((folder / "known.json").read_text())["findings"]


def test_of_a_thousand_findings_only_a_new_one_fails(tmp_path):
    many = "import torch\ndef f():\n" + "".join(f"    torch.rand({n % 7})\n" for n in range(1000))
    write(tmp_path, {"a.py": many})
    assert len(accept(tmp_path)) == 1000

    quiet = check(tmp_path, *KNOWN)
    write(tmp_path, {"a.py": many + "    torch.rand(3)\n"})
    loud = check(tmp_path, *KNOWN)

    assert quiet.stdout == "No new findings in 1 file. The baseline hides 1,000.\n"
    assert (quiet.returncode, loud.returncode) == (0, 1)
    assert loud.stdout.startswith("a.py:1003:5: DET101") and "1 new finding in" in loud.stdout


def test_it_survives_reformatting_without_a_change(tmp_path):
    write(tmp_path, {"a.py": MODEL})
    accept(tmp_path)
    before = stored(tmp_path)

    run("ruff", "format", "--isolated", "--line-length", "40", "a.py", cwd=tmp_path)

    assert '    device="cpu",\n' in (tmp_path / "a.py").read_text()
    assert reported(tmp_path, *KNOWN) == []
    assert len(accept(tmp_path)) == 4 and stored(tmp_path) == before


def test_it_survives_moves_and_renames_and_names_the_copy_that_is_new(tmp_path):
    edits = {
        "moved.py": "import torch\n\n\ndef first():\n    return [torch.rand(3)]\n"
        + MODEL.partition("def other")[0].replace("Model", "Net"),
        "same_function.py": MODEL.replace("        a =", "        c = torch.rand(3)\n        a ="),
        "new_function.py": MODEL.replace("class", "def new():\n    return torch.rand(3)\nclass"),
        "other_call.py": MODEL.replace("a = torch.rand(3)", "a = torch.rand(4)"),
    }
    write(tmp_path, dict.fromkeys(edits, MODEL))
    accept(tmp_path)

    write(tmp_path, edits | {"new_file.py": DRAW})

    assert [each[:2] for each in reported(tmp_path, *KNOWN)] == [
        ("new_file.py", 3),
        ("new_function.py", 3),
        ("other_call.py", 4),
        ("same_function.py", 4),
    ]


def test_it_works_on_some_files_and_from_any_folder(tmp_path):
    write(tmp_path, {"src/a.py": DRAW, "src/b.ipynb": notebook(DRAW), "c.py": DRAW})
    accept(tmp_path)
    write(tmp_path, {"src/b.ipynb": notebook("x = 1", DRAW)})

    assert reported(tmp_path / "src", "--baseline", "../known.json", "a.py", "b.ipynb") == []


def test_an_update_touches_only_what_was_checked(tmp_path):
    both = DRAW + SHUFFLE
    write(tmp_path, dict.fromkeys(["a.py", "broken.py", "gone.py", "unnamed.py"], both))
    accept(tmp_path)
    write(tmp_path, {"a.py": "", "unnamed.py": "", "broken.py": both + "def ("})
    (tmp_path / "gone.py").unlink()

    assert accept(tmp_path, "a.py", "broken.py", "--ignore", "DET103,DET001") == [
        ("a.py", "DET103"),
        *((name, code) for name in ("broken.py", "unnamed.py") for code in ("DET103", "DET101")),
    ]


def test_fixes_leave_accepted_findings_alone(tmp_path):
    write(tmp_path, {"a.py": CAST})
    accept(tmp_path)
    added = "def tokens(ids: torch.Tensor, device: str):\n    return ids.long().to(device)\n"
    write(tmp_path, {"a.py": CAST + added, "b.py": CAST})

    assert check(tmp_path, *KNOWN, "--fix").returncode == 0

    mended = added.replace(".long().to(device)", ".to(device).long()")
    assert (tmp_path / "a.py").read_text() == CAST + mended
    assert (tmp_path / "b.py").read_text() == CAST_FIXED


def test_git_merges_the_updates_of_two_branches(tmp_path):
    write(tmp_path, {f"{name}.py": DRAW for name in "acegi"})
    accept(tmp_path)
    commit_all(tmp_path)
    for branch, changes in {
        "one": {"b.py": SHUFFLE},
        "two": {"g.py": "", "a.py": "\n" + DRAW},
    }.items():
        git(tmp_path, "switch", "--create", branch, "main")
        write(tmp_path, changes)
        accept(tmp_path)
        commit_all(tmp_path)

    git(tmp_path, "merge", "--no-edit", "one")

    assert [each["file"] for each in stored(tmp_path)] == ["a.py", "b.py", "c.py", "e.py", "i.py"]
    assert reported(tmp_path, *KNOWN) == []


def test_a_baseline_of_format_1_is_still_understood(tmp_path):
    write(tmp_path, {"src/model.py": MODEL, "send.ipynb": notebook(CAST)})
    shutil.copy(FORMAT_1, tmp_path / "known.json")

    result = check(tmp_path, *KNOWN, "--select", "DET101,DET301")

    assert result.stdout == "No new findings in 2 files. The baseline hides 5.\n"


def test_a_baseline_saved_again_by_another_tool_is_understood(tmp_path):
    write(tmp_path, {"src/model.py": MODEL})
    pretty = json.dumps(json.loads(FORMAT_1.read_text()), indent=4, sort_keys=True)
    write(tmp_path, {"known.json": "\ufeff" + pretty.replace("\n", "\r\n")})

    assert reported(tmp_path, *KNOWN) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"version": 1, "findings": [\n{"file": "a.py"', "is not valid JSON"),
        ('{"version": 2, "findings": {}}', "newer format 2; upgrade detlint"),
        ('{"version": 1, "findings": [{"file": "a.py"}]}', "finding 1 of the baseline is damaged"),
        ('{"name": "a package.json"}', "not a detlint baseline"),
        ("{\n<<<<<<< HEAD\n", "has a merge conflict"),
    ],
)
def test_a_bad_baseline_is_refused_and_never_overwritten(tmp_path, content, cause):
    write(tmp_path, {"a.py": DRAW, "known.json": content})

    message = refusal(check(tmp_path, *KNOWN, "--update-baseline"))

    assert message.startswith("known.json: ") and cause in message
    assert (tmp_path / "known.json").read_text() == content


def test_a_missing_baseline_is_an_error(tmp_path):
    assert refusal(check(tmp_path, *KNOWN)).startswith("known.json: no such baseline")
    unwritable = check(tmp_path, "--baseline", "gone/known.json", "--update-baseline")
    assert refusal(unwritable) == "gone/known.json: No such file or directory"
