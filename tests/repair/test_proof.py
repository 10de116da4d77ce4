"""A patch that makes two runs agree in the wrong way is refused, whichever repair offers it."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from detlint.repair import code as write
from detlint.repair.kinds import own_generators
from detlint.repair.patch import Repair
from detlint.repair.repairing import repair
from detlint.runtime.compare.settings import Settings
from detlint.runtime.launch.program import command_for
from detlint.runtime.launch.verify import Plan
from detlint.runtime.record.options import Options
from tests.forks.commands import forking_runner
from tests.runtime.helpers import Project

START = """\
import argparse, random, torch
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
torch.manual_seed(args.seed)
weight = torch.randn(1, requires_grad=True)
"""
EACH_CALL = "for _ in range(3):\n    (weight * random.Random().random()).backward()\n"
ONCE = "rng = random.Random()\n(weight * rng.random()).backward()\n"
IN_WORKERS = """\
class Data(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield random.Random().random()
for x in torch.utils.data.DataLoader(Data(), num_workers=2):
    (weight * x).backward()
"""
NAN = "type('R', (), {'random': lambda _: float('nan')})()"


@pytest.mark.parametrize(
    ("program", "offered", "why"),
    [
        (EACH_CALL, "random.Random(args.seed)", "the same numbers"),
        (ONCE, "random.Random(0)", "seed does not reach"),
        pytest.param(
            IN_WORKERS, "random.Random(args.seed)", "same numbers", marks=pytest.mark.slow
        ),
        pytest.param(ONCE, NAN, "made a loss NaN", marks=pytest.mark.slow),
        pytest.param(ONCE, "random.Random(sed)", "NameError", marks=pytest.mark.slow),
        pytest.param(ONCE, "random.Random(None)", "did not take the cause", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_repair_is_refused(tmp_path, monkeypatch, program, offered, why):
    def only_this(stream, case):
        line = case.seen.line(stream.origin.event)
        calls = case.program.calls_at(line)
        file, call = next(
            c for c in calls if c.file.context.names.callee(c.node) == "random.Random"
        )
        changes = write.replace(call, file, write.Code(offered))
        yield Repair("unseeded", line, "no seed", "seeded it", changes, follows_seed=True)

    monkeypatch.setattr(own_generators, "repairs", only_this)
    monkeypatch.chdir(tmp_path)
    Project(tmp_path).write(START + program)
    plan = Plan(command_for(["train.py"]), Path("runs"), Options(), Settings())

    report = repair(plan, Mock(), forking_runner(), write=True)

    assert report.verdict == "diverged" and not report.repairs.mended
    assert why in report.repairs.refused[0]
    assert (tmp_path / "train.py").read_text() == START + program
