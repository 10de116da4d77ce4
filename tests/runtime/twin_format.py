"""The programs in twins/*.txt: faults beside their repairs, and correct programs that look faulty.

Each begins `=== name cause [trait ...]`. The cause is a divergence's, a hazard's kind, or `none`
for a correct program. Causes and lines are model-labelled.

    ranks      each run is two ranks
    variant    the second run has VARIANT set, and only results are compared
    inexact    even the repair rounds differently in the variant, so it is only run twice
    results    only results are compared
    one-run    the fault is a hazard in one trace; implied by a kind that only hazards have
    slow       it is left to the slow tests
    several    other hazards follow this one
    host       on an accelerator the program really does otherwise, as its comment says

A line may end in a comment that lists some of these words:

    bad, good  the line belongs to that twin alone
    origin     the report's origin is this line. With no such line, it has no origin
    site       the report's site is this line
"""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.runtime.helpers import HERE
from tests.standin.build import prelude

PRELUDE = """\
import copy, ctypes, io, os, random, sys, threading, time
import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import *
if "RANK" in os.environ:
    dist.init_process_group("gloo")
VARIANT = "variant" in sys.argv
# Stands in for timing and the heap: true in every second run that `verify` makes.
SECOND = os.path.basename(os.environ.get("DETLINT_RUN_DIR", "")).split("-")[0].endswith("2")
def mlp(p=0.2):
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(p), nn.Linear(16, 1))
def learn(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
_TRAITS = {"ranks", "variant", "inexact", "results", "one-run", "slow", "several", "host"}
_MARKS = {"bad", "good", "origin", "site"}
_HAZARDS_ONLY = {"duplicate-stream", "ranks-disagree"}


@dataclass(frozen=True)
class Twin:
    """One block of a twins file. `side` is "bad" or "good" throughout."""

    name: str
    cause: str
    traits: frozenset[str]
    text: str
    device: str = "cpu"

    @property
    def is_hazard(self):
        return "one-run" in self.traits or self.cause in _HAZARDS_ONLY

    def source(self, side):
        other = "good" if side == "bad" else "bad"
        placing = "import torch\n" if self.device == "cpu" else prelude(self.device, placed=True)
        lines = (PRELUDE.replace("import torch\n", placing) + self.text).splitlines()
        return "".join(f"{line}\n" for line in lines if other not in _marks(line))

    def line(self, mark):
        """The number of the faulty program's line that has this mark, or None."""
        lines = enumerate(self.source("bad").splitlines(), 1)
        numbers = [number for number, line in lines if mark in _marks(line)]
        assert len(numbers) < 2, f"{self.name} has several lines marked {mark}"
        return numbers[0] if numbers else None

    def run(self, forks, side):
        """The divergence or None, and the hazards. Writes train.py in the working folder."""
        Path("train.py").write_text(self.source(side))
        forks.ranks = "ranks" in self.traits
        if self.is_hazard:
            return None, list(forks.hazards("train.py"))
        varies = "variant" in self.traits and (side == "bad" or "inexact" not in self.traits)
        scope = "results" if "results" in self.traits else "all"
        return forks.verify(["train.py"], ["train.py", "variant"] if varies else None, scope)


def _marks(line):
    words = set(line.partition("  # ")[2].split(", "))
    return words if words <= _MARKS else set()


def read_twins():
    for path in sorted(HERE.glob("twins/*.txt")):
        for block in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
            head, _, text = block.partition("\n")
            name, cause, *traits = head.split()
            assert set(traits) <= _TRAITS, f"{path.name}: {head}"
            yield Twin(name, cause, frozenset(traits), text)


def _case(twin):
    return pytest.param(twin, id=twin.name, marks=[pytest.mark.slow] * ("slow" in twin.traits))


FAULTS = [_case(twin) for twin in read_twins() if twin.cause != "none"]
CORRECT = [_case(twin) for twin in read_twins() if twin.cause == "none"]
