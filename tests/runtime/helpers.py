"""Writing a program, running detlint on it, and reading the answer."""

import json
import os
import sys
import textwrap
from pathlib import Path

from tests import support
from tests.forks import commands
from tests.forks.client import DEVICE as DEVICE

HERE = Path(__file__).parent
DETLINT = (sys.executable, "-m", "detlint")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
TWO_RANKS = ("--", *TORCHRUN, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
ENVIRONMENT = {
    "PYTHONHASHSEED": None,
    "PYTHONDONTWRITEBYTECODE": None,  # or each of a thousand processes would compile detlint
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else None,
}

# A training step with no optimiser, since building one takes longer than most of these programs.
PRELUDE = """\
import os, random, sys, threading, time
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

def update(model, loss):
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for p in model.parameters():
            p -= 0.1 * p.grad

# Stands in for timing: true in every second run that `verify` makes.
SECOND = os.path.basename(os.environ.get("DETLINT_RUN_DIR", "")).split("-")[0].endswith("2")
"""


class Project:
    """A folder with programs in it. A line that ends in `# name` can be looked up by that name.

    Commands are forked from the warm servers of tests/forks, unless `forked` is false.
    """

    def __init__(self, folder, forked=True):
        self.folder = Path(folder)
        self.forked = forked

    def write(self, text, name="train.py", prelude=""):
        (self.folder / name).write_text(prelude + textwrap.dedent(text), encoding="utf-8")
        return name

    def torch(self, text, name="train.py"):
        return self.write(text, name, PRELUDE)

    def at(self, marker, name="train.py"):
        lines = (self.folder / name).read_text(encoding="utf-8").splitlines()
        (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
        return {"file": name, "line": number}

    def run(self, *command, env=None, **options):
        run = commands.run if self.forked else support.run
        return run(*command, cwd=self.folder, env={**ENVIRONMENT, **(env or {})}, **options)

    def environment(self):
        return {k: v for k, v in {**os.environ, **ENVIRONMENT}.items() if v is not None}

    def python(self, *words, **options):
        return self.run(sys.executable, *words, **options)

    def detlint(self, *words, **options):
        return self.run(*DETLINT, *words, **options)

    def json(self, command, *words, **options):
        result = self.detlint(command, "--output-format", "json", *words, **options)
        assert result.stdout.startswith("{"), result.stderr
        answer = json.loads(result.stdout)
        if command != "show":
            statuses = {"identical": 0, "diverged": 1, "inconclusive": 2}
            assert result.returncode == statuses[answer["verdict"]]
        return answer

    def verify(self, *words, **options):
        return self.json("verify", *(words or ["train.py"]), **options)

    def trace(self, *words, to="trace", **options):
        result = self.detlint("trace", "-o", to, *(words or ["train.py"]), **options)
        assert result.returncode == 0, result.stderr
        return result

    def show(self, *words):
        """Trace the program, and return the summary."""
        self.trace(*words)
        return self.json("show", "trace")


def assert_identical(report):
    assert (report["verdict"], report["hazards"]) == ("identical", []), report


def blame(report):
    """The cause, and the line to change."""
    assert report["verdict"] == "diverged", report
    return report["divergence"]["cause"], report["divergence"]["origin"]


def draws_at(summary, place):
    return sum(site["draws"] for site in summary["sites"] if place.items() <= site.items())
