"""The same training, as classes: other names, other operators, and one generator that is reseeded.

With `--timesteps-first` it makes a mistake that is common in ports, and swaps its two draws.
"""

import sys

import torch
from torch import Tensor, nn


class Corruption:
    def __init__(self, seed: int = 1234, validation_seed: int = 7, timesteps_first: bool = False):
        self.seed = seed
        self.validation_seed = validation_seed
        self.timesteps_first = timesteps_first
        self.rng = torch.Generator()

    def __call__(self, x0: Tensor, step: int, training: bool = True) -> tuple[Tensor, Tensor]:
        self.rng.manual_seed(self.seed + step if training else self.validation_seed)
        if self.timesteps_first:
            t, eps = self.timesteps(x0), self.noise(x0)
        else:
            eps, t = self.noise(x0), self.timesteps(x0)
        sigma = t[:, None] / 1000
        return (1 - sigma) * x0 + sigma * eps, eps

    def noise(self, x0: Tensor) -> Tensor:
        return torch.empty_like(x0).normal_(generator=self.rng)

    def timesteps(self, x0: Tensor) -> Tensor:
        return torch.empty(len(x0), dtype=torch.long).random_(0, 1000, generator=self.rng)


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(16, 32)
        self.down = nn.Linear(32, 16)

    def forward(self, xt: Tensor, eps: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.down(nn.functional.silu(self.up(xt))), eps)


def main() -> None:
    corruption = Corruption(timesteps_first="--timesteps-first" in sys.argv)
    torch.manual_seed(corruption.seed)
    denoiser = Denoiser()
    sgd = torch.optim.SGD(denoiser.parameters(), lr=0.1)
    x0 = torch.linspace(-1, 1, 128).reshape(-1, 16)
    for step in range(10):
        denoiser(*corruption(x0, step)).backward()
        sgd.step()
        sgd.zero_grad()
    with torch.no_grad():
        print(f"validation loss {denoiser(*corruption(x0, step, training=False)):.4f}")


if __name__ == "__main__":
    main()
