"""The same step with no sync, narrow transfers and a fused EMA.

With `--lerp` it takes the obvious way to fuse the EMA, which rounds differently.
"""

import sys

import torch
from before import DECAY, Batches, main
from torch import nn
from torch.nn import Module
from torch.optim import Optimizer


def train(model: Module, ema: Module, optimizer: Optimizer, batches: Batches, device: str) -> float:
    averages, weights = list(ema.parameters()), list(model.parameters())
    total = torch.zeros((), dtype=torch.float64, device=device)  # as wide as Python's float
    for pixels, labels in batches:
        images = pixels.to(device, non_blocking=True).float() / 255
        targets = labels.to(device, non_blocking=True).long()
        loss = nn.functional.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            if "--lerp" in sys.argv:
                torch._foreach_lerp_(averages, weights, 1 - DECAY)
            else:
                torch._foreach_mul_(averages, DECAY)
                torch._foreach_add_(averages, weights, alpha=1 - DECAY)
        total += loss.detach()
    return total.item() / len(batches)


if __name__ == "__main__":
    main(train)
