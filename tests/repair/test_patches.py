"""Each kind of repair, on the programs in patches.txt.

A program begins with `=== name [arguments of verify]`, and a further file with `--- name`. The
lines that the patch removes begin with `-`, those that it adds with `+`, and the rest with a space.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.runtime.helpers import Project

HERE = Path(__file__).parent
BLOCKS = re.split(r"(?m)^=== ", (HERE / "patches.txt").read_text())[1:]


def side(text, other):
    return "".join(line[1:] + "\n" for line in text.splitlines() if not line.startswith(other))


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS, ids=[block.split()[0] for block in BLOCKS])
def test_the_patch_is_the_one_that_a_maintainer_would_write(tmp_path, block):
    heading, _, body = block.partition("\n")
    first, *rest = re.split(r"(?m)^--- (.*)\n", body)
    files = {"train.py": first, **dict(zip(rest[::2], rest[1::2], strict=True))}
    project, words = Project(tmp_path), shlex.split(heading)[1:]
    shutil.copy(HERE / "fitting.py", tmp_path)
    for name, text in files.items():
        project.write(side(text, "+"), name)

    result = project.detlint("verify", "--fix", *(words or ["train.py"]))

    assert result.returncode == 0, result.stdout + result.stderr
    for name, text in files.items():
        assert (tmp_path / name).read_text() == side(text, "-")
    if not words:  # without detlint too
        printed = project.python("train.py").stdout
        assert printed and printed == project.python("train.py").stdout
        if '"--seed"' in first:
            assert project.python("train.py", "--seed", "7").stdout not in ("", printed)
