"""The README and the pages for developers show what really happens."""

import re
import shlex
import shutil

import pytest

from detlint.output.rule_pages import reference
from detlint.rules import all_rules
from tests.forks.commands import run
from tests.support import REPOSITORY

README = (REPOSITORY / "README.md").read_text()
PAGES = sorted((REPOSITORY / "docs").glob("*.md"))


@pytest.fixture
def clone(tmp_path):
    (tmp_path / "examples").mkdir()
    shutil.copy(REPOSITORY / "examples" / "train.py", tmp_path / "examples")
    return tmp_path


def block(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def without_samples(text):
    return re.sub(r"(run \d +)\[.*\]", r"\1", text)


@pytest.mark.parametrize(
    ("page", "start"),
    [("README.md", "detlint check"), ("docs/why-runs-differ.md", "detlint verify")],
)
def test_a_page_shows_real_output(clone, page, start):
    shown = re.search(rf"\$ ({start}.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)[1]
    command, _, output = shown.partition("\n")

    result = run(*shlex.split(command), cwd=clone)

    assert result.returncode == 1
    assert without_samples(result.stdout).startswith(without_samples(output.rstrip()))


def test_the_readme_shows_the_repair_that_is_tested_for_the_manual():
    assert block(README, "console") == block((REPOSITORY / "docs/repair.md").read_text(), "console")


def test_once_seeded_the_example_is_the_same_before_and_after_the_safe_fixes(clone):
    seeded = (clone / "examples/train.py").read_text().replace("default_rng()", "default_rng(0)")
    for name in ("before.py", "after.py"):
        (clone / name).write_text(seeded)

    fixing = run("detlint", "check", "--fix", "after.py", cwd=clone)
    words = ["verify", "--compare", "results", "--against", "after.py", "before.py"]
    result = run("detlint", *words, cwd=clone)

    assert "Fixed 2 findings" in fixing.stdout
    assert (result.returncode, result.stdout.partition(".")[0]) == (0, "Identical")


def test_the_rule_reference_is_current():
    written = (REPOSITORY / "docs" / "rules.md").read_text("utf-8")

    assert written == reference(all_rules().values()), "run scripts/generate-docs"


def test_one_file_adds_a_rule(tmp_path):
    junk = shutil.ignore_patterns("__pycache__", "runtime")
    package = shutil.copytree(REPOSITORY / "detlint", tmp_path / "site" / "detlint", ignore=junk)
    (package / "runtime").symlink_to(REPOSITORY / "runtime")
    rule = block((REPOSITORY / "docs" / "architecture.md").read_text(), "python")
    (package / "rules" / "order" / "benchmark_mode.py").write_text(rule)
    (tmp_path / "a.py").write_text("from torch.backends import cudnn\ncudnn.flags(benchmark=True)")

    result = run("detlint", "check", "a.py", cwd=tmp_path, env={"PYTHONPATH": package.parent})

    assert result.stdout.startswith("a.py:2:1: DET499 kernels may differ between runs")


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+\.md)", README)) == {page.name for page in PAGES}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page

        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
