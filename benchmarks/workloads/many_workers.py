"""A loader that starts COUNT workers, two at a time, each of which draws four times."""

import sys

import torch
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.rand(2)


torch.manual_seed(0)
loader = DataLoader(Noise(), batch_size=4, num_workers=2, multiprocessing_context="fork")
for _ in range(int(sys.argv[1]) // 2):
    list(loader)
