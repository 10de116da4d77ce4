"""Programs that rebuild the mechanisms of public bug reports, each with a repaired twin.

The causes and lines in each case.json are model-labelled. Faults that depend on timing, the heap
or the file system are in test_causes.py instead, where they are made certain.
"""

import json
import shlex
import shutil

import pytest

from tests.runtime.helpers import HERE, TWO_RANKS

pytestmark = pytest.mark.slow

CASES = sorted(path.parent for path in HERE.glob("cases/*/case.json"))


def problems(project, case, script):
    launcher = TWO_RANKS if "launcher" in case else ()
    if case["mode"] == "within-run":
        return project.show(*launcher, script)["hazards"]
    options = ["--compare", case.get("compare", "all")]
    if case["mode"] == "compare" and (script == "bad.py" or case.get("good_is_bitwise", True)):
        other = shlex.join([case.get("script_b", script), *case.get("args_b", [])])
        options = ["--compare", "results", "--against", other]
    report = project.verify(*options, script, *case.get("args_a", []))
    assert report["verdict"] != "inconclusive"
    return [report["divergence"]] if report["divergence"] else report["hazards"]


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_the_fault_is_named_and_its_twin_is_clean(project, folder):
    shutil.copytree(folder, project.folder, dirs_exist_ok=True)
    case = json.loads((folder / "case.json").read_text())

    (found,) = problems(project, case, "bad.py")

    lines = {place["line"] for place in (found["site"], found["origin"]) if place}
    assert lines & set(case["cause_lines"]), found
    assert case["cause"] in ("other", found.get("cause"), found.get("kind")), found
    for leftover in project.folder.glob("*.pt"):
        leftover.unlink()
    assert problems(project, case, "good.py") == []
