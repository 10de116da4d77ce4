"""A two-layer transformer language model with dropout, trained on random tokens."""

import hashlib
import time

import torch
from torch import nn


def train(steps: int) -> tuple[float, str]:
    """The CPU time of the loop alone, and a hash of the weights that it leaves."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(1000, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 1000)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    start = time.process_time()
    for _ in range(steps):
        tokens = torch.randint(1000, (8, 64))
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    seconds = time.process_time() - start
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    return seconds, hashlib.sha256(weights).hexdigest()[:16]
