"""A denoiser's training, as functions. Each step draws from a generator seeded `seed + step`."""

import torch
from torch import Tensor, nn

SEED = 1234
TIMESTEPS = 1000
VALIDATION_SEED = 7


def corrupt(images: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(images.shape, generator=generator)
    timesteps = torch.randint(0, TIMESTEPS, (len(images),), generator=generator)
    level = (timesteps / TIMESTEPS).view(-1, 1)
    return (1 - level) * images + level * noise, noise


def training_batch(images: Tensor, step: int) -> tuple[Tensor, Tensor]:
    return corrupt(images, SEED + step)


def validation_batch(images: Tensor) -> tuple[Tensor, Tensor]:
    return corrupt(images, VALIDATION_SEED)


def main() -> None:
    torch.manual_seed(SEED)
    model = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    images = torch.linspace(-1, 1, 8 * 16).view(8, 16)
    for step in range(10):
        noisy, noise = training_batch(images, step)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(noisy), noise).backward()
        optimizer.step()
    with torch.no_grad():
        noisy, noise = validation_batch(images)
        print(f"validation loss {nn.functional.mse_loss(model(noisy), noise):.4f}")


if __name__ == "__main__":
    main()
