"""Programs that rebuild the mechanisms of public bug reports, each with a repaired twin.

The causes and lines in each case.json are model-labelled. Faults that depend on timing, the heap
or the file system are in test_causes.py instead, where they are made certain.
"""

import json
import shutil

import pytest

from detlint.runtime.compare.summary import summarise
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import HERE, TWO_RANKS


def cases():
    for path in sorted(HERE.glob("cases/*/case.json")):
        case = json.loads(path.read_text())
        marks = [pytest.mark.slow] if "launcher" in case else []
        yield pytest.param(path.parent, case, id=path.parent.name, marks=marks)


def problems(project, forks, case, script):
    if "launcher" in case:
        project.trace(*TWO_RANKS, script)
        return summarise(read_trace(project.folder / "trace")).hazards
    if case["mode"] == "within-run":
        return forks.hazards(script)
    other = None
    if case["mode"] == "compare" and (script == "bad.py" or case.get("good_is_bitwise", True)):
        other = [case.get("script_b", script), *case.get("args_b", [])]
    command = [script, *case.get("args_a", [])]
    divergence, hazards = forks.verify(command, other, case.get("compare", "all"))
    return [divergence] if divergence else hazards


@pytest.mark.parametrize(("folder", "case"), list(cases()))
def test_the_fault_is_named_and_its_twin_is_clean(project, forks, folder, case):
    shutil.copytree(folder, project.folder, dirs_exist_ok=True)

    (found,) = problems(project, forks, case, "bad.py")

    lines = {place.line for place in (found.site, found.origin) if place}
    assert lines & set(case["cause_lines"]), found
    assert case["cause"] in ("other", getattr(found, "cause", None) or found.kind), found
    for leftover in project.folder.glob("*.pt"):
        leftover.unlink()
    assert problems(project, forks, case, "good.py") == []
