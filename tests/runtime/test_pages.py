"""The commands and the code that the tracer's pages show."""

import re
import shlex
import shutil
import sys

from tests.support import REPOSITORY


def blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def without_samples(text):
    return re.sub(r"(run \d +)\[.*\]", r"\1", text)


def test_the_first_report_is_real(project):
    (project.folder / "examples").mkdir()
    shutil.copy(REPOSITORY / "examples" / "train.py", project.folder / "examples")
    command, _, shown = blocks("why-runs-differ.md", "console")[0].partition("\n")
    result = project.detlint(*shlex.split(command)[2:])
    assert without_samples(result.stdout).startswith(without_samples(shown))


def test_the_commands_that_compare_two_programs(project):
    project.write("import random\nrandom.seed(0)\nrandom.random()", "original.py")
    project.write("from random import Random\nRandom(0).random()", "port.py")
    first, second = blocks("comparing.md", "console")
    for line in (first + second).replace("/opt/new/bin/python", sys.executable).splitlines():
        result = project.detlint(*shlex.split(line)[2:])
        assert result.returncode == 0, result.stderr
        assert " trace " in line or result.stdout.startswith("Identical.")


def test_the_validation_loader_leaves_the_global_generator_alone(project):
    (line,) = blocks("comparing.md", "python")
    project.torch(
        f"val, before = range(32), torch.get_rng_state()\n{line}"
        "print(len(list(val_loader)), torch.equal(before, torch.get_rng_state()))"
    )
    assert project.python("train.py").stdout == "2 True\n"
