"""`verify --resume` under trainers and ranks. The lines that it gives to paste are run."""

import importlib.util
import textwrap

import pytest

from tests.runtime.helpers import TWO_RANKS, Project, assert_identical, blame

pytestmark = pytest.mark.slow

COMMON = """
import sys
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

RESUME = "resume" in sys.argv

class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        self.calls, self.noise = 0, torch.Generator().manual_seed(1)

    def forward(self, x, labels=None):
        self.calls += self.training
        x = x + torch.randn(x.shape, generator=self.noise) * np.random.uniform()
        return {"loss": self.net(x).pow(2).mean() * min(1, self.calls / 50)}
"""
LIGHTNING = """
import lightning as L

class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.noisy = Noisy()

    def training_step(self, batch, _):
        return self.noisy(batch)["loss"]

    def validation_step(self, batch, _):
        self.log("val", self.noisy(batch)["loss"])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

def main():
    L.seed_everything(0)
    data, module = torch.randn(32, 4), Module()
    saving = L.pytorch.callbacks.ModelCheckpoint("out", save_last=True)
    trainer = L.Trainer(max_epochs=50, accelerator="cpu", callbacks=[saving])
    loaders = DataLoader(data, 4, shuffle=True), DataLoader(data, 16)
    trainer.fit(module, *loaders, ckpt_path="out/last.ckpt" if RESUME else None)  # call

main()
"""
TRANSFORMERS = """
from transformers import Trainer, TrainingArguments, set_seed

set_seed(42)
rows, model = [{"x": x} for x in torch.randn(64, 4)], Noisy()
options = TrainingArguments(
    "out", max_steps=500, save_steps=6, logging_steps=2, use_cpu=True, report_to=[]
)
trainer = Trainer(model, options, train_dataset=rows)
trainer.train(resume_from_checkpoint=RESUME)  # call
"""
ACCELERATE = """
from accelerate import Accelerator
from accelerate.utils import set_seed

set_seed(0)
accelerator, model = Accelerator(cpu=True), Noisy()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
loader = DataLoader(torch.randn(32, 4), 4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
RESUME and accelerator.load_state("out")  # call
for epoch in range(RESUME, 50):
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(model(batch)["loss"])
        optimizer.step()
        scheduler.step()
    accelerator.save_state("out")
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def faults(report):
    return {row["name"] for row in report["state"] if row["status"] != "restored"}


@pytest.mark.parametrize(
    ("library", "program", "own", "others"),
    [
        ("lightning", LIGHTNING, "module.noisy", {"torch global", "numpy global"}),
        ("transformers", TRANSFORMERS, "model", set()),
        ("accelerate", ACCELERATE, "model", {"StepLR.last_epoch"}),
    ],
    ids=["lightning", "transformers", "accelerate"],
)
def test_the_lines_to_paste_mend_a_trainers_resume(project, library, program, own, others):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    project.write(COMMON + program)
    words = ("--before-each", "rm -rf out", "--resume", "train.py resume", "train.py")
    report = project.verify(*words)
    assert faults(report) == {"Noisy.calls", f"torch.Generator `{own}.noise`", *others}, report
    assert blame(report) == ("state-not-restored", project.at("call"))

    (paste,) = (row["help"].partition("\n")[2] for row in report["state"] if "\n" in row["help"])
    lines = (project.folder / "train.py").read_text().splitlines()
    at = project.at("call")["line"] - 1
    lines.insert(at, textwrap.indent(paste, lines[at].removesuffix(lines[at].lstrip())))
    project.write("\n".join(lines))
    assert_identical(project.verify(*words))


RANKS = """
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 1)))
    optimizer, start = torch.optim.Adam(model.parameters(), 0.01), 0
    key = "rng" if "shared" in sys.argv else f"rng{rank}"

    def state(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step, key: torch.get_rng_state()}

    if "resume" in sys.argv:
        saved = state(0)
        dcp.load(saved, checkpoint_id="out")
        parts = {"model_state_dict": saved["model"], "optim_state_dict": saved["optimizer"]}
        set_state_dict(model, optimizer, **parts)
        torch.set_rng_state(saved[key])
        start = int(saved["step"])
    for step in range(start, 100):
        optimizer.zero_grad()
        model(torch.randn(4, 4)).pow(2).mean().backward()
        optimizer.step()
        if step % 3 == 2:
            dcp.save(state(step + 1), checkpoint_id="out")  # save
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("shared", [[], ["shared"]])
def test_each_rank_has_its_rows_with_a_distributed_checkpoint(project, shared):
    project.torch(RANKS)
    command = [*TWO_RANKS[1:], "train.py", *shared]
    report = project.verify("--resume", " ".join([*command, "resume"]), "--", *command)
    if not shared:
        assert_identical(report)
        assert {"Adam state (rank0)", "torch global (rank1)"} <= {
            r["name"] for r in report["state"]
        }
    else:
        (row,) = (row for row in report["state"] if row["status"] != "restored")
        assert row["name"].startswith("torch global (rank") and "the state of rank" in row["detail"]
        assert row["origin"] == project.at("save")
