"""A tiny MLP with dropout: time goes to per-op overhead, the worst case for a tracer."""

import hashlib
import time

import torch
from torch import nn


def train(steps: int) -> tuple[float, str]:
    """The CPU time of the loop alone, and a hash of the weights that it leaves."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(16, 32),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(32, 32),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(32, 1),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    start = time.process_time()
    for _ in range(steps):
        x = torch.randn(16, 16)
        loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    seconds = time.process_time() - start
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    return seconds, hashlib.sha256(weights).hexdigest()[:16]
