"""A program computes the same after `--fix` has been through the library that it runs on."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from tests.static.helpers import check
from tests.support import REPOSITORY, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "program", "options"),
    [
        ("diffusers", "diffusers_ddpm.py", []),
        # It gets no safe fix. These rules' unsafe ones hold on a CPU.
        ("stable_baselines3", "sb3_ppo.py", ["--unsafe-fixes", "--select", "DET2,DET3"]),
    ],
)
def test_the_hash_is_unchanged(tmp_path, library, program, options):
    installed = Path(importlib.util.find_spec(library).origin).parent
    shutil.copytree(installed, tmp_path / library, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "tests" / "runtime" / "stacks" / program, tmp_path)

    def final_hash():
        # The copy lies beside the program, so it is the one that Python imports.
        lines = run(sys.executable, program, cwd=tmp_path).stdout.splitlines()
        [printed] = [line for line in lines if line.startswith("HASH")]
        return printed

    before = final_hash()
    fixing = check(tmp_path, "--fix", *options, library)

    assert "Fixed " in fixing.stdout and fixing.stderr == ""
    assert final_hash() == before
