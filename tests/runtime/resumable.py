"""A program that resumes correctly. Each word of its command line plants one fault."""

import copy
import itertools
import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

FAULTS = set(sys.argv[1:])


class Average:
    def __init__(self, model):
        self.model = copy.deepcopy(model)
        self.updates = 0

    def update(self, model):
        self.updates += 1
        for mean, weight in zip(self.model.parameters(), model.parameters(), strict=True):
            mean.data.lerp_(weight.data, 1 / self.updates)


class Meter:
    def __init__(self):
        self.total, self.count = 0.0, 0


def estimate_loss():
    with torch.no_grad():
        return sum(model(torch.randn(4, 4)).sum() for _ in range(2))


def get_noise():
    return torch.from_numpy(own.normal(size=(4, 4))).float()


def batches(done):
    while True:
        order = torch.Generator().manual_seed(done // 12)
        loader = DataLoader(data, 4, shuffle=True, generator=order)  # loader
        yield from itertools.islice(loader, done % 12, None)
        done += 12 - done % 12


def schedule():
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: (n + 1) / 100)  # scheduler


torch.manual_seed(0)
np.random.seed(0)
own = np.random.default_rng(0)
data = torch.randn(48, 4)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), 0.5)
scheduler = None if "late" in FAULTS and "resume" in FAULTS else schedule()
scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=3)
average, meter, start = Average(model), Meter(), 0
saved = torch.load("last.pt", weights_only=False) if "resume" in FAULTS else {}  # load
for name, part in {"model": model, "optimizer": optimizer, "scaler": scaler}.items():
    if name in saved and name not in FAULTS:
        part.load_state_dict(saved[name])
if saved:
    start = saved["step"] - ("repeats" in FAULTS)
    scheduler = scheduler or schedule()
    if "scheduler" in saved:
        scheduler.load_state_dict(saved["scheduler"])
    average.model.load_state_dict(saved["average"])
    average.updates = saved.get("updates", 0)
    np.random.set_state(saved.get("numpy", np.random.get_state()))
    own.bit_generator.state = saved.get("own", own.bit_generator.state)
    torch.set_rng_state(saved.get("torch", torch.get_rng_state()))  # restore
if "reseeds" in FAULTS:
    torch.manual_seed(0)  # reseed
done = saved.get("step", 0)
stream = batches(0 if "epoch" in FAULTS else done + ((saved and "ahead" in FAULTS) or 0))
noise = saved["noise"] if "noise" in saved else get_noise()  # first noise
for step in range(start, 40):
    if step % 8 == 0 and (step > start or "evaluates" in FAULTS):
        estimate_loss()  # evaluate
    if step % 8 == 0 and step > start:
        state = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "scheduler": scheduler.state_dict(),
            "scaler": scaler.state_dict(),
            "average": average.model.state_dict(),
            "updates": average.updates,
            "torch": torch.get_rng_state(),
            "numpy": np.random.get_state(),
            "own": own.bit_generator.state,
            "noise": noise,
            "step": step,
        }
        torch.save({k: v for k, v in state.items() if f"no-{k}" not in FAULTS}, "last.pt")  # save
    loss = model(next(stream) * np.random.uniform(0.9, 1.1) + noise).pow(2).mean()
    noise = get_noise()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    average.update(model)
    meter.total, meter.count = meter.total + loss.item(), meter.count + 1
    print(f"loss {loss.item():.6f}")
