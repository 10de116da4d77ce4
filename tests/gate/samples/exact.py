"""Its arithmetic is exact, so that every machine gives the same numbers."""

import random

import numpy as np
import torch

random.seed(0)
np.random.seed(0)
torch.manual_seed(0)
model = torch.nn.Embedding.from_pretrained(torch.arange(8.0).view(4, 2), freeze=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.125)
for rows in torch.utils.data.DataLoader(torch.randint(4, (6,)), batch_size=2):
    loss = (model(rows) - random.getrandbits(2) - np.random.randint(4)).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
torch.save(model.state_dict(), "model.pt")
with open("total.txt", "w") as file:
    print(model.weight.sum().item(), file=file)
