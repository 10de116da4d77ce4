"""The counts of `--syncs` against a device's own, taken from a run that is not traced."""

import json
import shutil

import pytest
import torch

from tests.runtime.helpers import Project
from tests.standin.build import prelude
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow

SETUP = """
import copy, io, json, threading
import numpy as np
from torch import nn
torch.manual_seed(0)
host = torch.arange(12, dtype=torch.uint8)
x = host.to(DEVICE).float()
y, mask, count = x.clone(), x > 5, (x > 8).sum()
index, labels, square = torch.tensor([1, 2]), x.long(), torch.eye(3, device=DEVICE)
weight = nn.Parameter(x.clone())
def in_thread(action):
    thread = threading.Thread(target=action)
    thread.start(), thread.join()
"""
# Each is a line of the program, with the number of times that it waits.
CASES = {
    "x[0].item()": 1,
    "float(x[0]), int(x[1])": 2,
    "x.tolist()": 1,
    "x.cpu().numpy().sum()": 1,
    "x.to('cpu', torch.float64)": 1,
    "x.to('cpu', non_blocking=True)": 0,
    "1 if x.sum() > 0 else 2": 1,
    "max(x[0], x[1], x[2])": 2,
    "f'{x[0]:.2f}'": 1,
    "'%.2f' % x[0]": 1,
    "x[mask]": 1,
    "x.nonzero()": 1,
    "torch.where(mask)": 1,
    "torch.where(mask, x, y)": 0,
    "x.masked_select(mask)": 1,
    "x.masked_fill(mask, 0)": 0,
    "y[mask] = 0": 0,
    "y[mask] = x[:6]": 1,
    "x[count]": 1,
    "x[:count]": 1,
    "list(range(count))": 1,
    "x[labels]": 0,
    "x[index]": 1,
    "x[[1, 2]]": 1,
    "torch.equal(x, y)": 1,
    "torch.allclose(x, y)": 1,
    "3 in x": 1,
    "torch.tensor([1.0, 2.0], device=DEVICE)": 1,
    "x.new_tensor([1, 2])": 1,
    "torch.as_tensor(np.ones(3), device=DEVICE)": 1,
    "torch.tensor([x[0], x[1]])": 2,
    "torch.zeros(3, device=DEVICE).add(1).to(DEVICE).double()": 0,
    "host.clone().to(DEVICE)": 1,
    "host.clone().to(DEVICE, torch.int64)": 1,
    "host.clone().to(DEVICE, torch.int64, non_blocking=True)": 0,
    "host.float().type_as(x)": 1,
    "y.copy_(host)": 1,
    "torch.zeros(12).copy_(x)": 1,
    "torch.zeros(2, 12)[0] = x": 1,
    "(weight * 2).sum().backward()": 0,
    "weight[mask].sum().backward()": 2,
    "(weight * 2).cpu().sum().backward()": 2,
    "in_thread(lambda: x.cpu().sum())": 1,
    "host.sum().item(), torch.rand(3).tolist(), host[host > 3]": 0,
    "torch.save(x, io.BytesIO())": 1,
    "nn.Linear(2, 2).to(DEVICE).to(DEVICE)": 2,
    "copy.deepcopy(x), x.shape, len(x), torch.rand(3, device=DEVICE)": 0,
}
# How often these wait is each backend's own affair.
AT_LEAST_ONCE = ["x.unique()", "labels.bincount()", "torch.linalg.inv(square)", "repr(x)"]
# The estimate has no device to synchronise.
ONLY_ON_A_DEVICE = {"torch.accelerator.synchronize()": 1, "torch.Stream().synchronize()": 1}
# CUDA's `index_put_` counts a mask's values, and so waits. The stand-in's runs on the host, unseen.
UNSEEN_BY_THE_STAND_IN = {"y[mask] = x[:6]": 0, "weight[mask].sum().backward()": 1}
# On the CPU a move has no gradient of its own, and saving copies nothing.
NOT_ESTIMATED = {"(weight * 2).cpu().sum().backward()": 1, "torch.save(x, io.BytesIO())": 0}


def write_cases(project, lines, first, around=""):
    """With `around`, each case is also run inside that block, which fills `seen`."""
    body = "".join(f"{around}{line}  # case {n}\n" for n, line in enumerate(lines))
    project.write(SETUP + "seen = []\n" + body + "print(json.dumps(seen))\n", prelude=first)


def counted(project, lines, first):
    """For each line, its sites."""
    write_cases(project, lines, first)
    syncs = project.show("--syncs", "train.py")["syncs"]
    places = {line: project.at(f"case {n}") for n, line in enumerate(lines)}
    return syncs, {
        line: [site for site in syncs["sites"] if place.items() <= site.items()]
        for line, place in places.items()
    }


def waits(sites):
    return {line: sum(site["syncs"] for site in own) for line, own in sites.items()}


def test_each_line_waits_and_copies_as_the_device_says(tmp_path):
    project, cases = Project(tmp_path), {**CASES, **ONLY_ON_A_DEVICE}
    around = "with standin.counting() as counts:\n    seen.append(counts); "
    write_cases(project, cases, prelude(), around)
    own = dict(zip(cases, json.loads(project.python("train.py").stdout), strict=True))
    syncs, sites = counted(project, [*cases, *AT_LEAST_ONCE], prelude())
    assert (syncs["estimate"], syncs["device"]) == (False, "standin")
    assert [line for line in AT_LEAST_ONCE if not sites.pop(line)] == []
    assert waits(sites) == cases
    assert {line: counts["waits"] for line, counts in own.items()} == cases | UNSEEN_BY_THE_STAND_IN
    assert {line: sum(site["bytes"] for site in found) for line, found in sites.items()} == {
        line: counts["bytes_to_host"] + counts["bytes_to_device"] for line, counts in own.items()
    }


def test_the_estimate_is_what_a_device_would_show(tmp_path):
    first = "import torch; DEVICE = torch.device('cpu')\n"
    syncs, sites = counted(Project(tmp_path), [*CASES, *AT_LEAST_ONCE], first)
    assert (syncs["estimate"], syncs["device"]) == (True, None)
    assert [line for line in AT_LEAST_ONCE if not sites.pop(line)] == []
    assert waits(sites) == {**CASES, **NOT_ESTIMATED}


@pytest.mark.device
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_each_line_waits_as_often_as_cuda_warns(tmp_path):
    project = Project(tmp_path, forked=False)  # forks see no GPU
    # The warnings of other threads, such as that of a backward pass, go to standard error.
    cases = [line for line in CASES if "backward" not in line and "thread" not in line]
    around = (
        "import warnings; torch.cuda.set_sync_debug_mode('warn')\n"
        "with warnings.catch_warnings(record=True) as caught:\n"
        "    warnings.simplefilter('always'); seen.append(caught); "
    )
    write_cases(project, cases, prelude("cuda"), around)
    source = (tmp_path / "train.py").read_text()
    count = "[sum('synchronizing' in str(w.message) for w in caught) for caught in seen]"
    (tmp_path / "train.py").write_text(source.replace("dumps(seen)", f"dumps({count})"))
    warned = dict(zip(cases, json.loads(project.python("train.py").stdout), strict=True))
    assert any(warned.values())
    assert waits(counted(project, cases, prelude("cuda"))[1]) == warned


TRAINING = """
    import json, detlint
    from torch import nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.1), nn.Linear(64, 4)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(DEVICE.type)
    for step in range(5):
        batch = torch.randn(8, 64).to(DEVICE)  # send
        loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)  # scaler
        scaler.update()
        print(loss.item())  # read
        detlint.dump("loss", loss)
    print(json.dumps(standin.counts()))
"""


def test_a_training_run_waits_as_the_device_says_and_the_tracer_is_not_counted(tmp_path):
    project = Project(tmp_path)
    project.write(TRAINING, prelude=prelude())
    *losses, own = project.python("train.py").stdout.splitlines()
    traced = project.trace("--syncs", "--dump", "*", "train.py")
    *traced_losses, with_tracer = traced.stdout.splitlines()
    assert traced_losses == losses
    assert json.loads(with_tracer)["waits"] > json.loads(own)["waits"]  # so there was some to omit
    syncs = project.json("show", "trace")["syncs"]
    assert syncs["total"]["syncs"] == json.loads(own)["waits"]
    assert syncs["per_step"]["syncs"] == 3
    usual = {site["line"]: site for site in syncs["sites"] if site["per_step"]}
    assert set(usual) == {project.at(name)["line"] for name in ("send", "scaler", "read")}
    assert usual[project.at("scaler")["line"]]["library"]["file"] == "torch/amp/grad_scaler.py"
    result = project.detlint("check", "--trace", "trace", "--select", "DET2", "train.py")
    assert "`fused=True`" in result.stdout
    assert result.stderr == ""


def test_the_faster_step_is_faster_and_exact_on_a_device(tmp_path):
    shutil.copytree(REPOSITORY / "examples" / "faster_step", tmp_path, dirs_exist_ok=True)
    before = tmp_path / "before.py"
    choice = '"cuda" if torch.cuda.is_available() else "cpu"'
    before.write_text(prelude() + before.read_text().replace(choice, "DEVICE"))
    result = Project(tmp_path).detlint("verify", "--syncs", "--against", "after.py", "before.py")
    assert result.returncode == 0, result.stdout
    assert "syncs a step: 3 before, 0 after (on standin)\n" in result.stdout
