"""The program behind the traces `training` and, with an argument, `unseeded`."""

import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Points(Dataset):
    rng = np.random.default_rng(None if sys.argv[1:] else 0)

    def __len__(self):
        return 4

    def __getitem__(self, i):
        return torch.randn(2) + self.rng.random()


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Dropout())
model.load_state_dict({"0.weight": torch.ones(1, 2), "0.bias": torch.ones(1)})
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in DataLoader(Points(), 2, num_workers=2, multiprocessing_context="fork"):
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
print(loss.item())
