"""A job whose runs part at step 0, and which then trains for some seconds."""

import sys

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    model(torch.randn(8, 64, 128)).square().mean().backward()
    optimizer.step()
