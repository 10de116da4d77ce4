"""A small denoising job with four faults. `scripts/demo` has detlint find them."""

import numpy as np
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
np.random.seed(0)

images = np.arange(256 * 64).astype(np.uint8).reshape(256, 64)
model = torch.nn.Linear(64, 64).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def train(steps: int) -> None:
    rng = np.random.default_rng()
    for step in range(steps):
        rows = rng.integers(len(images), size=16)
        clean = torch.from_numpy(images[rows]).float().to(device) / 255
        noisy = clean + 0.1 * torch.randn_like(clean)
        loss = torch.nn.functional.mse_loss(model(noisy), clean)
        shown = loss.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step}: loss {shown:.4f}")


train(steps=20)
