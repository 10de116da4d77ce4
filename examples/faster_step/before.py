"""A training step that waits for the device, widens data on the host, and loops over weights."""

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import Module
from torch.optim import Optimizer

import detlint

DECAY = 0.99
Batches = list[tuple[torch.Tensor, torch.Tensor]]


def train(model: Module, ema: Module, optimizer: Optimizer, batches: Batches, device: str) -> float:
    total = 0.0
    for pixels, labels in batches:
        images = pixels.float().to(device) / 255
        targets = labels.long().to(device)
        loss = nn.functional.cross_entropy(model(images), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for average, weight in zip(ema.parameters(), model.parameters(), strict=True):
                average.mul_(DECAY).add_(weight, alpha=1 - DECAY)
        total += loss.item()
    return total / len(batches)


def main(train: Callable[..., float]) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 10))
    ema = copy.deepcopy(model.to(device))
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.Generator().manual_seed(1)
    pixels = torch.randint(256, (20, 16, 64), dtype=torch.uint8, generator=data)
    labels = torch.randint(10, (20, 16), dtype=torch.uint8, generator=data)

    mean_loss = train(model, ema, optimizer, list(zip(pixels, labels, strict=True)), device)

    # Losses and the optimiser's weights are recorded anyway. These two are neither.
    detlint.dump("mean_loss", mean_loss)
    detlint.dump("ema", ema)
    print(f"mean loss {mean_loss:.4f}")


if __name__ == "__main__":
    main(train)
