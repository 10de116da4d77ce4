"""Many faults, each beside its repair, and correct programs that look faulty.

The programs are in twins/. Each begins `=== name cause [ranks] [variant] [inexact]`. A line that
ends in `bad` or `good` belongs to that twin alone, and `blame` marks a right answer; the causes and
lines are model-labelled. With `variant`, the second run has VARIANT set, and with `inexact` even
the repair rounds differently then.
"""

import re
from pathlib import Path

import pytest

from tests.runtime.helpers import HERE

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
EITHER_WORD = {"different-seed": "unseeded", "race": "order"}


def programs(name):
    blocks = re.split(r"^=== ", (HERE / "twins" / f"{name}.txt").read_text(), flags=re.MULTILINE)
    for block in blocks[1:]:
        head, _, text = block.partition("\n")
        title, cause, *traits = head.split()
        yield pytest.param(name, cause, traits, text, id=title)


def write(text, twin):
    """Write one twin, and return the lines that may be blamed."""
    other = "good" if twin == "bad" else "bad"
    lines = [line for line in (PRELUDE + text).splitlines() if f"  # {other}" not in line]
    Path("train.py").write_text("\n".join(lines))
    return {number for number, line in enumerate(lines, 1) if line.endswith(" blame")}


def problems(forks, mode, against):
    if mode == "within-run":
        return None, forks.hazards("train.py")
    return forks.verify(["train.py"], ["train.py", "variant"] if against else None)


@pytest.mark.parametrize(
    ("mode", "cause", "traits", "text"),
    [*programs("rerun"), *programs("within-run"), *programs("compare")],
)
def test_the_fault_is_named_and_its_repair_is_clean(forks, mode, cause, traits, text):
    forks.ranks = "ranks" in traits
    lines = write(text, "bad")
    divergence, hazards = problems(forks, mode, "variant" in traits)
    found = hazards[0] if mode == "within-run" else divergence
    word = found.kind if mode == "within-run" else found.cause
    assert cause == "other" or EITHER_WORD.get(word, word) == EITHER_WORD.get(cause, cause), found
    assert lines & {place.line for place in (found.site, found.origin) if place}, found

    write(text, "good")
    assert problems(forks, mode, "variant" in traits and "inexact" not in traits) == (None, [])


@pytest.mark.parametrize(("mode", "cause", "traits", "text"), list(programs("correct")))
def test_a_correct_program_raises_no_alarm(forks, mode, cause, traits, text):
    forks.ranks = "ranks" in traits
    write(text, "good")
    assert problems(forks, mode, "variant" in traits) == (None, [])


def test_a_draw_in_a_shared_helper_is_shown_with_the_call_that_one_run_makes(forks):
    text = "torch.manual_seed(0)\nmodel = mlp()\nif VARIANT:\n    ema = mlp()  # blame\n"
    lines = write(text + "print(model(torch.randn(8)).item())", "bad")
    divergence, _ = problems(forks, "compare", against=True)
    assert (divergence.cause, {divergence.caller.line}) == ("extra-draw", lines)
