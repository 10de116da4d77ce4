"""The pages on dumps, the Python API and the examples: their code prints what they show."""

import inspect
import re
import shutil
from pathlib import Path

import pytest

import detlint
from tests.api.helpers import compare, diff_json
from tests.forks.commands import run, run_line
from tests.support import REPOSITORY

PAGES = [
    "dumps",
    "checkpoints",
    "python-api",
    "gpu-waits",
    "example-two-pipelines",
    "example-faster-step",
    "example-recurrent",
]
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONDONTWRITEBYTECODE": None,
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_PLUGINS": "detlint.pytest_plugin",
}


def page(name):
    return (REPOSITORY / "docs" / f"{name}.md").read_text(encoding="utf-8")


def comparable(line):
    """Measurements, their coordinates and the padding around them vary from machine to machine."""
    line, measurements = re.subn(r"(?<![\w.])-?\d+\.\d+(e[-+]\d+)?", "#", line)
    line = re.sub(r"\[[\d, ]*\](?= +#)", "[#]", line) if measurements else line
    return " ".join(line.split())


def follow(session, folder):
    """Run each command of a console block, and return the folder that it ends in."""
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            continue
        result = run_line(command, cwd=folder, env=ENVIRONMENT)
        assert shown or result.returncode == 0, result.stderr
        printed = map(comparable, result.stdout.splitlines())
        for line in shown:
            assert line == "..." or comparable(line) in printed, result.stdout + result.stderr
    return folder


@pytest.mark.parametrize("name", PAGES)
def test_a_page(name, tmp_path):
    shutil.copytree(REPOSITORY / "examples", "examples")
    folder, blocks = tmp_path, re.findall(r"```(\w+)\n(.*?)```", page(name), re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "console":
            folder = follow(text, folder)
        elif named := re.match(r"# (\S+\.py)\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        else:
            result = run("python", "-c", text, env=ENVIRONMENT)
            assert result.returncode == 0 and result.stdout, result.stderr


def test_every_public_name_and_keyword_is_described():
    words = set(
        re.findall(
            r"\w+", " ".join(re.findall(r"`([^`]+)`", page("python-api").replace("```", "")))
        )
    )
    public = {name: getattr(detlint, name) for name in detlint.__all__ if name != "__version__"}
    public |= {name: getattr(detlint.testing, name) for name in detlint.testing.__all__}
    for name, value in public.items():
        keywords = inspect.signature(value).parameters if inspect.isfunction(value) else ()
        assert {name, *keywords} <= words


def test_the_attributes_and_fields_that_are_described_exist():
    report = compare({"x": 1}, {"x": 2})
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*)", page("python-api"), re.MULTILINE))
    assert set(rows) == {name for name in vars(report) if not name.startswith("_")}
    for name, holder in ("divergence", report.divergence), ("tensors", report.tensors[0]):
        described = re.findall(r"`([a-z_]+)`", rows[name].partition(". ")[0])
        assert described and all(hasattr(holder, attribute) for attribute in described)

    table = page("dumps").partition("| Column | JSON |")[2].partition("\n\n")[0]
    fields = re.findall(r"`(\w+)`", " ".join(line.split("|")[2] for line in table.splitlines()[1:]))
    assert fields and set(fields) <= set(diff_json("a", "b")["tensors"][0])
