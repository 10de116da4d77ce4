"""A transformer of 1.1 billion bfloat16 parameters on an accelerator, 4,096 tokens a step."""

import time

import torch
from torch import nn

WIDTH, LAYERS, WORDS, BATCH = 2048, 20, 32_000, (4, 1024)

torch.manual_seed(0)
device = torch.accelerator.current_accelerator()
with device:
    layer = nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dropout=0.1, batch_first=True)
    layers = nn.TransformerEncoder(layer, LAYERS)
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), layers, nn.Linear(WIDTH, WORDS)).bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)


def train(steps: int) -> tuple[float, str]:
    """The wall time of so many more steps, and the last loss."""
    torch.accelerator.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        tokens = torch.randint(WORDS, BATCH, device=device)
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.accelerator.synchronize()
    return time.perf_counter() - start, loss.item().hex()
