"""What the programs in patches.txt import. There is no optimiser, since building one is slow."""

import os

import torch

# Stands in for timing: true in the second run of each trial.
SECOND = os.path.basename(os.environ.get("DETLINT_RUN_DIR", "")).startswith("run2")


def fit(model, batch, quiet=False):
    for _ in range(3):
        loss = model(torch.as_tensor(batch()).float()).pow(2).mean()
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for p in model.parameters():
                p -= 0.01 * p.grad
    if not quiet:
        print(loss.item())
