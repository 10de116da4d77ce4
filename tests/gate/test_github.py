"""`--output-format github`, and the manual's page and workflow."""

import os
import re
import shlex

import pytest

from detlint.output.runtime_github import github_lines
from detlint.runtime.compare.report import Blame, Divergence, Edit, Hazard, Report
from detlint.runtime.store.layout import Place
from tests import support
from tests.engine.helpers import client
from tests.gate.helpers import DRAWS, TANH
from tests.runtime.test_pages import blocks


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """The workflow commands for a report, as the runner would find them in the log."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,b.py").write_text("first()\nsecond()\n")

    def of(origin=None, site=None, message="", verdict="diverged", **fields):
        found = Divergence("other", message, "look", "main", 0, site, origin)
        report = Report(verdict, "So.", (), divergence=found if origin or site else None, **fields)
        lines = "\n".join(github_lines(report)).split("\n")
        return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]

    return of


def test_a_line_is_marked_where_it_stands_today(commands):
    (mark,) = commands(Place("a,b.py", 7, text="second()"))

    assert mark.startswith("::error title=detlint%3A diverged (other),file=a%2Cb.py,line=2::So.")


def test_a_line_that_is_gone_is_marked_at_its_edit_and_a_librarys_at_the_users(commands):
    site, edit = Place("a,b.py", 1, text="first()"), Edit(Place("a,b.py", 2), "gone()")

    (mark,) = commands(Place("a,b.py", 1, text="gone()"), site, edits=(edit,), blame=Blame.ALONE)
    assert ",line=2::" in mark
    assert ",line=1::" in commands(Place("torch/nn/init.py", 9), site)[0]


def test_what_the_program_printed_commands_nothing(commands):
    notes = ("  ::add-mask::x", "a ##[error]b", "100%\n::warning::c")

    (mark,) = commands(verdict="inconclusive", notes=notes)

    assert mark.startswith("::error title=detlint%3A inconclusive::") and "100%25" in mark


def test_a_pass_has_only_its_hazards_marked(commands):
    hazard = Hazard("unseeded", "Never seeded.", "seed it", Place("a,b.py", 1), None)

    assert commands(verdict="identical") == []
    assert commands(verdict="identical", hazards=(hazard,))[0].startswith("::warning ")


def test_diff_marks_the_line_too(project):
    project.write("import random\nrandom.random()")
    project.verify("--no-rerun", "-o", "runs", "train.py")

    result = project.detlint("diff", "--output-format=github", "runs/run1", "runs/run2")

    assert result.returncode == 1 and ",file=train.py,line=2::" in result.stdout


def without_variable_parts(text):
    return re.sub(r"\b[0-9a-f]{10}\b|\d\.\d{4,}|\d\.\de-\d\d", "#", text)


@pytest.mark.slow
def test_the_manual_shows_a_real_report(repo):
    repo.put({"model.py": TANH.replace("  # activation", "")})
    command, _, shown = blocks("changed-numbers.md", "console")[0].partition("\n")

    result = repo.detlint(*shlex.split(command)[2:])

    assert without_variable_parts(result.stdout).startswith(without_variable_parts(shown))


WORKFLOWS = [text for text in blocks("ci.md", "yaml") if "runs-on" in text]


@pytest.mark.slow
def test_the_workflows_pass_actionlint(tmp_path):
    actionlint = client("actionlint/bin/actionlint", "actionlint")
    path = f"{actionlint.parent}:{os.environ['PATH']}"  # it looks for shellcheck
    assert len(WORKFLOWS) == 2

    for workflow in WORKFLOWS:
        result = support.run(actionlint, "-", input=workflow, cwd=tmp_path, env={"PATH": path})
        assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.slow
def test_the_workflows_command_marks_the_line_in_a_shallow_clone_of_the_merge(repo):
    repo.commit({"train.py": DRAWS, "size.py": "SIZE = 2"})
    repo.git("switch", "--quiet", "--create", "change")
    repo.commit({"size.py": "SIZE = 3"})
    repo.git("switch", "--quiet", "main")
    repo.git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    depth = re.search(r"fetch-depth: (\d+)", WORKFLOWS[-1])[1]
    repo.git("clone", "--quiet", f"--depth={depth}", repo.folder.as_uri(), "../runner")
    command = shlex.split(re.search(r"detlint verify .*", WORKFLOWS[-1])[0])

    result = type(repo)(repo.folder.parent / "runner").detlint(*command[1:])

    assert result.returncode == 1 and ",file=size.py,line=1::" in result.stdout
